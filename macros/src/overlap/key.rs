//! The keys under which methods are registered, and looked up from a call.
//!
//! A key covers the trait as well as the method, because one type may have `Display::fmt` and
//! `Debug::fmt`. A macro cannot resolve names, so a trait is known only by how it is spelled.

use quote::ToTokens;
use syn::Path;

/// Where a method is defined.
#[derive(Clone, PartialEq)]
pub enum Owner {
    Inherent,
    /// A function with no receiver, which only `Self::name(..)` can call.
    Associated,
    Trait(String),
    /// A trait on a type such as `str`, which no call looks up. Unrelated traits of one name often
    /// meet there, and two methods under one key would make the call ambiguous.
    Extension(String),
}

impl Owner {
    pub fn of_trait(path: &Path) -> Self {
        let segments: Vec<_> = path.segments.iter().collect();
        // `tch::nn::Module` and `nn::Module` are the same trait. A bare `Module` might not be.
        let start = segments.iter().rposition(|segment| segment.ident == "nn").unwrap_or(0);
        let spelled: Vec<_> =
            segments[start..].iter().map(|part| part.to_token_stream().to_string()).collect();
        Self::Trait(spelled.join("::"))
    }

    /// FNV-1a, since keys must agree between crates, whichever compiler built this macro.
    pub fn key(&self, method: &str) -> u64 {
        let owner = match self {
            Self::Inherent => "self",
            Self::Associated => "Self",
            Self::Trait(path) => path,
            Self::Extension(path) => &format!("extension {path}"),
        };
        format!("{owner}.{method}").bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
        })
    }
}

/// The keys that `receiver.method(..)` may refer to, in the compiler's order of preference.
/// `own_trait` is the trait being implemented, which the receiver often implements too.
pub fn of_method_call(method: &str, own_trait: Option<&Owner>) -> Vec<u64> {
    let mut keys = vec![Owner::Inherent.key(method)];
    keys.extend(own_trait.map(|owner| owner.key(method)));
    for key in of_module_call(method) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    keys
}

/// The keys of `method` in tch's traits. Every `Module` is a `ModuleT` that calls its `forward`.
pub fn of_module_call(method: &str) -> Vec<u64> {
    let candidates: &[(&str, &str)] = match method {
        "forward" => &[("Module", "forward")],
        "forward_t" => &[("ModuleT", "forward_t"), ("Module", "forward")],
        "step" | "seq" | "seq_init" => &[("RNN", method)],
        _ => &[],
    };
    let spellings = |&(name, method): &(&str, &str)| {
        [format!("nn::{name}"), name.to_owned()].map(|path| Owner::Trait(path).key(method))
    };
    candidates.iter().flat_map(spellings).collect()
}

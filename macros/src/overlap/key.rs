//! The keys under which methods are registered, and looked up from a call.
//!
//! A key covers the trait as well as the method, because one type may have `Display::fmt` and
//! `Debug::fmt`. A macro cannot resolve names, so a trait is known only by how it is spelled.

use quote::ToTokens;
use syn::Path;

/// The traits of tch that a call can lead into, with their methods.
const TCH_METHODS: [(&str, &str); 5] = [
    ("Module", "forward"),
    ("ModuleT", "forward_t"),
    ("RNN", "step"),
    ("RNN", "seq"),
    ("RNN", "seq_init"),
];

/// Where a method is defined.
#[derive(Clone, PartialEq)]
pub enum Owner {
    Inherent,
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

    /// The name of the trait of tch that this is spelled like.
    pub fn tch_trait(&self) -> Option<&'static str> {
        let Self::Trait(path) = self else { return None };
        let name = path.trim_start_matches("nn::");
        TCH_METHODS.iter().map(|&(known, _)| known).find(|&known| known == name)
    }

    /// The key of a method that has a receiver.
    pub fn key(&self, method: &str) -> u64 {
        hash(&match self {
            Self::Inherent => format!("self.{method}"),
            Self::Trait(path) => format!("{path}.{method}"),
            Self::Extension(path) => format!("extension {path}.{method}"),
        })
    }

    /// The key of a function that has none, which only a path through its type can call.
    pub fn associated_key(&self, function: &str) -> u64 {
        self.key(&format!("::{function}"))
    }
}

/// The key of a method that is called through its type's name.
pub fn by_path(type_name: &str, key: u64) -> u64 {
    hash(&format!("{type_name}::{key}"))
}

/// FNV-1a, since keys must agree between crates, whichever compiler built this macro.
pub fn hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3)
    })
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

/// The keys that `Type::function(..)` may refer to, in the same order.
pub fn of_type_call(function: &str, own_trait: Option<&Owner>) -> Vec<u64> {
    let mut keys = vec![Owner::Inherent.associated_key(function)];
    keys.extend(of_method_call(function, own_trait));
    keys.extend(own_trait.map(|owner| owner.associated_key(function)));
    keys
}

/// The keys that `Trait::method(..)` may refer to. There are none unless the trait is followed.
pub fn of_trait_call(owner: &Owner, method: &str, own_trait: Option<&Owner>) -> Vec<u64> {
    if owner.tch_trait().is_some_and(|name| TCH_METHODS.contains(&(name, method))) {
        of_module_call(method)
    } else {
        own_trait.filter(|&own| own == owner).map(|own| own.key(method)).into_iter().collect()
    }
}

/// The keys of `method` in tch's traits. Every `Module` is a `ModuleT` that calls its `forward`.
pub fn of_module_call(method: &str) -> Vec<u64> {
    let own = TCH_METHODS.into_iter().filter(|&(_, known)| known == method);
    let spellings = |(name, method): (&str, &str)| {
        [format!("nn::{name}"), name.to_owned()].map(|path| Owner::Trait(path).key(method))
    };
    own.chain((method == "forward_t").then_some(TCH_METHODS[0])).flat_map(spellings).collect()
}

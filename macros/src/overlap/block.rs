//! What the methods of one impl block share, and whether the block can be checked at all.

use proc_macro2::TokenStream;
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{GenericParam, Generics, ImplItemType, ItemImpl, Path, Signature, Type};

use super::associated;
use super::attributes::Attributes;
use super::key::Owner;
use crate::tokens::mentions;

/// The runtime already looks through these, and would find two methods under one key. The orphan
/// rule also forbids our impls on `Box<T>` and `Pin<T>`.
const POINTERS: [&str; 9] = [
    "Arc",
    "Box",
    "MutexGuard",
    "Pin",
    "Rc",
    "Ref",
    "RefMut",
    "RwLockReadGuard",
    "RwLockWriteGuard",
];

/// Types that many crates extend. The primitives, slices and tuples count too.
const SHARED_TYPES: [&str; 4] = ["Option", "String", "Tensor", "Vec"];

pub struct Block {
    /// The path of the runtime's `overlap` module.
    pub runtime: TokenStream,
    pub generics: Generics,
    pub self_ty: Type,
    pub trait_path: Option<Path>,
    pub associated_types: Vec<ImplItemType>,
    pub lints: Vec<TokenStream>,
    type_name: String,
}

impl Block {
    /// Gives `None` if implementing another trait with this header might not compile.
    pub fn new(item: &ItemImpl, runtime: TokenStream) -> Option<Self> {
        let attributes = Attributes::read(&item.attrs);
        let block = Self {
            runtime,
            generics: item.generics.clone(),
            self_ty: (*item.self_ty).clone(),
            trait_path: item.trait_.as_ref().map(|(path, _)| path.clone()),
            type_name: type_name(&item.self_ty, &item.generics)?,
            associated_types: associated::repeatable(&item.items),
            lints: attributes.lints,
        };
        let is_doubtful = attributes.has_unknown
            // A parameter that only the trait names would be unconstrained in our impls.
            || block.mentions_parameter(&block.trait_path)
            // So would a lifetime that only a bound names.
            || item.generics.lifetimes().any(|param| {
                !mentions(&item.self_ty, &[param.lifetime.ident.to_string()])
            })
            // `Self::Item` in a bound has a meaning only in an impl of its own trait.
            || block.trait_path.is_some()
                && (mentions(&item.generics, &["Self"])
                    || mentions(&item.generics.where_clause, &["Self"]));
        (!is_doubtful).then_some(block)
    }

    /// Lifetimes do not count: the call graph cannot depend on them.
    pub fn is_generic(&self) -> bool {
        self.generics.params.len() > self.generics.lifetimes().count()
    }

    /// Whether `tokens` name a parameter of the impl, the anonymous lifetime included.
    pub fn mentions_parameter(&self, tokens: impl ToTokens) -> bool {
        let name = |param: &GenericParam| match param {
            GenericParam::Lifetime(param) => param.lifetime.ident.to_string(),
            GenericParam::Type(param) => param.ident.to_string(),
            GenericParam::Const(param) => param.ident.to_string(),
        };
        let names: Vec<_> = self.generics.params.iter().map(name).chain(["_".into()]).collect();
        mentions(tokens, &names)
    }

    /// The trait being implemented, if a method call is enough to tell which impl of it is meant.
    pub fn own_trait(&self) -> Option<Owner> {
        let path = self.trait_path.as_ref()?;
        path.segments.last()?.arguments.is_none().then(|| Owner::of_trait(path))
    }

    pub fn key_of(&self, signature: &Signature) -> u64 {
        let owner = match (&self.trait_path, signature.receiver()) {
            (Some(path), _) if self.is_shared_type() => {
                Owner::Extension(path.to_token_stream().to_string())
            }
            (Some(path), _) => Owner::of_trait(path),
            (None, Some(_)) => Owner::Inherent,
            (None, None) => Owner::Associated,
        };
        owner.key(&signature.ident.unraw().to_string())
    }

    fn is_shared_type(&self) -> bool {
        !self.type_name.starts_with(char::is_uppercase) || SHARED_TYPES.contains(&&*self.type_name)
    }

    pub fn name_of(&self, signature: &Signature) -> String {
        format!("{}::{}", self.type_name, signature.ident.unraw())
    }
}

/// The name of `ty` for error messages, or `None` if it is a parameter, a projection or a pointer.
fn type_name(ty: &Type, generics: &Generics) -> Option<String> {
    match ty {
        Type::Group(group) => type_name(&group.elem, generics),
        Type::Path(ty) if ty.qself.is_none() => {
            let (first, last) = (ty.path.segments.first()?, ty.path.segments.last()?);
            let is_parameter = generics.type_params().any(|param| param.ident == first.ident);
            let is_pointer = POINTERS.iter().any(|pointer| last.ident == pointer);
            (!is_parameter && !is_pointer).then(|| last.ident.unraw().to_string())
        }
        Type::Array(_) | Type::Slice(_) | Type::Tuple(_) => Some(ty.to_token_stream().to_string()),
        _ => None,
    }
}

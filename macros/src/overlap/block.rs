//! What the methods of one impl block share, and whether the block can be checked at all.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{GenericParam, Generics, ItemImpl, Path, ReceiverKind, Signature, Type, parse_quote};

use super::associated::Associated;
use super::attributes::Attributes;
use super::key::{self, Owner};
use super::lints::as_ours;
use crate::tokens::{find_word, mentions};

/// Types that many crates extend. The primitives, slices and tuples count too.
const SHARED_TYPES: [&str; 4] = ["Option", "String", "Tensor", "Vec"];

pub struct Block {
    /// The path of the runtime's `overlap` module.
    pub runtime: TokenStream,
    pub generics: Generics,
    pub self_ty: Type,
    pub trait_path: Option<Path>,
    pub associated: Associated,
    pub lints: Vec<TokenStream>,
    type_name: String,
}

impl Block {
    /// Gives `None` if implementing another trait with this header might not compile.
    pub fn new(item: &ItemImpl, runtime: TokenStream) -> Option<Self> {
        let mut attributes = Attributes::read(&item.attrs);
        attributes.lints.extend(attributes.is_deprecated.then(|| quote!(#[allow(deprecated)])));
        let mut generics = item.generics.clone();
        generics.lifetimes_mut().for_each(|param| param.lifetime = as_ours(&param.lifetime));
        let trait_path = item.trait_.as_ref().map(|(path, _)| path.clone());
        let is_tch_trait = trait_path.iter().any(|it| Owner::of_trait(it).tch_trait().is_some());
        let block = Self {
            runtime,
            generics,
            self_ty: (*item.self_ty).clone(),
            trait_path,
            type_name: type_name(&item.self_ty, &item.generics)?,
            associated: Associated::read(&item.items, is_tch_trait),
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

    /// Whether `path` is spelled as the impl's type is, and so needs no generic arguments.
    pub fn is_named(&self, path: &Path) -> bool {
        path.to_token_stream().to_string() == self.self_ty.to_token_stream().to_string()
    }

    pub fn key_of(&self, signature: &Signature) -> u64 {
        let owner = match &self.trait_path {
            Some(path) if self.is_shared_type() => {
                Owner::Extension(path.to_token_stream().to_string())
            }
            Some(path) => Owner::of_trait(path),
            None => Owner::Inherent,
        };
        let name = signature.ident.unraw().to_string();
        if signature.receiver().is_some() { owner.key(&name) } else { owner.associated_key(&name) }
    }

    /// The key and the receiver by which `Type::method(receiver)` finds a method of `subject`.
    pub fn path_to(&self, signature: &Signature, subject: &Type) -> Option<(u64, Type)> {
        let mut receiver: Type = match &signature.receiver()?.kind {
            ReceiverKind::Value => parse_quote!(Self),
            ReceiverKind::Reference(_, _, mutability) => parse_quote!(& #mutability Self),
            ReceiverKind::Typed(_, ty) if is_pointer_to_self(ty) => (**ty).clone(),
            _ => return None,
        };
        ReplaceSelf(subject).visit_type_mut(&mut receiver);
        Some((key::by_path(&self.type_name, self.key_of(signature)), receiver))
    }

    fn is_shared_type(&self) -> bool {
        !self.type_name.starts_with(char::is_uppercase) || SHARED_TYPES.contains(&&*self.type_name)
    }

    pub fn name_of(&self, signature: &Signature) -> String {
        format!("{}::{}", self.type_name, signature.ident.unraw())
    }
}

/// Whether `ty` is `Self` in the standard pointers, with no lifetime named.
pub fn is_pointer_to_self(ty: &Type) -> bool {
    let known = ["Arc", "Box", "Pin", "Rc", "Self", "boxed", "mut", "pin", "rc", "std", "sync"];
    let mut unknown = |word: &str| (!known.contains(&word)).then_some(());
    mentions(ty, &["Self"]) && find_word(ty.to_token_stream(), &mut unknown).is_none()
}

struct ReplaceSelf<'a>(&'a Type);

impl VisitMut for ReplaceSelf<'_> {
    fn visit_type_mut(&mut self, ty: &mut Type) {
        match ty {
            Type::Path(path) if path.path.is_ident("Self") => *ty = self.0.clone(),
            _ => visit_mut::visit_type_mut(self, ty),
        }
    }
}

/// The name of `ty` for error messages, or `None` if it is a parameter, a projection or a reference.
fn type_name(ty: &Type, generics: &Generics) -> Option<String> {
    match ty {
        Type::Group(group) => type_name(&group.elem, generics),
        Type::Path(ty) if ty.qself.is_none() => {
            let (first, last) = (ty.path.segments.first()?, ty.path.segments.last()?);
            let is_parameter = generics.type_params().any(|param| param.ident == first.ident);
            (!is_parameter).then(|| last.ident.unraw().to_string())
        }
        Type::Array(_) | Type::Slice(_) | Type::Tuple(_) => Some(ty.to_token_stream().to_string()),
        _ => None,
    }
}

//! Keeping `Self::State` meaningful in a copy that lies outside the original's trait impl.
//!
//! The copy's own trait repeats the impl's associated types. A supertrait's cannot be repeated,
//! since the macro never sees them, so a method that may name one is not copied.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{ImplItem, ImplItemFn, ImplItemType};

/// The associated types of an impl that can be repeated.
pub fn repeatable(items: &[ImplItem]) -> Vec<ImplItemType> {
    let plain = |item: &ImplItem| match item {
        ImplItem::Type(ty) if ty.generics.params.is_empty() => {
            ty.attrs.iter().all(|attribute| attribute.path().is_ident("doc")).then(|| ty.clone())
        }
        _ => None,
    };
    items.iter().filter_map(plain).collect()
}

/// Whether `known` holds every associated type that a copy of `method` could need.
pub fn suffice(known: &[ImplItemType], method: &ImplItemFn) -> bool {
    let parts = [method.sig.to_token_stream(), method.block.to_token_stream()];
    let definitions = known.iter().map(|item| item.ty.to_token_stream());
    !parts.into_iter().chain(definitions).any(|tokens| names_another(known, tokens))
}

fn names_another(known: &[ImplItemType], tokens: TokenStream) -> bool {
    let tokens: Vec<_> = tokens.into_iter().collect();
    (0..tokens.len()).any(|start| match &tokens[start..] {
        [TokenTree::Group(group), ..] => names_another(known, group.stream()),
        [TokenTree::Ident(owner), a, b, TokenTree::Ident(name), rest @ ..] => {
            owner == "Self"
                && is_pair(a, b, "::")
                && may_be_type(&name.to_string(), rest)
                && known.iter().all(|item| item.ident != *name)
        }
        _ => false,
    })
}

/// Tells a type from a function, a constant or a variant, by its case and by what follows it.
fn may_be_type(name: &str, rest: &[TokenTree]) -> bool {
    let is_variant = match rest {
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Parenthesis => true,
        [TokenTree::Group(_), a, b, ..] | [a, b, ..] => is_pair(a, b, "=>"),
        _ => false,
    };
    let is_constant = name.len() > 3 && !name.contains(char::is_lowercase);
    name.starts_with(char::is_uppercase) && !is_variant && !is_constant
}

fn is_pair(a: &TokenTree, b: &TokenTree, operator: &str) -> bool {
    matches!((a, b), (TokenTree::Punct(a), TokenTree::Punct(b))
        if operator.chars().eq([a.as_char(), b.as_char()]))
}

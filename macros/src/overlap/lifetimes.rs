//! Doing without the bounds that a signature implies.
//!
//! A method that takes or returns `&'a T` may assume `T: 'a`. Its copy has a signature of its own,
//! and may not. So the copy leaves such lifetimes to inference.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit_mut::VisitMut;
use syn::{FnArg, ImplItemFn, Lifetime, Signature};

use super::block::Block;
use crate::tokens::mentions;

/// The signature whose types the copy is to declare, or `None` if a lifetime of it has to stay.
pub fn signature_for_copy(block: &Block, method: &ImplItemFn) -> Option<Signature> {
    let mut signature = method.sig.clone();
    if !block.is_generic() && block.generics.params.len() + signature.generics.params.len() < 2 {
        return Some(signature);
    }
    let declared = block.generics.lifetimes().chain(method.sig.generics.lifetimes());
    let mut names: Vec<_> = declared.map(|param| param.lifetime.ident.to_string()).collect();
    let bounds_parameter = |tokens: &TokenStream| {
        has_lifetime(tokens.clone(), "static")
            && (block.mentions_parameter(tokens) || mentions(tokens, &["Self", "self"]))
    };
    let types = signature.inputs.iter().map(ToTokens::to_token_stream);
    if types.chain([signature.output.to_token_stream()]).any(|tokens| bounds_parameter(&tokens)) {
        names.push("static".to_owned());
    }
    names.retain(|name| has_lifetime(method.sig.to_token_stream(), name));
    let mut elide = Elide(names);
    let mut rest = method.block.to_token_stream();
    for input in &mut signature.inputs {
        if let FnArg::Typed(argument) = input {
            elide.visit_pat_type_mut(argument);
            argument.to_tokens(&mut rest);
        }
    }
    elide.visit_return_type_mut(&mut signature.output);
    signature.output.to_tokens(&mut rest);
    (!elide.0.iter().any(|name| has_lifetime(rest.clone(), name))).then_some(signature)
}

fn has_lifetime(tokens: TokenStream, name: &str) -> bool {
    let mut after_quote = false;
    tokens.into_iter().any(|token| {
        let is_found = match &token {
            TokenTree::Group(group) => has_lifetime(group.stream(), name),
            TokenTree::Ident(ident) => after_quote && ident == name,
            _ => false,
        };
        after_quote = matches!(token, TokenTree::Punct(punct) if punct.as_char() == '\'');
        is_found
    })
}

struct Elide(Vec<String>);

impl VisitMut for Elide {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if self.0.iter().any(|name| lifetime.ident == name) {
            *lifetime = Lifetime::new("'_", Span::call_site());
        }
    }

    // In these, `'_` would mean any lifetime at all.
    fn visit_type_fn_ptr_mut(&mut self, _: &mut syn::TypeFnPtr) {}
    fn visit_parenthesized_generic_arguments_mut(
        &mut self,
        _: &mut syn::ParenthesizedGenericArguments,
    ) {
    }
}

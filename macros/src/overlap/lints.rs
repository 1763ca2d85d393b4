//! Keeping the copy as quiet as the original.
//!
//! It may not allow any of the compiler's lints, since the crate may forbid them. It relies instead
//! on the compiler's silence about code that comes from a macro or is derived.

use proc_macro2::{Delimiter, Group, Ident, Span, TokenStream, TokenTree};
use syn::Lifetime;

use crate::tokens::mentions;

/// For declaring a lifetime again, where it may be used less often than it was.
pub fn as_ours(lifetime: &Lifetime) -> Lifetime {
    let mut copy = lifetime.clone();
    copy.set_span(Span::call_site());
    copy
}

/// Turns each `#[expect]` in `tokens` into `#[allow]`, since unreachable code meets few expectations.
/// Also makes each `unsafe` this macro's own: the copy may not need it to read a union.
pub fn quieten(tokens: TokenStream) -> TokenStream {
    rewrite(tokens, false)
}

fn rewrite(tokens: TokenStream, in_attribute: bool) -> TokenStream {
    let mut after_pound = false;
    let mut tokens = tokens.into_iter().peekable();
    let mut result = Vec::new();
    while let Some(token) = tokens.next() {
        let next = match tokens.peek() {
            Some(TokenTree::Group(group)) => Some(group.delimiter()),
            _ => None,
        };
        let is_attribute = after_pound;
        after_pound = matches!(&token, TokenTree::Punct(punct)
            if punct.as_char() == '#' || after_pound && punct.as_char() == '!');
        result.push(match token {
            TokenTree::Group(group) if mentions(&group, &["expect", "unsafe"]) => {
                let stream = rewrite(group.stream(), in_attribute || is_attribute);
                let mut copy = Group::new(group.delimiter(), stream);
                copy.set_span(group.span());
                copy.into()
            }
            TokenTree::Ident(word)
                if in_attribute && word == "expect" && next == Some(Delimiter::Parenthesis) =>
            {
                Ident::new("allow", word.span()).into()
            }
            TokenTree::Ident(word) if word == "unsafe" && next == Some(Delimiter::Brace) => {
                Ident::new("unsafe", Span::call_site()).into()
            }
            other => other,
        });
    }
    result.into_iter().collect()
}

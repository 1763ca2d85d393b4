//! Searching tokens for a word, which also sees into macro calls.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;

/// The first identifier or keyword, at any depth, that `matcher` accepts.
pub fn find_word<T>(tokens: TokenStream, matcher: &mut impl FnMut(&str) -> Option<T>) -> Option<T> {
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Group(group) => find_word(group.stream(), matcher),
        TokenTree::Ident(ident) => matcher(&ident.to_string()),
        TokenTree::Punct(_) | TokenTree::Literal(_) => None,
    })
}

pub fn mentions(tokens: impl ToTokens, words: &[impl AsRef<str>]) -> bool {
    let mut is_wanted =
        |word: &str| words.iter().any(|wanted| wanted.as_ref() == word).then_some(());
    find_word(tokens.into_token_stream(), &mut is_wanted).is_some()
}

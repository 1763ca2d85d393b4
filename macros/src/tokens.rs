//! Treating tokens as text, which also sees into macro calls.

use std::mem;

use proc_macro2::{Group, Spacing, TokenStream, TokenTree};
use quote::ToTokens;

use crate::fragments::protect_token;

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

/// Prints `tokens` on the lines that they have in their file, where `text` has come to `line`.
pub fn print(tokens: TokenStream, line: &mut usize, text: &mut String) {
    for token in tokens {
        // Messages name the lines of these. Another token may be a macro's argument, from
        // elsewhere.
        if matches!(&token, TokenTree::Punct(it) if it.as_char() == '#')
            || matches!(&token, TokenTree::Ident(word) if word == "fn")
        {
            let own_line = token.span().unwrap().line().max(*line);
            text.push_str(&"\n".repeat(own_line - mem::replace(line, own_line)));
        }
        match protect_token(&token) {
            TokenTree::Group(group) => {
                let empty = Group::new(group.delimiter(), TokenStream::new()).to_string();
                let (open, close) = empty.split_at(empty.len().min(1));
                text.push_str(open);
                print(group.stream(), line, text);
                text.push_str(close);
            }
            TokenTree::Punct(punct) if punct.spacing() == Spacing::Joint => {
                text.push(punct.as_char())
            }
            other => text.push_str(&format!("{other} ")),
        }
    }
}

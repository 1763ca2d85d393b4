//! Treating tokens as text, which also sees into macro calls.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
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

/// Prints `tokens` on the lines that they have in their file, of which the first is that of `start`.
pub fn print(tokens: TokenStream, start: proc_macro::Span) -> String {
    let mut text = String::new();
    print_from(tokens, &mut start.line(), &mut text);
    text
}

fn print_from(tokens: TokenStream, line: &mut usize, text: &mut String) {
    for token in tokens {
        let own_line = token.span().unwrap().line().max(*line);
        text.push_str(&"\n".repeat(own_line - std::mem::replace(line, own_line)));
        match &token {
            TokenTree::Group(group) => {
                let brackets = match group.delimiter() {
                    Delimiter::Brace => ["{", "} "],
                    Delimiter::Bracket => ["[", "] "],
                    Delimiter::Parenthesis => ["(", ") "],
                    // Only a fragment with an operator in it needs any.
                    Delimiter::None if protect_token(&token).to_string().starts_with('(') => {
                        ["(", ") "]
                    }
                    Delimiter::None => ["", ""],
                };
                text.push_str(brackets[0]);
                print_from(group.stream(), line, text);
                text.push_str(brackets[1]);
            }
            TokenTree::Punct(punct) if punct.spacing() == Spacing::Joint => {
                text.push(punct.as_char())
            }
            _ => text.push_str(&format!("{token} ")),
        }
    }
}

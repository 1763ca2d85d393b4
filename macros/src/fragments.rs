//! Keeping a fragment from `macro_rules` in one piece.
//!
//! `$sum * 2` arrives with `$sum` in invisible brackets. The compiler ignores those once this crate
//! has taken apart the tokens around them, and would read `1 + 2 * 2`. So they become parentheses.

use proc_macro2::{Delimiter, Group, TokenTree};
use syn::Expr;

/// For a token that is to be put in a new stream.
pub fn protect_token(token: &TokenTree) -> TokenTree {
    match token {
        TokenTree::Group(group)
            if group.delimiter() == Delimiter::None
                && syn::parse2(group.stream()).is_ok_and(|expr| can_split(&expr)) =>
        {
            Group::new(Delimiter::Parenthesis, group.stream()).into()
        }
        _ => token.clone(),
    }
}

/// Whether the tokens beside `expr` might bind to a part of it.
fn can_split(expr: &Expr) -> bool {
    match expr {
        Expr::Assign(_) | Expr::Binary(_) | Expr::Cast(_) | Expr::Range(_) => true,
        Expr::RawAddr(_) | Expr::Reference(_) | Expr::Unary(_) => true,
        Expr::Closure(_) | Expr::Field(_) | Expr::Struct(_) => true,
        Expr::Lit(_) => quote::quote!(#expr).to_string().starts_with('-'),
        _ => false,
    }
}

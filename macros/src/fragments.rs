//! Keeping a fragment from `macro_rules` in one piece.
//!
//! `$sum * 2` arrives with `$sum` in invisible brackets. The compiler ignores those once this crate
//! has taken apart the tokens around them, and would read `1 + 2 * 2`. So they become parentheses.

use proc_macro2::{Delimiter, Group, TokenTree};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprParen, ItemImpl, Pat, Type};

/// For an impl block that is to be printed from its syntax tree.
pub fn protect_impl(item: &mut ItemImpl) {
    Parenthesize.visit_item_impl_mut(item);
}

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

struct Parenthesize;

impl VisitMut for Parenthesize {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Group(group) = expr
            && can_split(&group.expr)
        {
            let (attrs, inner) = (group.attrs.clone(), group.expr.clone());
            *expr = Expr::Paren(ExprParen { attrs, paren_token: Default::default(), expr: inner });
        }
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        visit_mut::visit_type_mut(self, ty);
        if let Type::Group(group) = ty
            && matches!(&*group.elem, Type::TraitObject(object) if object.bounds.len() > 1)
        {
            let inner = &group.elem;
            *ty = syn::parse_quote!((#inner));
        }
    }

    // The ends of a range pattern take no parentheses.
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        if !matches!(pattern, Pat::Range(_)) {
            visit_mut::visit_pat_mut(self, pattern);
        }
    }
}

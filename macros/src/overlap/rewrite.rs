//! Rewriting one expression to leave its type in a slot, while it means what it meant.
//!
//! Nothing is written twice: a second copy might lack what gave the first its type. An expression
//! that moves goes in new parentheses, where its own are not reported as unneeded.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{Expr, ExprClosure, ExprField, ExprIndex, ExprUnary, Lifetime, Pat, UnOp};

/// The slot whose `stop()` makes the code after it unreachable.
pub fn never() -> Ident {
    Ident::new("__remat_never", Span::mixed_site())
}

/// Removes parentheses, visible or not.
pub fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(inner) => bare(&inner.expr),
        Expr::Group(inner) => bare(&inner.expr),
        _ => expr,
    }
}

/// Whether [`operand`] can take `expr`. A macro might give a place or a value.
pub fn is_operand(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Field(ExprField { base, .. }) | Expr::Index(ExprIndex { expr: base, .. }) => {
            is_operand(base)
        }
        Expr::Macro(call) => call.mac.path.is_ident("vec"),
        Expr::Lit(_) | Expr::Verbatim(_) => false,
        _ => true,
    }
}

/// For an expression of which no type is expected: a receiver, or a function.
pub fn operand(runtime: &TokenStream, slot: &Ident, expr: &mut Expr) {
    *expr = Expr::Verbatim(match as_place(runtime, expr) {
        Some(place) => quote!((*#slot.place(&raw const #place))),
        None => quote!((*#slot.value((#expr)))),
    });
}

/// A lone name is taken as a value, since it may be a constant or a function.
fn as_place(runtime: &TokenStream, expr: &Expr) -> Option<TokenStream> {
    let base = |base| as_place(runtime, base).unwrap_or_else(|| quote!(*#runtime::hold((#base))));
    match bare(expr) {
        Expr::Field(field) => {
            let (base, member) = (base(&field.base), &field.member);
            Some(quote!((#base).#member))
        }
        Expr::Index(indexing) => {
            let (base, index) = (base(&indexing.expr), &indexing.index);
            Some(quote!((#base)[(#index)]))
        }
        place @ Expr::Unary(ExprUnary { op: UnOp::Deref(_), .. }) => Some(place.to_token_stream()),
        _ => None,
    }
}

/// Whether [`argument`] can take `expr`. An `if` hides a parameter's bounds, which a closure needs.
pub fn is_argument(expr: &Expr) -> bool {
    match bare(expr) {
        _ if has_attribute(expr) => false,
        Expr::Call(call) => call.args.iter().all(|it| !matches!(bare(it), Expr::Closure(_))),
        Expr::Field(_) | Expr::Index(_) | Expr::MethodCall(_) | Expr::Path(_) => true,
        Expr::If(_) | Expr::Match(_) | Expr::Reference(_) | Expr::Try(_) | Expr::Unary(_) => true,
        _ => false,
    }
}

/// For an argument, which still sees the type of its parameter and is coerced to it.
pub fn argument(slot: &Ident, expr: &mut Expr) {
    *expr = Expr::Verbatim(quote!((if true { (#expr) } else { *#slot.expected() })));
}

/// Whether [`closure`] can take it. An attribute might remove it, or one of its parameters.
pub fn is_plain(closure: &ExprClosure) -> bool {
    closure.asyncness.is_none()
        && closure.lifetimes.is_none()
        && closure.attrs.is_empty()
        && closure.inputs.len() <= 2
        && !closure.inputs.iter().any(has_attribute)
}

/// For a closure that is an argument, and whose body uses slots.
///
/// A closure that captures a slot cannot become a function pointer, as the parameter may demand. So
/// the parameter gets an empty closure, which passes its signature on to the one with the body.
pub fn closure(runtime: &TokenStream, slot: &Ident, closure: &ExprClosure) -> Expr {
    let ExprClosure { inputs, output, body, .. } = closure;
    let (patterns, types): (Vec<_>, Vec<_>) = inputs.iter().map(split_type).unzip();
    let names: Vec<_> = (0..inputs.len())
        .map(|index| format_ident!("__remat_input{index}", span = Span::mixed_site()))
        .collect();
    let like = format_ident!("like{}", inputs.len());
    let label = Lifetime::new("'__remat_closure", Span::mixed_site());
    let never = never();
    // A closure is borrow-checked on its own, so it is made unreachable on its own.
    Expr::Verbatim(quote!((#label: {
        if true { break #label (|#(_ #types),*| #output { *#runtime::any() }); }
        if true { break #label *#slot.expected(); }
        #slot.#like(|#(#names),*| { #never.stop(); #(let #patterns = #names;)* (#body) });
        *#slot.expected()
    })))
}

fn has_attribute(node: impl ToTokens) -> bool {
    let first = node.into_token_stream().into_iter().next();
    matches!(first, Some(TokenTree::Punct(punct)) if punct.as_char() == '#')
}

fn split_type(input: &Pat) -> (&Pat, Option<TokenStream>) {
    let Pat::Type(syn::PatType { pat, ty, .. }) = input else { return (input, None) };
    (pat, Some(quote!(: #ty)))
}

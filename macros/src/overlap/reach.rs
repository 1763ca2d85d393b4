//! Judging from syntax alone how an expression can be probed.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, ExprField, ExprIndex, ExprMethodCall, ExprUnary, UnOp};

/// Methods of iterators and `Option` that take a closure.
const ADAPTORS: [&str; 12] = [
    "and_then",
    "filter_map",
    "flat_map",
    "fold",
    "for_each",
    "map",
    "map_or",
    "map_or_else",
    "rfold",
    "scan",
    "try_fold",
    "try_for_each",
];

/// Methods that give an iterator or an `Option`, whose adaptors call a closure on this thread and
/// accept one that captures.
const ADAPTOR_SOURCES: [&str; 12] = [
    "as_deref",
    "as_deref_mut",
    "as_mut",
    "as_ref",
    "chunks",
    "get",
    "into_iter",
    "iter",
    "iter_mut",
    "values",
    "values_mut",
    "windows",
];

/// How to learn the type of a receiver without changing it.
pub enum Receiver {
    /// A place might be unsized or packed, so it is written a second time, behind `&raw const`.
    Place(TokenStream),
    /// A value can pass through a variable. A second copy would make long chains quadratic.
    Value,
}

impl Receiver {
    pub fn classify(expr: &Expr) -> Option<Self> {
        match bare(expr) {
            Expr::Path(_) if !starts_at_variable(expr) => Some(Self::Value),
            Expr::Path(_)
            | Expr::Field(_)
            | Expr::Index(_)
            | Expr::Unary(ExprUnary { op: UnOp::Deref(_), .. }) => {
                // In `Stack::new().items.push(1)`, nothing would give a second `Stack` its type.
                starts_at_variable(expr).then(|| Self::Place(place(expr)))
            }
            Expr::MethodCall(_) | Expr::Call(_) | Expr::Try(_) => Some(Self::Value),
            Expr::Binary(_) | Expr::Unary(_) | Expr::Reference(_) => Some(Self::Value),
            _ => None,
        }
    }
}

/// `expr` as a place. `&raw const` refuses a field of a temporary, but not one of `*&temporary`.
fn place(expr: &Expr) -> TokenStream {
    match bare(expr) {
        Expr::Field(ExprField { base, member, .. }) => {
            let base = place(base);
            quote!((#base).#member)
        }
        Expr::Index(ExprIndex { expr: base, index, .. }) => {
            let base = place(base);
            quote!((#base)[#index])
        }
        Expr::Path(_) | Expr::Unary(ExprUnary { op: UnOp::Deref(_), .. }) => expr.to_token_stream(),
        value => quote!(*&(#value)),
    }
}

/// Whether `expr` reaches into a variable, as `&a.b[0].c()` does into `a`.
fn starts_at_variable(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Path(path) => {
            path.path.get_ident().is_some_and(|name| !name.to_string().contains(char::is_uppercase))
        }
        Expr::Field(field) => starts_at_variable(&field.base),
        Expr::Index(index) => starts_at_variable(&index.expr),
        Expr::Reference(reference) => starts_at_variable(&reference.expr),
        Expr::Unary(unary) => starts_at_variable(&unary.expr),
        Expr::MethodCall(call) => starts_at_variable(&call.receiver),
        Expr::Try(attempt) => starts_at_variable(&attempt.expr),
        _ => false,
    }
}

/// What `xs.apply(module)` or one of its kin calls, supposing that `xs` is a tensor.
pub struct Applied {
    pub method: &'static str,
    pub is_optional: bool,
}

impl Applied {
    pub fn recognize(call: &ExprMethodCall) -> Option<Self> {
        let (method, is_optional) = match call.method.to_string().as_str() {
            "apply" => ("forward", false),
            "apply_t" => ("forward_t", false),
            "apply_opt" => ("forward", true),
            "apply_opt_t" => ("forward_t", true),
            _ => return None,
        };
        // A closure or a `Box::new(..)` may need to see the parameter's type, which a variable hides.
        starts_at_variable(call.args.first()?).then_some(Self { method, is_optional })
    }
}

/// Whether a closure passed to `call` is simply part of the body. Any other might run under
/// `no_grad`, in another region, on another thread or never.
pub fn is_adaptor(call: &ExprMethodCall) -> bool {
    ADAPTORS.iter().any(|name| call.method == name) && has_adaptor_source(&call.receiver)
}

fn has_adaptor_source(receiver: &Expr) -> bool {
    match bare(receiver) {
        Expr::Range(_) => true,
        Expr::MethodCall(call) => {
            ADAPTOR_SOURCES.iter().any(|name| call.method == name)
                || has_adaptor_source(&call.receiver)
        }
        _ => false,
    }
}

/// Removes parentheses, visible or not.
pub fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(inner) => bare(&inner.expr),
        Expr::Group(inner) => bare(&inner.expr),
        _ => expr,
    }
}

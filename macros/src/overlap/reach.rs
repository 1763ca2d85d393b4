//! Judging from syntax alone how an expression can be probed.

use syn::{Expr, ExprMethodCall, UnOp};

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
    /// `self.a.b`. Its address can be taken even if the struct is packed.
    OwnField,
    /// Any other place. It might be unsized, so it is written a second time, behind `&`.
    Place,
    /// A value, which can pass through a variable. A second copy would make long chains quadratic.
    Value,
}

impl Receiver {
    pub fn classify(expr: &Expr) -> Option<Self> {
        match bare(expr) {
            Expr::Field(field) if is_self_or_field(&field.base) => Some(Self::OwnField),
            Expr::Unary(unary) if matches!(unary.op, UnOp::Deref(_)) => Some(Self::Place),
            Expr::Path(_) | Expr::Field(_) | Expr::Index(_) => Some(Self::Place),
            Expr::MethodCall(_) | Expr::Call(_) | Expr::Try(_) => Some(Self::Value),
            Expr::Binary(_) | Expr::Unary(_) | Expr::Reference(_) => Some(Self::Value),
            _ => None,
        }
    }
}

fn is_self_or_field(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Path(path) => path.path.is_ident("self"),
        Expr::Field(field) => is_self_or_field(&field.base),
        _ => false,
    }
}

/// The variable that `expr` reaches into: `a` in `&a.b[0].c()`.
pub fn root(expr: &Expr) -> Option<&syn::Ident> {
    match bare(expr) {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Field(field) => root(&field.base),
        Expr::Index(index) => root(&index.expr),
        Expr::Reference(reference) => root(&reference.expr),
        Expr::Unary(unary) => root(&unary.expr),
        Expr::MethodCall(call) => root(&call.receiver),
        _ => None,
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

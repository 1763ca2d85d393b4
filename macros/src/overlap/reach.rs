//! Judging from syntax alone how an expression can be probed.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, ExprField, ExprIndex, ExprMethodCall, ExprUnary, UnOp};

use crate::tokens::mentions;

/// Methods of iterators and `Option` that call their closure before they return.
const EAGER: [&str; 8] =
    ["and_then", "fold", "for_each", "map_or", "map_or_else", "rfold", "try_fold", "try_for_each"];

/// Methods of iterators that keep their closure for later.
const LAZY: [&str; 4] = ["filter_map", "flat_map", "map", "scan"];

// Methods that give an iterator or an `Option`, whose adaptors call a closure on this thread and
// accept one that captures.
const ITERATOR_SOURCES: [&str; 7] =
    ["chunks", "into_iter", "iter", "iter_mut", "values", "values_mut", "windows"];
const OPTION_SOURCES: [&str; 5] = ["as_deref", "as_deref_mut", "as_mut", "as_ref", "get"];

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
///
/// A lazy adaptor counts only if `is_chained` to another call. At the end of a chain its type may be
/// declared, with a function pointer for the closure, which then cannot capture a slot.
pub fn is_adaptor(call: &ExprMethodCall, is_chained: bool) -> bool {
    let is_on_option = matches!(bare(&call.receiver),
        Expr::MethodCall(source) if is_one_of(source, &OPTION_SOURCES));
    (is_one_of(call, &EAGER) || is_one_of(call, &LAZY) && (is_chained || is_on_option))
        && !mentions(&call.turbofish, &["fn"])
        && has_adaptor_source(&call.receiver)
}

fn has_adaptor_source(receiver: &Expr) -> bool {
    match bare(receiver) {
        Expr::Range(_) => true,
        Expr::MethodCall(call) => {
            is_one_of(call, &ITERATOR_SOURCES)
                || is_one_of(call, &OPTION_SOURCES)
                || has_adaptor_source(&call.receiver)
        }
        _ => false,
    }
}

fn is_one_of(call: &ExprMethodCall, names: &[&str]) -> bool {
    names.iter().any(|name| call.method == name)
}

/// Removes parentheses, visible or not.
pub fn bare(expr: &Expr) -> &Expr {
    match expr {
        Expr::Paren(inner) => bare(&inner.expr),
        Expr::Group(inner) => bare(&inner.expr),
        _ => expr,
    }
}

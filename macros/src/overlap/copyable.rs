//! Judging whether a second copy of a method is sure to compile, and to mean the same.

use quote::ToTokens;
use syn::visit::Visit;
use syn::{ImplItemFn, Safety, Signature, StmtMacro};

use super::associated;
use super::block::Block;
use crate::tokens::mentions;

/// Words that make a body unfit to copy. A second copy of an impl or an exported item would clash
/// with the first, and the two guards change what the calls after them mean.
const UNCOPYABLE: [&str; 7] =
    ["impl", "no_mangle", "export_name", "link_section", "macro_export", "no_grad_guard", "enter"];

/// Macros that declare no impl and register nothing. Any other statement macro might.
const PLAIN_MACROS: [&str; 19] = [
    "bail",
    "dbg",
    "debug",
    "ensure",
    "eprint",
    "eprintln",
    "error",
    "event",
    "info",
    "log",
    "panic",
    "print",
    "println",
    "todo",
    "trace",
    "unimplemented",
    "unreachable",
    "vec",
    "warn",
];

pub fn is_copyable(block: &Block, method: &ImplItemFn) -> bool {
    let mut macros = StatementMacros { has_unknown: false };
    macros.visit_block(&method.block);
    is_plain(&method.sig)
        && !may_imply_bounds(block, &method.sig)
        && (block.trait_path.is_none() || associated::suffice(&block.associated_types, method))
        && !mentions(&method.block, &UNCOPYABLE)
        && !macros.has_unknown
}

/// A list of calls is a single type, so it cannot depend on a method's own type parameters.
fn is_plain(signature: &Signature) -> bool {
    let generics = &signature.generics;
    generics.params.len() == generics.lifetimes().count()
        && generics.where_clause.is_none()
        && signature.asyncness.is_none()
        && matches!(signature.safety, Safety::Default)
        && !mentions(signature, &["impl"])
}

/// An argument of type `&'a T` implies `T: 'a`, which the copy, having no arguments, would lack.
fn may_imply_bounds(block: &Block, signature: &Signature) -> bool {
    let inputs = signature.inputs.to_token_stream().to_string();
    let parameters = block.generics.params.len() + signature.generics.params.len();
    (block.is_generic() || parameters > 1) && inputs.replace("'_", "").contains('\'')
}

struct StatementMacros {
    has_unknown: bool,
}

impl Visit<'_> for StatementMacros {
    fn visit_stmt_macro(&mut self, statement: &StmtMacro) {
        self.has_unknown |= !statement.mac.path.segments.last().is_some_and(|last| {
            let name = last.ident.to_string();
            PLAIN_MACROS.contains(&&*name)
                || name.trim_start_matches("debug_").starts_with("assert")
        });
    }
}

//! Judging whether a second copy of a method is sure to compile, and to mean the same.

use syn::visit::Visit;
use syn::{ImplItemFn, ItemMod, Safety, Signature, StmtMacro};

use super::block::Block;
use super::macros;
use crate::tokens::mentions;

/// Words that make a body unfit to copy. A second copy of an impl or an exported item would clash
/// with the first, and the two guards change what the calls after them mean.
const UNCOPYABLE: [&str; 7] =
    ["impl", "no_mangle", "export_name", "link_section", "macro_export", "no_grad_guard", "enter"];

pub fn is_copyable(block: &Block, method: &ImplItemFn) -> bool {
    let mut unseen = UnseenItems { may_exist: false };
    unseen.visit_block(&method.block);
    is_plain(&method.sig)
        && (block.trait_path.is_none() || block.associated.suffice(method))
        && !mentions(&method.block, &UNCOPYABLE)
        && !unseen.may_exist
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

/// Looks for statements that may declare an impl out of sight.
struct UnseenItems {
    may_exist: bool,
}

impl Visit<'_> for UnseenItems {
    fn visit_stmt_macro(&mut self, statement: &StmtMacro) {
        self.may_exist |= !macros::is_plain(&statement.mac);
    }

    fn visit_item_mod(&mut self, module: &ItemMod) {
        self.may_exist |= module.content.is_none();
        syn::visit::visit_item_mod(self, module);
    }
}

//! Rewriting a body so that each call leaves its callee's type in a slot.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Arm, Attribute, Expr, ExprCall, ExprGroup, ExprMethodCall, ExprParen, ExprReference, ExprUnary,
    Local, Pat, Stmt, UnOp,
};

use super::block::Block;
use super::key::{self, Owner};
use super::reach::{self, Receiver};
use crate::tokens::mentions;

/// Gives the rewritten body, and the slots that it fills.
pub fn insert(block: &Block, body: &syn::Block) -> (syn::Block, Vec<Ident>) {
    let mut probes = Probes {
        runtime: &block.runtime,
        own_trait: block.own_trait(),
        slots: Vec::new(),
        under_cfg: false,
        untyped: Vec::new(),
    };
    let mut body = body.clone();
    probes.visit_block_mut(&mut body);
    (body, probes.slots)
}

struct Probes<'a> {
    runtime: &'a TokenStream,
    own_trait: Option<Owner>,
    slots: Vec<Ident>,
    /// A `#[cfg]` was met in this statement. A slot in code that it removes would get no type.
    under_cfg: bool,
    /// Variables whose types may be inferred only after they are used, as in `let mut a = None`.
    untyped: Vec<Ident>,
}

impl VisitMut for Probes<'_> {
    fn visit_attribute_mut(&mut self, attribute: &mut Attribute) {
        self.under_cfg |= mentions(&*attribute, &["cfg"]);
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        let outer = self.under_cfg;
        visit_mut::visit_stmt_mut(self, statement);
        self.under_cfg = outer;
    }

    fn visit_arm_mut(&mut self, arm: &mut Arm) {
        let outer = self.under_cfg;
        visit_mut::visit_arm_mut(self, arm);
        self.under_cfg = outer;
    }

    fn visit_local_mut(&mut self, local: &mut Local) {
        visit_mut::visit_local_mut(self, local);
        if let Pat::Ident(binding) = &local.pat
            && !local.init.as_ref().is_some_and(|init| mentions(&init.expr, &["self"]))
        {
            self.untyped.push(binding.ident.clone());
        }
    }

    // These hold constants, or functions of their own: neither can use a slot.
    fn visit_item_mut(&mut self, _: &mut syn::Item) {}
    fn visit_type_mut(&mut self, _: &mut syn::Type) {}
    fn visit_pat_mut(&mut self, _: &mut Pat) {}
    fn visit_generic_argument_mut(&mut self, _: &mut syn::GenericArgument) {}

    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if let Some(fill) = self.expression(expr) {
            *expr = Expr::Verbatim(quote!(({ #fill #expr })));
        }
    }
}

impl Probes<'_> {
    /// Probes the inside of `expr`, and gives the statement that must come before it, if any.
    fn expression(&mut self, expr: &mut Expr) -> Option<TokenStream> {
        match expr {
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Call(call) => {
                visit_mut::visit_expr_call_mut(self, call);
                self.associated_call(call)
            }
            // A block under one of these would turn a hint about its type into a demand: `&{ f() }`
            // rejects a `String` where `&f()` coerces to `&str`. So the block goes around them.
            Expr::Reference(ExprReference { attrs, expr: operand, .. })
            | Expr::Unary(ExprUnary { attrs, expr: operand, op: UnOp::Neg(_) | UnOp::Not(_) })
            | Expr::Paren(ExprParen { attrs, expr: operand, .. })
            | Expr::Group(ExprGroup { attrs, expr: operand, .. }) => {
                attrs.iter_mut().for_each(|attribute| self.visit_attribute_mut(attribute));
                self.expression(operand)
            }
            Expr::Closure(_) | Expr::Async(_) | Expr::Const(_) | Expr::Repeat(_) => None,
            // A flag may choose between a checkpointed path and a plain one, so neither is followed.
            Expr::If(branch) if !matches!(reach::bare(&branch.cond), Expr::Let(_)) => None,
            _ => {
                visit_mut::visit_expr_mut(self, expr);
                None
            }
        }
    }

    fn method_call(&mut self, call: &mut ExprMethodCall) -> Option<TokenStream> {
        // Decided first: a probed expression can no longer be inspected, nor written twice.
        let receiver = Receiver::classify(&call.receiver);
        let place = matches!(receiver, Some(Receiver::OwnField | Receiver::Place))
            .then(|| call.receiver.clone());
        let applied = self.applied_module(call);
        let is_adaptor = reach::is_adaptor(call);

        visit_mut::visit_expr_method_call_mut(self, call);
        for argument in call.args.iter_mut().filter(|_| is_adaptor) {
            self.adaptor_closure(argument);
        }

        let receiver = receiver.filter(|_| !self.under_cfg)?;
        let value = Ident::new("receiver", Span::mixed_site());
        let address = match receiver {
            Receiver::OwnField => quote!(&raw const #place),
            Receiver::Place => quote!(&#place),
            Receiver::Value => quote!(&#value),
        };
        let keys = key::of_method_call(&call.method.unraw().to_string(), self.own_trait.as_ref());
        let mut callee = self.first_found(&quote!(probe), &keys, &address);
        if let Some(module) = applied {
            let runtime = self.runtime;
            callee.extend(quote! {
                .or((&#runtime::probe_tensor(#address)).remat_resolve().and(#module))
            });
        }
        let fill = self.fill_slot(&callee);
        if place.is_some() {
            return Some(fill);
        }
        let original = &call.receiver;
        *call.receiver = Expr::Verbatim(quote!(({ let #value = #original; #fill #value })));
        None
    }

    /// The callee of `xs.apply(module)` and its kin, supposing that `xs` is a tensor.
    fn applied_module(&self, call: &ExprMethodCall) -> Option<TokenStream> {
        let (probe, method) = match call.method.to_string().as_str() {
            "apply" => (quote!(probe), "forward"),
            "apply_t" => (quote!(probe), "forward_t"),
            "apply_opt" => (quote!(probe_option), "forward"),
            "apply_opt_t" => (quote!(probe_option), "forward_t"),
            _ => return None,
        };
        let module = call.args.first()?;
        // Unlike a receiver, an argument need not have a known type yet, and a probe needs one.
        if self.untyped.contains(reach::root(module)?) || mentions(module, &["into", "cfg"]) {
            return None;
        }
        Some(self.first_found(&probe, &key::of_module_call(method), &quote!(&(#module))))
    }

    fn adaptor_closure(&mut self, argument: &mut Expr) {
        let Expr::Closure(closure) = argument else { return };
        if closure.asyncness.is_none() && closure.attrs.is_empty() {
            self.visit_expr_mut(&mut closure.body);
            // A closure is borrow-checked on its own, so it is made unreachable on its own.
            let body = &closure.body;
            *closure.body = Expr::Verbatim(quote!({ loop {} #body }));
        }
    }

    /// Probes `Self::function(..)`.
    fn associated_call(&mut self, call: &ExprCall) -> Option<TokenStream> {
        let Expr::Path(function) = &*call.func else { return None };
        let segments: Vec<_> = function.path.segments.iter().collect();
        let [owner, name] = segments[..] else { return None };
        if owner.ident != "Self" || self.under_cfg {
            return None;
        }
        let name = name.ident.unraw().to_string();
        let keys = [Owner::Associated.key(&name), Owner::Inherent.key(&name)];
        let runtime = self.runtime;
        let callee = self.first_found(&quote!(probe), &keys, &quote!(#runtime::any::<&Self>()));
        Some(self.fill_slot(&callee))
    }

    fn first_found(&self, probe: &TokenStream, keys: &[u64], address: &TokenStream) -> TokenStream {
        let runtime = self.runtime;
        let mut candidates =
            keys.iter().map(|key| quote!((&#runtime::#probe::<#key, _>(#address)).remat_resolve()));
        let first = candidates.next();
        quote!(#first #(.or(#candidates))*)
    }

    fn fill_slot(&mut self, callee: &TokenStream) -> TokenStream {
        let slot = format_ident!("__remat_slot{}", self.slots.len(), span = Span::mixed_site());
        let statement = quote!(#slot.fill(#callee););
        self.slots.push(slot);
        statement
    }
}

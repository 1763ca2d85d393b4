//! Rewriting a body so that each call leaves the type of its receiver in a slot.
//!
//! The slots are probed after the body, not at the calls. By then every type has been inferred,
//! even that of a variable which starts as `None`.

use std::mem;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Arm, Attribute, Expr, ExprCall, ExprGroup, ExprMethodCall, ExprParen, ExprReference, ExprUnary,
    Pat, Stmt, UnOp,
};

use super::block::Block;
use super::key::{self, Owner};
use super::reach::{self, Applied, Receiver};
use crate::tokens::mentions;

/// A body, ready for type inference.
pub struct Probed {
    pub body: syn::Block,
    /// Variables to declare before the body.
    pub slots: Vec<Ident>,
    /// An expression for each call, to go after the body. Its type names the method called.
    pub callees: Vec<TokenStream>,
}

pub fn insert(block: &Block, body: &syn::Block) -> Probed {
    let mut probes = Probes {
        runtime: &block.runtime,
        own_trait: block.own_trait(),
        slots: Vec::new(),
        callees: Vec::new(),
        under_cfg: false,
        at_receiver: false,
    };
    let mut body = body.clone();
    probes.visit_block_mut(&mut body);
    Probed { body, slots: probes.slots, callees: probes.callees }
}

struct Probes<'a> {
    runtime: &'a TokenStream,
    own_trait: Option<Owner>,
    slots: Vec<Ident>,
    callees: Vec<TokenStream>,
    /// A `#[cfg]` was met in this statement. A slot in code that it removes would get no type.
    under_cfg: bool,
    /// The next expression visited is the receiver of a method call.
    at_receiver: bool,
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
        let is_receiver = mem::take(&mut self.at_receiver);
        match expr {
            Expr::MethodCall(call) => self.method_call(call, is_receiver),
            Expr::Call(call) => {
                visit_mut::visit_expr_call_mut(self, call);
                self.associated_call(call);
                None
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

    fn method_call(&mut self, call: &mut ExprMethodCall, is_chained: bool) -> Option<TokenStream> {
        // Decided first: a probed expression can no longer be inspected, nor written twice.
        let receiver = Receiver::classify(&call.receiver);
        let applied = Applied::recognize(call);
        let is_adaptor = reach::is_adaptor(call, is_chained);

        self.at_receiver = true;
        visit_mut::visit_expr_method_call_mut(self, call);
        for argument in call.args.iter_mut().filter(|_| is_adaptor) {
            self.adaptor_closure(argument);
        }

        let (slot, fill) = match receiver.filter(|_| !self.under_cfg)? {
            Receiver::Place(place) => {
                let slot = self.new_slot();
                let fill = quote!(#slot.fill(&raw const #place););
                (slot, Some(fill))
            }
            Receiver::Value => (self.pass_through_slot(&mut call.receiver), None),
        };
        let keys = key::of_method_call(&call.method.unraw().to_string(), self.own_trait.as_ref());
        let mut callee = first_found(&slot, &quote!(probe), &keys);
        if let Some(Applied { method, is_optional }) = applied {
            let module = self.pass_through_slot(&mut call.args[0]);
            let probe = if is_optional { quote!(probe_option) } else { quote!(probe) };
            let forward = first_found(&module, &probe, &key::of_module_call(method));
            callee.extend(quote!(.or((&#slot.probe_tensor()).remat_resolve().and(#forward))));
        }
        self.callees.push(callee);
        fill
    }

    /// Rewrites `expr` to fill a new slot on its way.
    fn pass_through_slot(&mut self, expr: &mut Expr) -> Ident {
        let slot = self.new_slot();
        let value = Ident::new("value", Span::mixed_site());
        let fill = quote!(#slot.fill(&raw const #value););
        *expr = Expr::Verbatim(quote!(({ let #value = #expr; #fill #value })));
        slot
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
    fn associated_call(&mut self, call: &ExprCall) {
        let Expr::Path(function) = &*call.func else { return };
        let segments: Vec<_> = function.path.segments.iter().collect();
        let [owner, name] = segments[..] else { return };
        if owner.ident != "Self" || self.under_cfg {
            return;
        }
        let name = name.ident.unraw().to_string();
        let keys = [Owner::Associated.key(&name), Owner::Inherent.key(&name)];
        let runtime = self.runtime;
        let slot = quote!(#runtime::Slot::<Self>::OPEN);
        self.callees.push(first_found(&slot, &quote!(probe), &keys));
    }

    fn new_slot(&mut self) -> Ident {
        let slot = format_ident!("__remat_slot{}", self.slots.len(), span = Span::mixed_site());
        self.slots.push(slot.clone());
        slot
    }
}

fn first_found(slot: &impl ToTokens, probe: &TokenStream, keys: &[u64]) -> TokenStream {
    let mut candidates = keys.iter().map(|key| quote!((&#slot.#probe::<#key>()).remat_resolve()));
    let first = candidates.next();
    quote!(#first #(.or(#candidates))*)
}

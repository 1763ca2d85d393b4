//! Walking a body, and giving a slot to each call that is followed.

use std::mem;

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, format_ident, quote};
use syn::ext::IdentExt;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Arm, Attribute, BinOp, Expr, ExprBinary, ExprCall, ExprIf, ExprMethodCall, Local, Pat, Stmt,
};

use super::adaptors::{self, Adaptors, Fate};
use super::block::Block;
use super::callees::{Applied, Callees, Qualifier, gated};
use super::rewrite::{self, bare};
use crate::tokens::{find_word, mentions};

/// A body, ready for type inference.
pub struct Probed {
    pub body: syn::Block,
    /// Variables to declare before the body.
    pub slots: Vec<Ident>,
    /// Statements to go after the body.
    pub gates: TokenStream,
    /// An expression for each call, to go after those. Its type names the method called.
    pub callees: Vec<TokenStream>,
}

pub fn insert(block: &Block, body: &syn::Block) -> Probed {
    let mut probes = Probes {
        runtime: &block.runtime,
        ask: Callees::new(block),
        slots: Vec::new(),
        callees: Vec::new(),
        adaptors: Adaptors::default(),
        adaptor: None,
        under_cfg: false,
        in_assignee: false,
    };
    let mut body = body.clone();
    probes.visit_block_mut(&mut body);
    probes.adaptors.settle(0, Fate::Escapes);
    let Probes { ask, slots, callees, adaptors, .. } = probes;
    let gates = adaptors.all.iter().enumerate().map(|(index, it)| ask.declare_gate(index, it));
    Probed { body, slots, gates: gates.collect(), callees }
}

struct Probes<'a> {
    runtime: &'a TokenStream,
    ask: Callees<'a>,
    slots: Vec<Ident>,
    callees: Vec<TokenStream>,
    adaptors: Adaptors,
    /// The adaptor whose closure is being visited.
    adaptor: Option<usize>,
    /// A `#[cfg]` was met in this statement. A slot in code that it removes would get no type.
    under_cfg: bool,
    /// On the left of `=`, what looks like a call is a pattern.
    in_assignee: bool,
}

impl VisitMut for Probes<'_> {
    fn visit_attribute_mut(&mut self, attribute: &mut Attribute) {
        self.under_cfg |= mentions(&*attribute, &["cfg"]);
    }

    fn visit_stmt_mut(&mut self, statement: &mut Stmt) {
        let (outer, start) = (self.under_cfg, self.adaptors.held.len());
        visit_mut::visit_stmt_mut(self, statement);
        match statement {
            Stmt::Local(Local { pat, .. }) => match variable(pat) {
                Some(name) => self.adaptors.bind(start, name),
                None => self.adaptors.settle(start, Fate::Unknown),
            },
            Stmt::Expr(_, Some(_)) => self.adaptors.settle(start, Fate::Escapes),
            _ => {}
        }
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
        let start = self.adaptors.held.len();
        match expr {
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Call(call) => self.call(call),
            Expr::If(branch) if !only_matches(&branch.cond) => self.condition(branch),
            Expr::Assign(assignment) => {
                self.attributes(&mut assignment.attrs);
                let outer = mem::replace(&mut self.in_assignee, true);
                self.visit_expr_mut(&mut assignment.left);
                self.in_assignee = outer;
                self.visit_expr_mut(&mut assignment.right);
                match bare(&assignment.left) {
                    Expr::Path(name) => {
                        self.adaptors.bind(start, name.to_token_stream().to_string())
                    }
                    _ => self.adaptors.settle(start, Fate::Escapes),
                }
            }
            Expr::ForLoop(each) => {
                self.attributes(&mut each.attrs);
                self.visit_expr_mut(&mut each.expr);
                self.adaptors.settle(start, Fate::Consumed);
                self.visit_block_mut(&mut each.body);
            }
            Expr::Match(choice) => {
                self.attributes(&mut choice.attrs);
                self.visit_expr_mut(&mut choice.expr);
                self.adaptors.settle(start, Fate::Unknown);
                choice.arms.iter_mut().for_each(|arm| self.visit_arm_mut(arm));
            }
            Expr::Let(binding) => {
                visit_mut::visit_expr_let_mut(self, binding);
                self.adaptors.settle(start, Fate::Unknown);
            }
            Expr::Repeat(repeat) => {
                self.attributes(&mut repeat.attrs);
                self.visit_expr_mut(&mut repeat.expr);
            }
            Expr::Path(path) => {
                self.attributes(&mut path.attrs);
                if let Some(name) = path.path.get_ident() {
                    self.adaptors.read(&name.to_string());
                }
            }
            Expr::Closure(_) | Expr::Async(_) => {
                find_word(expr.to_token_stream(), &mut |word| {
                    self.adaptors.read(word);
                    None::<()>
                });
            }
            Expr::Const(_) => {}
            _ => visit_mut::visit_expr_mut(self, expr),
        }
    }
}

impl Probes<'_> {
    fn attributes(&mut self, attributes: &mut [Attribute]) {
        attributes.iter_mut().for_each(|attribute| self.visit_attribute_mut(attribute));
    }

    /// A flag may choose between a checkpointed path and a plain one, so neither is followed. The
    /// first operand of the condition always runs.
    fn condition(&mut self, branch: &mut ExprIf) {
        self.attributes(&mut branch.attrs);
        let mut first = &mut *branch.cond;
        while let Expr::Binary(ExprBinary { op: BinOp::And(_) | BinOp::Or(_), .. }) = first {
            let Expr::Binary(chain) = first else { return };
            first = &mut chain.left;
        }
        self.visit_expr_mut(first);
    }

    fn method_call(&mut self, call: &mut ExprMethodCall) {
        let method = call.method.unraw().to_string();
        let is_lazy = adaptors::is_lazy(&method);
        let start = self.adaptors.held.len();
        self.attributes(&mut call.attrs);
        let is_followed = !self.under_cfg && rewrite::is_operand(&call.receiver);
        self.visit_expr_mut(&mut call.receiver);
        if is_lazy {
            self.adaptors.mark(start, Fate::Chained);
        } else if method == "len" || method == "size_hint" {
            self.adaptors.settle(start, Fate::Unknown);
        } else {
            self.adaptors.settle(start, Fate::Consumed);
        }

        let receiver = is_followed.then(|| self.operand(&mut call.receiver));
        let is_adaptor = receiver.is_some() && adaptors::is_adaptor(&method);
        let values = if is_adaptor { count_values(call) } else { call.args.len() };
        let applied = Applied::recognize(&method)
            .filter(|_| call.args.first().is_some_and(rewrite::is_argument));
        call.args.iter_mut().take(values).for_each(|argument| self.visit_expr_mut(argument));
        if !is_lazy {
            let fate = if method == "extend" { Fate::Consumed } else { Fate::Unknown };
            self.adaptors.settle(start, fate);
        }

        let Some(receiver) = receiver else { return };
        let mut callee = self.ask.method(&receiver, &method);
        if let Some(applied) = applied.filter(|_| !self.under_cfg) {
            let module = self.new_slot();
            rewrite::argument(&module, &mut call.args[0]);
            let forward = self.ask.applied(&applied, &receiver, &module);
            callee.extend(quote!(.or(#forward)));
        }
        if values < call.args.len() {
            let index = self.adaptors.add(method.clone(), receiver, self.adaptor);
            let outer = self.adaptor.replace(index);
            call.args.iter_mut().skip(values).for_each(|it| self.adaptor_function(&method, it));
            self.adaptor = outer;
            self.adaptors.held.extend(is_lazy.then_some(index));
        }
        self.callees.push(gated(self.adaptor, callee));
    }

    /// Follows a closure or a path that is given to the adaptor `method`.
    fn adaptor_function(&mut self, method: &str, argument: &mut Expr) {
        if self.under_cfg {
            return;
        }
        let Expr::Closure(closure) = bare(argument) else {
            return self.function(argument, adaptors::arity(method));
        };
        let (mut closure, start) = (closure.clone(), self.adaptors.held.len());
        let slot = self.new_slot();
        self.visit_expr_mut(&mut closure.body);
        let fate = if method == "flat_map" { Fate::Consumed } else { Fate::Unknown };
        self.adaptors.settle(start, fate);
        self.under_cfg = false;
        *argument = rewrite::closure(self.runtime, &slot, &closure);
    }

    fn call(&mut self, call: &mut ExprCall) {
        let start = self.adaptors.held.len();
        let name = match bare(&call.func) {
            Expr::Path(function) => function.path.segments.last().map(|it| it.ident.to_string()),
            _ => None,
        };
        let name = name.unwrap_or_default();
        let only_holds = name.starts_with(char::is_uppercase)
            || name == "drop"
            || name == "new" && mentions(&call.func, &["Box"]);
        visit_mut::visit_expr_call_mut(self, call);
        if !only_holds {
            let fate = match name.as_str() {
                "from_iter" => Fate::Consumed,
                "no_grad" => Fate::Escapes,
                _ => Fate::Unknown,
            };
            self.adaptors.settle(start, fate);
        }
        let count = if call.args.first().is_some_and(is_typed_late) { 0 } else { call.args.len() };
        self.function(&mut call.func, count);
    }

    /// Follows a path that is called with `count` arguments, such as `Self::helper`.
    fn function(&mut self, function: &mut Expr, count: usize) {
        let Expr::Path(path) = bare(function) else { return };
        if self.under_cfg || self.in_assignee {
            return;
        }
        let callee = match self.ask.qualifier(path) {
            Some(Qualifier::Type(ty, keys)) => {
                let (slot, runtime) = (self.new_slot(), self.runtime);
                // The type is named here, since it may be one that the body declares.
                let fill = quote!(#slot.same(#runtime::Slot::<#ty>::OPEN););
                *function = Expr::Verbatim(quote!(({ #fill (#function) })));
                self.ask.of_type(&slot, &keys)
            }
            Some(Qualifier::Name { path, method }) if count > 0 => {
                let slot = self.operand(function);
                self.ask.of_name(&slot, &path, &method, count)
            }
            _ => return,
        };
        self.callees.push(gated(self.adaptor, callee));
    }

    fn operand(&mut self, expr: &mut Expr) -> Ident {
        let slot = self.new_slot();
        rewrite::operand(self.runtime, &slot, expr);
        slot
    }

    fn new_slot(&mut self) -> Ident {
        let slot = format_ident!("__remat_slot{}", self.slots.len(), span = Span::mixed_site());
        self.slots.push(slot.clone());
        slot
    }
}

/// How many arguments of an adaptor come before the functions that are followed.
///
/// The compiler checks closures after other arguments, and a rewritten closure is another argument.
/// That keeps the order only if every closure is rewritten, and they are last.
fn count_values(call: &ExprMethodCall) -> usize {
    let is_function = |argument: &&Expr| match bare(argument) {
        Expr::Closure(closure) => rewrite::is_plain(closure),
        Expr::Path(path) => {
            path.attrs.is_empty() && (path.qself.is_some() || path.path.segments.len() > 1)
        }
        _ => false,
    };
    let is_closure = |argument: &Expr| matches!(bare(argument), Expr::Closure(_));
    let most = if call.method == "map_or_else" { 2 } else { 1 };
    let values =
        call.args.len() - call.args.iter().rev().take(most).take_while(is_function).count();
    let is_ordered = !call.args.iter().take(values).any(is_closure)
        && call.args.iter().skip(values).map(is_closure).is_sorted();
    if is_ordered { values } else { call.args.len() }
}

/// Whether `expr` may have no type until the compiler falls back on one, which is after the probes.
fn is_typed_late(expr: &Expr) -> bool {
    match bare(expr) {
        Expr::Reference(reference) => is_typed_late(&reference.expr),
        Expr::Binary(_) | Expr::Cast(_) | Expr::Macro(_) => true,
        other => matches!(other, Expr::Break(_) | Expr::Continue(_) | Expr::Return(_)),
    }
}

/// Whether a condition is `let`, or a chain of nothing else.
fn only_matches(condition: &Expr) -> bool {
    match bare(condition) {
        Expr::Binary(ExprBinary { left, op: BinOp::And(_), right, .. }) => {
            only_matches(left) && only_matches(right)
        }
        other => matches!(other, Expr::Let(_)),
    }
}

fn variable(pattern: &Pat) -> Option<String> {
    match pattern {
        Pat::Type(typed) => variable(&typed.pat),
        Pat::Ident(binding) => Some(binding.ident.to_string()),
        _ => None,
    }
}

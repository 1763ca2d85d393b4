//! Walking a body in the order that it runs, with the types of its variables as far as they are plain.

use std::mem;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{BinOp, Block, Expr, ExprClosure, Local, Macro, Member, Stmt, Token, UnOp};

use super::standard::{element, item};
use crate::program::{Context, Item, Scope, Ty, is_enabled, is_in, tokens};
use crate::tokens::{mentions, print};

/// Macros that take expressions and declare nothing.
const PLAIN: &str = "anyhow assert assert_eq assert_ne bail dbg debug debug_assert debug_assert_eq \
    debug_assert_ne ensure eprint eprintln error event format info log panic print println todo \
    trace unimplemented unreachable vec warn write writeln";

#[derive(Clone, Copy)]
pub struct Call {
    pub callee: &'static Item,
    /// It is in a branch, or after one that may return.
    pub is_conditional: bool,
}

/// What is known of an expression's value.
#[derive(Clone)]
pub struct Value {
    pub ty: Ty,
    /// The calls in a closure or a lazy iterator, which count once something here runs it.
    pub deferred: Vec<(Call, Span)>,
}

impl From<Ty> for Value {
    fn from(ty: Ty) -> Self {
        Self { ty, deferred: Vec::new() }
    }
}

/// The calls that `body` is sure to make itself, if it gets to them.
pub fn calls(function: &'static Item, body: &Block) -> Vec<(Call, Span)> {
    let context = Context::of(function);
    let variables = context.variables(function).into_iter().map(|(name, ty)| (name, ty.into()));
    let mut walk = Walk {
        variables: variables.collect(),
        context,
        calls: Vec::new(),
        has_cfg: function.body.contains("cfg"),
        is_in_branch: false,
        may_have_left: false,
        is_guarded: false,
        has_learnt: false,
    };
    walk.block(body);
    walk.calls
}

pub struct Walk {
    pub context: Context,
    /// The last of a name counts.
    pub variables: Vec<(String, Value)>,
    calls: Vec<(Call, Span)>,
    has_cfg: bool,
    is_in_branch: bool,
    may_have_left: bool,
    /// A guard may have been made, which turns off gradients or opens another region.
    pub is_guarded: bool,
    /// A variable's type has been filled in.
    has_learnt: bool,
}

impl Walk {
    pub fn note(&mut self, callee: &'static Item, span: Span) {
        self.run(vec![(Call { callee, is_conditional: false }, span)]);
    }

    pub fn run(&mut self, calls: Vec<(Call, Span)>) {
        for (mut call, span) in calls.into_iter().filter(|_| !self.is_guarded) {
            call.is_conditional |= self.is_in_branch || self.may_have_left;
            self.calls.push((call, span));
        }
    }

    /// Walks code that does not run where it is written.
    pub fn defer(&mut self, walk: impl FnOnce(&mut Self) -> Value) -> Value {
        let (calls, variables, may_have_left) =
            (self.calls.len(), self.variables.len(), self.may_have_left);
        let mut value = walk(self);
        value.deferred = self.calls.split_off(calls);
        self.variables.truncate(variables);
        self.may_have_left = may_have_left;
        value
    }

    pub fn closure(&mut self, closure: &ExprClosure, inputs: &[Ty]) -> Value {
        for (index, pattern) in closure.inputs.iter().enumerate() {
            self.bind(pattern, inputs.get(index).cloned().unwrap_or(Ty::Unknown).into());
        }
        match (&closure.asyncness, &closure.output) {
            (Some(_), _) => Ty::Unknown.into(),
            (_, syn::ReturnType::Default) => self.expr(&closure.body),
            (_, syn::ReturnType::Type(_, ty)) => {
                Value { ty: self.written(ty), ..self.expr(&closure.body) }
            }
        }
    }

    pub fn written(&self, ty: &syn::Type) -> Ty {
        self.context.parse(&tokens(&ty.to_token_stream().to_string()))
    }

    pub fn variable(&mut self, expr: &Expr) -> Option<&mut Value> {
        let Expr::Path(path) = expr else { return None };
        let name = path.path.get_ident().filter(|_| path.qself.is_none())?.unraw().to_string();
        self.variables.iter_mut().rfind(|(known, _)| *known == name).map(|(_, value)| value)
    }

    /// Notes that the variable `place` holds a `ty`.
    pub fn learn(&mut self, place: &Expr, ty: &Ty) {
        if let Some(variable) = self.variable(place) {
            let filled = variable.ty.filled_from(ty);
            self.has_learnt |= mem::replace(&mut variable.ty, filled.clone()) != filled;
        }
    }

    /// Whether the attributes that `node` starts with let it be compiled.
    fn is_compiled(&self, node: &impl ToTokens) -> Option<bool> {
        let tokens = if self.has_cfg { node.to_token_stream() } else { return Some(true) };
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut attributes = tokens.chunks(2).map_while(|pair| match pair {
            [TokenTree::Punct(pound), TokenTree::Group(it)] if pound.as_char() == '#' => Some(it),
            _ => None,
        });
        attributes.try_fold(true, |so_far, it| {
            Some(so_far && is_enabled(&it.stream().to_string(), self.context.scope)?)
        })
    }

    fn block(&mut self, block: &Block) -> Value {
        let is_opaque = |it: &Stmt| match it {
            Stmt::Macro(statement) => !is_in(PLAIN, &macro_name(&statement.mac)),
            _ => false,
        };
        // It may declare anything, for the whole block.
        if block.stmts.iter().any(is_opaque) {
            self.may_have_left = true;
            return Ty::Unknown.into();
        }
        let (scope, variables) = (self.context.scope, self.variables.len());
        let items = block.stmts.iter().filter(|it| matches!(it, Stmt::Item(_)));
        let items: TokenStream = items.map(ToTokens::to_token_stream).collect();
        if let Some(first) = items.clone().into_iter().next() {
            let span = first.span().unwrap();
            let inner = Scope::of_tokens(Some(scope), print(items.clone(), span), span);
            self.context.scope = inner.unwrap_or(scope);
            // An item hides a variable that was declared outside its block.
            let hidden = self
                .variables
                .iter()
                .filter(|(name, _)| name != "self" && self.context.scope.declares(name));
            let hidden: Vec<_> =
                hidden.map(|(name, _)| (name.clone(), Ty::Unknown.into())).collect();
            self.variables.extend(hidden);
        }
        let mut value = Ty::Unknown.into();
        for statement in &block.stmts {
            value = match statement {
                Stmt::Local(local) => self.local(local),
                Stmt::Expr(expr, None) => self.expr(expr),
                Stmt::Expr(expr, Some(_)) => {
                    self.expr(expr);
                    Ty::Open.into()
                }
                Stmt::Item(_) | Stmt::Macro(_) => Ty::Open.into(),
            };
        }
        self.context.scope = scope;
        self.variables.truncate(variables);
        value
    }

    fn local(&mut self, local: &Local) -> Value {
        let is_compiled = if local.attrs.is_empty() { Some(true) } else { self.is_compiled(local) };
        let value = match (is_compiled, &local.init) {
            (Some(false), _) => return Ty::Open.into(),
            (None, _) => Ty::Unknown.into(),
            (_, None) => Ty::Open.into(),
            (_, Some(init)) => {
                let value = self.expr(&init.expr);
                if let Some((_, otherwise)) = &init.diverge {
                    self.branch(|walk| walk.expr(otherwise));
                }
                value
            }
        };
        let first = self.variables.len();
        self.bind(&local.pat, value);
        if is_compiled.is_none() {
            self.variables[first..].iter_mut().for_each(|(_, value)| value.ty = Ty::Unknown);
        }
        // Whatever is kept and not used may be kept for its `Drop`.
        self.is_guarded |= self.variables[first..].iter().any(|(name, value)| {
            (name.starts_with('_') || name.contains("guard"))
                && value.ty != Ty::TENSOR
                && !matches!(local.pat, syn::Pat::Tuple(_))
        });
        Ty::Open.into()
    }

    fn branch(&mut self, walk: impl FnOnce(&mut Self) -> Value) -> Value {
        let (outer, variables) = (mem::replace(&mut self.is_in_branch, true), self.variables.len());
        let value = walk(self);
        self.is_in_branch = outer;
        self.variables.truncate(variables);
        value
    }

    /// One round may show the type of what the next one uses.
    fn rounds(&mut self, body: &Block) {
        let had_learnt = mem::take(&mut self.has_learnt);
        self.block(body);
        if self.has_learnt {
            self.block(body);
        }
        self.has_learnt |= had_learnt;
    }

    pub fn expr(&mut self, expr: &Expr) -> Value {
        if self.is_compiled(expr) != Some(true) {
            return Ty::Unknown.into();
        }
        let variables = self.variables.len();
        let ty = match expr {
            Expr::MethodCall(call) => return self.method_call(call),
            Expr::Call(call) => return self.call(call),
            Expr::Path(path) => match self.variable(expr) {
                Some(value) => return value.clone(),
                None => self.constant(path),
            },
            Expr::Reference(syn::ExprReference { expr, .. })
            | Expr::Paren(syn::ExprParen { expr, .. })
            | Expr::Group(syn::ExprGroup { expr, .. }) => return self.expr(expr),
            Expr::Block(syn::ExprBlock { block, label: None, .. })
            | Expr::Unsafe(syn::ExprUnsafe { block, .. }) => return self.block(block),
            Expr::Closure(closure) => {
                return Value {
                    ty: Ty::Known("closure", Vec::new()),
                    ..self.defer(|walk| walk.closure(closure, &[]))
                };
            }
            Expr::Field(field) => self.expr(&field.base).ty.field(None, &member(&field.member)),
            Expr::Index(indexing) => {
                element(&self.expr(&indexing.expr).ty, &self.expr(&indexing.index).ty)
            }
            Expr::Try(attempt) => self.expr(&attempt.expr).ty.argument(0),
            Expr::Cast(cast) => {
                self.expr(&cast.expr);
                Ty::Unknown
            }
            Expr::Unary(unary) => match (unary.op, self.expr(&unary.expr).ty) {
                // `*` may take off a reference, a pointer, or a type with a `Deref` of its own.
                (UnOp::Deref(_), ty) if !self.context.scope.may_deref(&ty) => {
                    ty.without_pointers().clone()
                }
                (_, ty) => tensor_among([ty]),
            },
            Expr::Binary(binary) => {
                let left = self.expr(&binary.left).ty;
                let is_lazy = matches!(binary.op, BinOp::And(_) | BinOp::Or(_));
                let outer = self.is_in_branch;
                self.is_in_branch |= is_lazy;
                let right = self.expr(&binary.right).ty;
                self.is_in_branch = outer;
                // What a `let` in a condition binds lasts to the end of the branch.
                return tensor_among([left, right]).into();
            }
            Expr::Let(binding) => {
                let value = self.expr(&binding.expr);
                self.bind(&binding.pat, value);
                return Ty::Unknown.into();
            }
            Expr::Assign(assignment) => {
                let value = self.expr(&assignment.right);
                self.learn(&assignment.left, &value.ty);
                if let Some(variable) = self.variable(&assignment.left) {
                    variable.deferred = value.deferred;
                }
                Ty::Open
            }
            // The compiler keeps both branches, though only one can run.
            Expr::If(choice) if self.has_cfg && mentions(&choice.cond, &["cfg"]) => Ty::Unknown,
            Expr::If(choice) => {
                self.expr(&choice.cond);
                let first = self.branch(|walk| walk.block(&choice.then_branch)).ty;
                self.variables.truncate(variables);
                let others =
                    choice.else_branch.iter().map(|(_, it)| self.branch(|walk| walk.expr(it)).ty);
                others.fold(first, common)
            }
            Expr::Match(choice) => {
                let value = self.expr(&choice.expr);
                choice.arms.iter().fold(Ty::Open, |so_far, arm| {
                    if !arm.attrs.is_empty() && self.is_compiled(arm) != Some(true) {
                        return so_far;
                    }
                    let arm = self.branch(|walk| {
                        walk.bind(&arm.pat, value.clone());
                        walk.expr(&arm.body)
                    });
                    common(so_far, arm.ty)
                })
            }
            Expr::ForLoop(each) => {
                let Value { ty, deferred } = self.expr(&each.expr);
                self.run(deferred);
                self.bind(&each.pat, item(&ty).into());
                self.rounds(&each.body);
                Ty::Unknown
            }
            Expr::While(each) => {
                self.expr(&each.cond);
                self.branch(|walk| {
                    walk.rounds(&each.body);
                    Ty::Unknown.into()
                })
                .ty
            }
            Expr::Return(_) | Expr::Break(_) | Expr::Continue(_) => {
                visit::visit_expr(self, expr);
                self.may_have_left = true;
                Ty::Open
            }
            Expr::Tuple(tuple) => {
                Ty::Known("tuple", tuple.elems.iter().map(|it| self.expr(it).ty).collect())
            }
            Expr::Array(array) => Ty::of(
                "array",
                array.elems.iter().map(|it| self.expr(it).ty).fold(Ty::Open, common),
            ),
            Expr::Range(_) => {
                visit::visit_expr(self, expr);
                Ty::of("range", Ty::Unknown)
            }
            Expr::Struct(literal) => {
                for field in &literal.fields {
                    if self.is_compiled(field) == Some(true) {
                        self.expr(&field.expr);
                    }
                }
                self.constructed(&literal.path)
            }
            Expr::Macro(call) => match &*macro_name(&call.mac) {
                "vec" => {
                    let list =
                        call.mac.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
                    let types = list.iter().flatten().map(|it| self.expr(it).ty);
                    Ty::of("Vec", types.fold(Ty::Open, common))
                }
                "panic" | "todo" | "unimplemented" | "unreachable" => Ty::Open,
                _ => Ty::Unknown,
            },
            Expr::Async(_) | Expr::Const(_) => Ty::Unknown,
            _ => {
                visit::visit_expr(self, expr);
                Ty::Unknown
            }
        };
        self.variables.truncate(variables);
        ty.into()
    }
}

/// Reaches the parts of the expressions that have no rule of their own.
impl Visit<'_> for Walk {
    fn visit_expr(&mut self, expr: &Expr) {
        self.expr(expr);
    }

    fn visit_block(&mut self, block: &Block) {
        self.block(block);
    }

    fn visit_attribute(&mut self, _: &syn::Attribute) {}
}

pub fn member(member: &Member) -> String {
    match member {
        Member::Named(name) => name.unraw().to_string(),
        Member::Unnamed(number) => number.index.to_string(),
    }
}

fn macro_name(call: &Macro) -> String {
    call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

/// The type of two branches. If they seem to differ, one is coerced to something else.
pub fn common(first: Ty, second: Ty) -> Ty {
    let filled = first.filled_from(&second);
    if filled == second.filled_from(&first) { filled } else { Ty::Unknown }
}

/// An operator on a tensor gives a tensor.
fn tensor_among(operands: impl IntoIterator<Item = Ty>) -> Ty {
    operands.into_iter().find(|ty| *ty == Ty::TENSOR).unwrap_or(Ty::Unknown)
}

//! Walking a body in the order that it runs, with the types of its variables where they are plain.

use std::mem;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::ext::IdentExt;
use syn::{Block, Expr, ExprClosure, Local, Stmt};

use crate::program::{Context, Item, Scope, Ty, is_enabled, is_plain_macro, tokens};

#[derive(Clone, Copy)]
pub struct Call {
    pub callee: &'static Item,
    /// It means nothing once the expansion that found the call has ended.
    pub span: Span,
    /// It is in a branch, or after one that may return.
    pub is_conditional: bool,
}

/// What is known of an expression's value.
#[derive(Clone)]
pub struct Value {
    pub ty: Ty,
    /// The calls in a closure or a lazy iterator, which count once something here runs it.
    pub deferred: Vec<Call>,
}

impl From<Ty> for Value {
    fn from(ty: Ty) -> Self {
        Self { ty, deferred: Vec::new() }
    }
}

pub struct Walk {
    pub context: Context,
    /// The last of a name counts.
    pub variables: Vec<(String, Value)>,
    calls: Vec<Call>,
    /// How many expressions are around this one.
    pub depth: usize,
    pub has_cfg: bool,
    pub is_in_branch: bool,
    pub may_have_left: bool,
    /// A guard may have been made, which turns off gradients or opens another region.
    pub is_guarded: bool,
    /// The function's body.
    text: &'static str,
    /// A variable's type has been filled in.
    has_learnt: bool,
}

/// The calls that `body` is sure to make itself, if it gets to them.
pub fn calls(function: &'static Item, body: &Block) -> Vec<Call> {
    let context = Context::of(function);
    let variables = context.variables(function).into_iter().map(|(name, ty)| (name, ty.into()));
    let mut walk = Walk {
        variables: variables.collect(),
        context,
        calls: Vec::new(),
        depth: 0,
        has_cfg: function.body.contains("cfg"),
        is_in_branch: false,
        may_have_left: false,
        is_guarded: false,
        text: function.body,
        has_learnt: false,
    };
    walk.block(body);
    walk.calls
}

impl Walk {
    pub fn note(&mut self, callee: &'static Item, span: Span) {
        self.run([Call { callee, span, is_conditional: false }]);
        self.is_guarded |= callee.head.iter().any(|&it| it == "Guard" || it == "NoGradGuard");
    }

    pub fn run(&mut self, calls: impl IntoIterator<Item = Call>) {
        for mut call in calls.into_iter().filter(|_| !self.is_guarded) {
            call.is_conditional |= self.is_in_branch || self.may_have_left;
            self.calls.push(call);
        }
    }

    /// Walks code that does not run where it is written.
    pub fn defer(&mut self, walk: impl FnOnce(&mut Self) -> Ty) -> Value {
        let (first, flags) = (self.calls.len(), (self.is_in_branch, self.may_have_left));
        let ty = walk(self);
        (self.is_in_branch, self.may_have_left) = flags;
        Value { ty, deferred: self.calls.split_off(first) }
    }

    /// Walks code that may not run.
    pub fn branch(&mut self, walk: impl FnOnce(&mut Self) -> Value) -> Ty {
        let outer = mem::replace(&mut self.is_in_branch, true);
        let ty = walk(self).ty;
        self.is_in_branch = outer;
        ty
    }

    /// Walks code whose variables and items end with it.
    pub fn scoped(&mut self, walk: impl FnOnce(&mut Self) -> Value) -> Value {
        let (scope, variables) = (self.context.scope, self.variables.len());
        let value = walk(self);
        self.context.scope = scope;
        self.variables.truncate(variables);
        value
    }

    /// Walks the body of a loop, where one round may show the type of what the next one uses.
    pub fn rounds(&mut self, body: &Block) -> Value {
        let had_learnt = mem::take(&mut self.has_learnt);
        self.block(body);
        if mem::replace(&mut self.has_learnt, had_learnt) {
            self.block(body);
        }
        Ty::Unknown.into()
    }

    pub fn closure(&mut self, closure: &ExprClosure, inputs: Vec<Value>) -> Value {
        let mut inputs = inputs.into_iter();
        self.scoped(|walk| {
            for pattern in &closure.inputs {
                walk.bind(pattern, inputs.next().unwrap_or(Ty::Unknown.into()));
            }
            match (&closure.asyncness, &closure.output) {
                (Some(_), _) => Ty::Unknown.into(),
                (_, syn::ReturnType::Default) => walk.expr(&closure.body),
                _ => Value { ty: Ty::Unknown, ..walk.expr(&closure.body) },
            }
        })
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
    pub fn is_compiled(&self, node: &impl ToTokens) -> Option<bool> {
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

    pub fn block(&mut self, block: &Block) -> Value {
        let mut items = TokenStream::new();
        for statement in &block.stmts {
            match statement {
                Stmt::Item(item) => item.to_tokens(&mut items),
                // It may declare anything, for the whole block.
                Stmt::Macro(call) if !is_plain_macro(&super::expr::macro_name(&call.mac)) => {
                    self.may_have_left = true;
                    return Ty::Unknown.into();
                }
                _ => {}
            }
        }
        self.scoped(|walk| {
            if let Some(scope) = Scope::of_tokens(Some(walk.context.scope), items) {
                // An item hides a variable that was declared outside its block.
                let names = walk.variables.iter().map(|it| &it.0).filter(|it| scope.declares(it));
                let hidden: Vec<_> = names.map(|name| (name.clone(), Ty::Unknown.into())).collect();
                walk.variables.extend(hidden);
                walk.context.scope = scope;
            }
            block.stmts.iter().fold(Ty::Unknown.into(), |_, statement| {
                match statement {
                    Stmt::Expr(expr, None) => return walk.expr(expr),
                    Stmt::Expr(expr, Some(_)) => drop(walk.expr(expr)),
                    Stmt::Local(local) => walk.local(local),
                    Stmt::Item(_) | Stmt::Macro(_) => {}
                }
                Ty::Open.into()
            })
        })
    }

    fn local(&mut self, local: &Local) {
        let first = self.variables.len();
        let Some(is_compiled) = self.is_compiled(local) else { return self.forget(&local.pat) };
        let Some(init) = local.init.as_ref().filter(|_| is_compiled) else {
            return if is_compiled {
                self.bind(&local.pat, Ty::Open.into())
            };
        };
        let value = self.expr(&init.expr);
        if let Some((_, otherwise)) = &init.diverge {
            self.branch(|walk| walk.expr(otherwise));
        }
        self.bind(&local.pat, value);
        // What a call gives, and is kept but not used, may be kept for its `Drop`.
        if let ([(name, value)], Expr::Call(_) | Expr::MethodCall(_) | Expr::Try(_)) =
            (&self.variables[first..], &*init.expr)
        {
            let words = || self.text.split(|it: char| !it.is_alphanumeric() && it != '_');
            let uses = words().filter(|word| word == name).count();
            let is_unused = name.starts_with('_')
                || uses <= 1 + self.text.matches(&format!("drop({name})")).count();
            self.is_guarded |= is_unused && value.ty != Ty::TENSOR;
        }
    }
}

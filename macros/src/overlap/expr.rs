//! The type of each kind of expression, and which of its parts run.

use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{BinOp, Block, Expr, Macro, Token, UnOp};

use super::body::{Value, Walk};
use super::patterns::member;
use super::standard::{element, item};
use crate::program::{Ty, is_in};
use crate::tokens::mentions;

/// How deep to go into an expression, which keeps the walk within the stack.
const DEEPEST: usize = 200;

impl Walk {
    pub fn expr(&mut self, expr: &Expr) -> Value {
        if self.depth == DEEPEST || self.is_compiled(expr) != Some(true) {
            return Ty::Unknown.into();
        }
        self.depth += 1;
        let value = match expr {
            Expr::MethodCall(call) => self.method_call(call),
            Expr::Call(call) => {
                let arguments = call.args.iter().map(|argument| self.expr(argument)).collect();
                self.invoke(&call.func, arguments)
            }
            Expr::Path(path) if path.qself.is_none() => {
                let variable = self.variable(expr).cloned();
                variable.unwrap_or_else(|| self.constant(&path.path, false).into())
            }
            Expr::Reference(syn::ExprReference { expr, .. })
            | Expr::Paren(syn::ExprParen { expr, .. })
            | Expr::Group(syn::ExprGroup { expr, .. }) => self.expr(expr),
            Expr::Block(syn::ExprBlock { block, label: None, .. })
            | Expr::Unsafe(syn::ExprUnsafe { block, .. }) => self.block(block),
            Expr::Closure(closure) => {
                Value { ty: Ty::CLOSURE, ..self.defer(|walk| walk.closure(closure, Vec::new()).ty) }
            }
            // What a `let` in a condition binds lasts to the end of the branch.
            Expr::Let(_) | Expr::Binary(_) => self.ty(expr).into(),
            _ => self.scoped(|walk| walk.ty(expr).into()),
        };
        self.depth -= 1;
        value
    }

    fn ty(&mut self, expr: &Expr) -> Ty {
        match expr {
            Expr::Field(field) => self.expr(&field.base).ty.field(None, &member(&field.member)),
            Expr::Index(it) => element(&self.expr(&it.expr).ty, &self.expr(&it.index).ty),
            Expr::Try(attempt) => self.expr(&attempt.expr).ty.argument(0),
            Expr::Unary(unary) => match (unary.op, self.expr(&unary.expr).ty) {
                (UnOp::Deref(_), ty) if !self.context.scope.has_own_deref(&ty) => {
                    ty.without_pointers().clone()
                }
                (_, ty) => tensor_among([ty]),
            },
            Expr::Binary(it) if matches!(it.op, BinOp::And(_) | BinOp::Or(_)) => {
                self.expr(&it.left);
                self.branch(|walk| walk.expr(&it.right))
            }
            Expr::Binary(it) => tensor_among([self.expr(&it.left).ty, self.expr(&it.right).ty]),
            Expr::Let(binding) => {
                let value = self.expr(&binding.expr);
                self.bind(&binding.pat, value);
                Ty::Unknown
            }
            Expr::Assign(assignment) => {
                let value = self.expr(&assignment.right);
                self.learn(&assignment.left, &value.ty);
                if let Some(variable) = self.variable(&assignment.left) {
                    variable.deferred = value.deferred;
                }
                Ty::Open
            }
            // Only one branch of `if cfg!(..)` can ever run.
            Expr::If(choice) if self.has_cfg && mentions(&choice.cond, &["cfg"]) => Ty::Unknown,
            Expr::If(choice) => {
                let first = self.scoped(|walk| {
                    walk.expr(&choice.cond);
                    walk.branch(|walk| walk.block(&choice.then_branch)).into()
                });
                let other = choice.else_branch.iter().map(|it| self.branch(|w| w.expr(&it.1)));
                other.fold(first.ty, common)
            }
            Expr::Match(choice) => {
                let (value, mut ty) = (self.expr(&choice.expr), Ty::Open);
                for arm in &choice.arms {
                    let walk_arm = |walk: &mut Self| {
                        walk.bind(&arm.pat, value.clone());
                        walk.expr(&arm.body)
                    };
                    if self.is_compiled(arm) == Some(true) {
                        ty = common(ty, self.branch(|walk| walk.scoped(walk_arm)));
                    }
                }
                ty
            }
            Expr::ForLoop(each) => {
                let Value { ty, deferred } = self.expr(&each.expr);
                self.run(deferred);
                self.bind(&each.pat, item(&ty).into());
                self.rounds(&each.body).ty
            }
            Expr::While(each) => {
                self.expr(&each.cond);
                self.branch(|walk| walk.rounds(&each.body))
            }
            Expr::Tuple(it) => {
                Ty::Known("tuple", it.elems.iter().map(|e| self.expr(e).ty).collect())
            }
            Expr::Array(array) => self.list("array", &array.elems),
            Expr::Macro(call) if macro_name(&call.mac) == "vec" => {
                let elements = call.mac.parse_body_with(Punctuated::parse_terminated);
                self.list("Vec", &elements.unwrap_or_default())
            }
            Expr::Macro(call) if is_in("panic todo unreachable", &macro_name(&call.mac)) => {
                Ty::Open
            }
            Expr::Struct(literal) => {
                for field in &literal.fields {
                    (self.is_compiled(field) == Some(true)).then(|| self.expr(&field.expr));
                }
                self.constant(&literal.path, true)
            }
            Expr::Async(_) | Expr::Const(_) => Ty::Unknown,
            _ => {
                visit::visit_expr(self, expr);
                let leaves = matches!(expr, Expr::Return(_) | Expr::Break(_) | Expr::Continue(_));
                self.may_have_left |= leaves;
                match expr {
                    Expr::Range(_) => Ty::of("range", Ty::Unknown),
                    _ if leaves => Ty::Open,
                    _ => Ty::Unknown,
                }
            }
        }
    }

    fn list(&mut self, container: &'static str, elements: &Punctuated<Expr, Token![,]>) -> Ty {
        Ty::of(container, elements.iter().map(|it| self.expr(it).ty).fold(Ty::Open, common))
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
}

pub fn macro_name(call: &Macro) -> String {
    call.path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default()
}

/// The type of two branches. If they seem to differ, one is coerced to something else.
fn common(first: Ty, second: Ty) -> Ty {
    let filled = first.filled_from(&second);
    if filled == second.filled_from(&first) { filled } else { Ty::Unknown }
}

/// An operator on a tensor gives a tensor.
fn tensor_among(operands: impl IntoIterator<Item = Ty>) -> Ty {
    operands.into_iter().find(|ty| *ty == Ty::TENSOR).unwrap_or(Ty::Unknown)
}

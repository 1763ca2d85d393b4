//! What a call calls, and what it gives.

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, ExprCall, ExprMethodCall, ExprPath, Path};

use super::body::{Value, Walk};
use super::standard::{self, Adaptor, item};
use crate::program::{Context, Named, Namespace, Ty, Via, is_in};

/// Functions that change what the calls after them mean.
const GUARDS: &str = "enter grad_set_enabled install no_grad_guard set_grad_enabled";

impl Walk {
    pub fn method_call(&mut self, call: &ExprMethodCall) -> Value {
        let name = call.method.unraw().to_string();
        let receiver = self.expr(&call.receiver);
        if let Some(adaptor) = Adaptor::of(&receiver.ty, &name) {
            return self.adaptor(&adaptor, receiver, call);
        }
        let arguments: Vec<_> = call.args.iter().map(|argument| self.expr(argument)).collect();
        if let ("push" | "push_back", [pushed]) = (&*name, &arguments[..]) {
            self.learn(&call.receiver, &Ty::of("Vec", pushed.ty.clone()));
        }
        self.method(receiver, &name, arguments, call.method.span())
    }

    fn method(&mut self, receiver: Value, name: &str, arguments: Vec<Value>, span: Span) -> Value {
        self.is_guarded |= is_in(GUARDS, name);
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty.clone()).collect();
        if standard::is_iterator(&receiver.ty)
            || name == "extend" && standard::is_collection(&receiver.ty)
        {
            let mut deferred = receiver.deferred;
            deferred.extend(
                arguments
                    .into_iter()
                    .filter(|it| standard::is_iterator(&it.ty))
                    .flat_map(|it| it.deferred),
            );
            let ty = standard::output(&receiver.ty, name, &types);
            if !standard::is_iterator(&ty) && standard::consumes(name) {
                self.run(std::mem::take(&mut deferred));
            }
            return Value {
                deferred: if standard::is_iterator(&ty) { deferred } else { Vec::new() },
                ty,
            };
        }
        if standard::is_own_method(&receiver.ty, name) {
            return standard::output(&receiver.ty, name, &types).into();
        }
        let ty = self
            .declared(&receiver.ty, name, &Via::Dot, span)
            .or_else(|| self.applied(&receiver.ty, name, &types, span));
        ty.unwrap_or_else(|| standard::output(&receiver.ty, name, &types)).into()
    }

    /// A call of a method that the program declares.
    fn declared(&mut self, ty: &Ty, name: &str, via: &Via, span: Span) -> Option<Ty> {
        let (method, ty) = self.context.scope.find_method(ty, name, via)?;
        self.note(method.function, span);
        Some(method.output(ty))
    }

    /// `xs.apply(module)`, or one of its kin.
    fn applied(&mut self, receiver: &Ty, name: &str, arguments: &[Ty], span: Span) -> Option<Ty> {
        let (owner, method) = match name {
            "apply" | "apply_opt" => ("Module", "forward"),
            "apply_t" | "apply_opt_t" => ("ModuleT", "forward_t"),
            _ => return None,
        };
        let is_tensor = match receiver.without_pointers() {
            Ty::Unknown => !self.context.scope.may_declare_method(name),
            ty => *ty == Ty::TENSOR,
        };
        let module = arguments.first().filter(|_| is_tensor)?;
        let module = if name.contains("opt") { &module.argument(0) } else { module };
        self.declared(
            module,
            method,
            &Via::Trait(Named::Foreign { library: "tch", name: owner.into() }),
            span,
        );
        Some(Ty::TENSOR)
    }

    /// A method of the standard library whose closures are simply part of the body. Any other
    /// closure might run under `no_grad`, in another region, on another thread or never.
    fn adaptor(&mut self, adaptor: &Adaptor, receiver: Value, call: &ExprMethodCall) -> Value {
        let (mut results, mut deferred) = (Vec::new(), receiver.deferred);
        for (index, argument) in call.args.iter().enumerate() {
            let Some(inputs) = adaptor.inputs(index, &results) else {
                results.push(self.expr(argument).ty);
                continue;
            };
            let result = self.defer(|walk| {
                let result = match argument {
                    Expr::Closure(closure) => walk.closure(closure, &inputs),
                    _ => walk.invoke(argument, inputs.into_iter().map(Value::from).collect()),
                };
                walk.run(if call.method == "flat_map" { result.deferred } else { Vec::new() });
                result.ty.into()
            });
            results.push(result.ty);
            deferred.extend(result.deferred);
        }
        if !adaptor.is_lazy() {
            self.run(std::mem::take(&mut deferred));
        }
        Value { ty: adaptor.output(&results), deferred }
    }

    pub fn call(&mut self, call: &ExprCall) -> Value {
        let arguments = call.args.iter().map(|argument| self.expr(argument)).collect();
        self.invoke(&call.func, arguments)
    }

    fn invoke(&mut self, function: &Expr, arguments: Vec<Value>) -> Value {
        match function {
            Expr::Paren(syn::ExprParen { expr, .. }) | Expr::Group(syn::ExprGroup { expr, .. }) => {
                self.invoke(expr, arguments)
            }
            Expr::Path(path) if self.variable(function).is_none() => {
                self.path_call(path, arguments)
            }
            _ => {
                let Value { ty, deferred } = self.expr(function);
                self.run(if matches!(ty, Ty::Known("closure", _)) { deferred } else { Vec::new() });
                Ty::Unknown.into()
            }
        }
    }

    fn path_call(&mut self, function: &ExprPath, mut arguments: Vec<Value>) -> Value {
        let (words, scope, span) =
            (words(&function.path), self.context.scope, function.path.segments.last().span());
        let path: Vec<_> = words.iter().map(String::as_str).collect();
        let (name, owner) = (path[path.len() - 1], &path[..path.len().saturating_sub(2)]);
        self.is_guarded |= is_in(GUARDS, name);
        let types: Vec<_> = arguments.iter().map(|argument| argument.ty.clone()).collect();
        let first = types.first().cloned().unwrap_or(Ty::Unknown);

        let is_parameter = self.context.parameter(path[0]).is_some();
        if function.qself.is_none() && !is_parameter {
            match scope.resolve(&path, Namespace::Value) {
                Named::Item(item) if item.keyword == "fn" => {
                    self.note(item, span);
                    return Context::of(item).value(item).into();
                }
                Named::Item(item) if item.keyword == "struct" => {
                    return Ty::Declared(item, Vec::new()).into();
                }
                Named::Nothing | Named::Foreign { .. } => match name {
                    "Some" => return Ty::of("Option", first).into(),
                    "Ok" => return Ty::of("Result", first).into(),
                    "once" | "repeat" if owner.ends_with(&["iter"]) => {
                        return Ty::of("iterator", first).into();
                    }
                    "zip" if !arguments.is_empty() => {
                        let receiver =
                            Value { ty: Ty::of("iterator", item(&first)), ..arguments.remove(0) };
                        return self.method(receiver, name, arguments, span);
                    }
                    _ => {}
                },
                _ => {}
            }
        }

        let written = match &function.qself {
            Some(qself) => self.written(&qself.ty),
            None => self.context.named(owner, Vec::new()),
        };
        let ty = match (&function.qself, written) {
            (Some(qself), _) if qself.position + 1 < function.path.segments.len() => None,
            (Some(qself), ty) if qself.position > 0 => self.declared(
                &ty.filled_from(&first),
                name,
                &Via::Trait(scope.resolve_trait(owner)),
                span,
            ),
            (_, Ty::Known("Tensor", _)) => self
                .applied(&first, name, types.get(1..).unwrap_or_default(), span)
                .or(Some(Ty::TENSOR)),
            (_, Ty::Known(container, _)) => {
                if name == "from_iter" {
                    arguments.into_iter().for_each(|argument| self.run(argument.deferred));
                }
                Some(standard::constructed(container, name, first))
            }
            (_, ty @ Ty::Declared(..)) => {
                self.declared(&ty, name, &Via::Type, span).or_else(|| {
                    (name == "default" || name.starts_with(char::is_uppercase)).then_some(ty)
                })
            }
            (None, _) if owner == ["Iterator"] && !arguments.is_empty() => {
                let receiver = arguments.remove(0);
                return self.method(receiver, name, arguments, span);
            }
            (None, _) if !is_parameter && !owner.is_empty() => {
                self.through_trait(owner, name, &first, span)
            }
            _ => None,
        };
        ty.unwrap_or(Ty::Unknown).into()
    }

    /// `Trait::method(first, ..)`, where only a receiver tells which impl is meant.
    fn through_trait(&mut self, owner: &[&str], name: &str, first: &Ty, span: Span) -> Option<Ty> {
        let via = Via::Trait(self.context.scope.resolve_trait(owner));
        self.context.scope.find_method(first, name, &via)?.0.function.receiver()?;
        self.declared(first, name, &via, span)
    }

    /// The type of a path that is no variable, and is not called.
    pub fn constant(&self, constant: &ExprPath) -> Ty {
        let words = words(&constant.path);
        let path: Vec<_> = words.iter().map(String::as_str).collect();
        match self.context.scope.resolve(&path, Namespace::Value) {
            _ if constant.qself.is_some() => Ty::Unknown,
            Named::Item(item) if item.keyword == "struct" && item.declaration().is_empty() => {
                Ty::Declared(item, Vec::new())
            }
            Named::Item(item) if is_in("const static", item.keyword) => {
                Context::of(item).value(item)
            }
            Named::Nothing if path == ["None"] => Ty::of("Option", Ty::Open),
            _ => Ty::Unknown,
        }
    }

    /// The type of a struct literal.
    pub fn constructed(&self, path: &Path) -> Ty {
        self.context.named(&words(path).iter().map(String::as_str).collect::<Vec<_>>(), Vec::new())
    }
}

/// The tokens of a path, without its generic arguments.
fn words(path: &Path) -> Vec<String> {
    let segments =
        path.segments.iter().flat_map(|it| ["::".to_owned(), it.ident.unraw().to_string()]);
    segments.skip(usize::from(path.leading_colon.is_none())).collect()
}

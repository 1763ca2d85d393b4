//! What a call calls, and what it gives.

use std::mem;

use proc_macro2::Span;
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, ExprMethodCall, ExprPath, Path};

use super::body::{Value, Walk};
use super::standard::{self, Adaptor, is_iterator, item};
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
        if let ("push", [pushed]) = (&*name, &arguments[..]) {
            self.learn(&call.receiver, &Ty::of("Vec", pushed.ty.clone()));
        }
        self.method(receiver, &name, &arguments, call.method.span())
    }

    fn method(&mut self, receiver: Value, name: &str, arguments: &[Value], span: Span) -> Value {
        self.is_guarded |= is_in(GUARDS, name);
        let Value { ty, mut deferred } = receiver;
        let first = arguments.first().map_or(&Ty::Unknown, |first| &first.ty);
        if is_iterator(&ty) || name == "extend" && standard::is_collection(&ty) {
            let iterators = arguments.iter().filter(|it| is_iterator(&it.ty));
            deferred.extend(iterators.flat_map(|it| &it.deferred));
            let output = standard::output(&ty, name, first);
            if is_iterator(&output) {
                return Value { ty: output, deferred };
            }
            self.run(deferred.into_iter().filter(|_| standard::consumes(name)));
            return output.into();
        }
        let is_declared = !standard::is_pointers_own(&ty, name);
        let output = is_declared.then(|| self.declared(&ty, name, &Via::Dot, span)).flatten();
        let output = output.or_else(|| self.applied(&ty, name, first, span));
        output.unwrap_or_else(|| standard::output(&ty, name, first)).into()
    }

    /// A call of a method that the program declares.
    fn declared(&mut self, ty: &Ty, name: &str, via: &Via, span: Span) -> Option<Ty> {
        let (function, output) = self.context.scope.find_method(ty, name, via)?;
        self.note(function, span);
        Some(output)
    }

    /// `xs.apply(module)`, or one of its kin.
    fn applied(&mut self, receiver: &Ty, name: &str, module: &Ty, span: Span) -> Option<Ty> {
        let (owner, method) = match name {
            "apply" | "apply_opt" => ("Module", "forward"),
            "apply_t" | "apply_opt_t" => ("ModuleT", "forward_t"),
            _ => return None,
        };
        match receiver.without_pointers() {
            Ty::Known("Tensor", _) => {}
            Ty::Unknown if !self.context.scope.may_declare_method(name) => {}
            _ => return None,
        }
        let module = if name.contains("opt") { &module.argument(0) } else { module };
        self.declared(module, method, &Via::Trait(Named::Foreign("tch", owner.into())), span);
        Some(Ty::TENSOR)
    }

    /// A method of the standard library whose closures are simply part of the body. Any other
    /// closure might run under `no_grad`, in another region, on another thread or never.
    fn adaptor(&mut self, adaptor: &Adaptor, receiver: Value, call: &ExprMethodCall) -> Value {
        let (mut results, mut deferred) = (Vec::new(), Vec::new());
        for (index, argument) in call.args.iter().enumerate() {
            let Some(inputs) = adaptor.inputs(index, &results) else {
                results.push(self.expr(argument).ty);
                continue;
            };
            let result = self.defer(|walk| {
                walk.is_in_branch |= !is_iterator(&receiver.ty);
                let result = walk.invoke(argument, inputs.into_iter().map(Value::from).collect());
                walk.run(result.deferred.into_iter().filter(|_| call.method == "flat_map"));
                result.ty
            });
            results.push(result.ty);
            deferred.extend(result.deferred);
        }
        deferred.extend(receiver.deferred);
        if !adaptor.is_lazy() {
            self.run(mem::take(&mut deferred));
        }
        Value { ty: adaptor.output(&results), deferred }
    }

    pub fn invoke(&mut self, function: &Expr, arguments: Vec<Value>) -> Value {
        match function {
            Expr::Paren(inner) => self.invoke(&inner.expr, arguments),
            Expr::Closure(closure) => self.closure(closure, arguments),
            Expr::Path(path) if self.variable(function).is_none() => {
                self.path_call(path, &arguments).unwrap_or(Ty::Unknown.into())
            }
            _ => {
                let Value { ty, deferred } = self.expr(function);
                self.run(deferred.into_iter().filter(|_| ty == Ty::CLOSURE));
                Ty::Unknown.into()
            }
        }
    }

    fn path_call(&mut self, function: &ExprPath, arguments: &[Value]) -> Option<Value> {
        let (words, span) = (words(&function.path), function.path.segments.last().span());
        let path: Vec<_> = words.iter().map(String::as_str).collect();
        let (name, owner) = (*path.last()?, &path[..path.len().saturating_sub(2)]);
        self.is_guarded |= is_in(GUARDS, name);
        let argument = |index| arguments.get(index).map_or(Ty::Unknown, |it: &Value| it.ty.clone());
        let (scope, first) = (self.context.scope, argument(0));
        let via_trait = || Via::Trait(scope.resolve_trait(owner));

        let (named, ty) = match &function.qself {
            None if self.context.parameter(path[0]).is_none() => {
                (scope.resolve(&path, Namespace::Value), self.context.named(owner, Vec::new()))
            }
            None => (Named::Unsure, self.context.named(owner, Vec::new())),
            Some(qself) if qself.position + 1 < function.path.segments.len() => return None,
            Some(qself) if qself.position == 0 => (Named::Unsure, self.written(&qself.ty)),
            Some(qself) => {
                let ty = self.written(&qself.ty).filled_from(&first);
                return self.declared(&ty, name, &via_trait(), span).map(Value::from);
            }
        };
        let output = match (named, ty, name) {
            (Named::Item(item), ..) if item.keyword == "struct" => Ty::Declared(item, Vec::new()),
            (Named::Item(item), ..) if item.keyword == "fn" => {
                self.note(item, span);
                Context::of(item).value(item)
            }
            (Named::Nothing, _, "Some") => Ty::of("Option", first),
            (Named::Nothing, _, "Ok") => Ty::of("Result", first),
            (Named::Foreign("core" | "std", _), _, "once") => Ty::of("iterator", first),
            (Named::Foreign("core" | "std", _), _, "zip") => {
                standard::output(&Ty::of("iterator", item(&first)), name, &argument(1))
            }
            (_, Ty::Known("Tensor", _), _) => {
                self.applied(&first, name, &argument(1), span).unwrap_or(Ty::TENSOR)
            }
            (_, Ty::Known(..), "from_iter") => {
                return Some(self.method(arguments.first()?.clone(), "collect", &[], span));
            }
            (_, Ty::Known(container, _), _) => standard::constructed(container, name, first),
            (_, ty @ Ty::Declared(..), _) => {
                let is_constructor = name == "default" || name.starts_with(char::is_uppercase);
                self.declared(&ty, name, &Via::Type, span).or(is_constructor.then_some(ty))?
            }
            _ if owner == ["Iterator"] => {
                return Some(self.method(arguments.first()?.clone(), name, &arguments[1..], span));
            }
            // In `Trait::method(first)`, only a receiver tells which impl is meant.
            (_, Ty::Unknown, _) => {
                scope.find_method(&first, name, &via_trait())?.0.receiver()?;
                self.declared(&first, name, &via_trait(), span)?
            }
            _ => return None,
        };
        Some(output.into())
    }

    /// The type of a struct literal, or of a path that is no variable and is not called.
    pub fn constant(&self, path: &Path, is_literal: bool) -> Ty {
        let words = words(path);
        let path: Vec<_> = words.iter().map(String::as_str).collect();
        match self.context.scope.resolve(&path, Namespace::Value) {
            _ if is_literal => self.context.named(&path, Vec::new()),
            Named::Item(item) if item.declaration().is_empty() => Ty::Declared(item, Vec::new()),
            Named::Item(item) if item.keyword != "fn" => Context::of(item).value(item),
            Named::Nothing if path == ["None"] => Ty::of("Option", Ty::Open),
            _ => Ty::Unknown,
        }
    }
}

/// The tokens of a path, without its generic arguments.
fn words(path: &Path) -> Vec<String> {
    let segments = path.segments.iter().flat_map(|it| ["::".into(), it.ident.unraw().to_string()]);
    segments.skip(usize::from(path.leading_colon.is_none())).collect()
}

//! Finding the method that a call means.

use std::collections::{HashMap, HashSet};
use std::ptr;

use super::crates::only;
use super::items::{Item, Text};
use super::names::{Named, Namespace};
use super::scope::Scope;
use super::text::words;
use super::types::{Context, Ty};

/// The methods in one crate or block.
#[derive(Default)]
pub struct Methods {
    /// By the struct or enum that they are for, which is null for any other type, and by name.
    all: HashMap<(*const Item, Text), Vec<Method>>,
    names: HashSet<Text>,
    /// The words in macros, which may declare more.
    in_macros: HashSet<Text>,
}

#[derive(Clone)]
pub struct Method {
    /// It is in `block`, or is a default in the trait.
    pub function: &'static Item,
    block: &'static Item,
    /// The type and the trait that `block` is for.
    ty: Ty,
    of_trait: Option<Named>,
}

/// How a call names its method.
#[derive(PartialEq)]
pub enum Via {
    /// `value.method()`
    Dot,
    /// `Type::method()`
    Type,
    /// `Trait::method()`
    Trait(Named),
}

impl Methods {
    fn read(scope: &'static Scope) -> Self {
        let mut methods = Self::default();
        for item in scope.with_modules().into_iter().flat_map(Scope::items) {
            match item.keyword {
                "impl" if item.may_exist() => methods.add(item),
                "macro" => methods.in_macros.extend(words(item.text)),
                _ => {}
            }
        }
        methods
    }

    fn add(&mut self, block: &'static Item) {
        let ty = Context::of(block).parse(&["Self"]);
        let of_trait = match block.trait_and_type().0 {
            [] => None,
            path => {
                let length = path.iter().position(|&it| it == "<").unwrap_or(path.len());
                Some(block.scope.resolve_trait(&path[..length]))
            }
        };
        let mut functions: Vec<_> = block.functions().collect();
        let mut macros = block
            .contents()
            .into_iter()
            .flat_map(Scope::items)
            .filter(|it| it.keyword == "macro")
            .peekable();
        if macros.peek().is_some() {
            self.in_macros.extend(macros.chain([block]).flat_map(|it| words(it.text)));
        } else if let Some(Named::Item(declaration)) = of_trait {
            let own: HashSet<_> =
                functions.iter().filter(|it| it.exists().is_some()).map(|it| it.name).collect();
            functions.extend(declaration.functions().filter(|it| !own.contains(it.name)));
        }
        for function in functions {
            let method = Method { function, block, ty: ty.clone(), of_trait: of_trait.clone() };
            self.all.entry((key(&ty), function.name)).or_default().push(method);
            self.names.insert(function.name);
        }
    }
}

fn key(ty: &Ty) -> *const Item {
    if let Ty::Declared(item, _) = ty { *item } else { ptr::null() }
}

impl Method {
    /// What it gives when it is called on `ty`.
    pub fn output(&self, ty: &Ty) -> Ty {
        let mut context = Context::of(self.function);
        self.ty.covers(ty, &mut context.parameters);
        context.parameters.push(("Self", ty.clone()));
        context.value(self.function)
    }
}

impl Scope {
    fn methods(&'static self) -> &'static Methods {
        self.methods.get_or_init(|| Methods::read(self))
    }

    /// tch's traits are also known where a glob brings them.
    pub fn resolve_trait(&'static self, path: &[&str]) -> Named {
        match (self.resolve(path, Namespace::Type), path) {
            (Named::Nothing, [name @ ("Module" | "ModuleT")])
            | (Named::Unsure, ["nn", "::", name @ ("Module" | "ModuleT")]) => {
                Named::Foreign { library: "tch", name: name.to_string() }
            }
            (named, _) => named,
        }
    }

    /// Whether this crate may give some type a method of this name.
    pub fn may_declare_method(&'static self, name: &str) -> bool {
        let mut places = self.outwards().filter(|it| it.holds_methods()).map(Self::methods);
        places.any(|it| it.names.contains(name) || it.in_macros.contains(name))
    }

    /// Whether `ty` may have a `Deref` of its own.
    pub fn may_deref(&'static self, ty: &Ty) -> bool {
        self.find_method(ty.without_pointers(), "deref", &Via::Type).is_some()
    }

    fn holds_methods(&self) -> bool {
        self.parent.is_none() || !self.is_module() && self.owner.is_none()
    }

    /// The method that code here calls on `ty`, and the type behind pointers that has it.
    pub fn find_method<'a>(
        &'static self,
        ty: &'a Ty,
        name: &str,
        via: &Via,
    ) -> Option<(Method, &'a Ty)> {
        let declaration = match ty.without_pointers() {
            Ty::Declared(item, _) => *item,
            _ => return None,
        };
        let mut places: Vec<_> = self.outwards().filter(|it| it.holds_methods()).collect();
        places.extend(
            declaration.scope.outwards().filter(|it| it.holds_methods() && !self.is_inside(it)),
        );

        let mut found: Vec<&Method> = Vec::new();
        for place in &places {
            // An impl that a macro is given hides the text that it came from.
            if place.parent.is_none() || found.is_empty() {
                let mut keys = vec![key(ty), ptr::null()];
                keys.dedup();
                let all: &HashMap<(_, &str), _> = &place.methods().all;
                found.extend(keys.into_iter().filter_map(|key| all.get(&(key, name))).flatten());
            }
        }
        found.retain(|method| {
            let is_named = match via {
                Via::Dot => method.function.receiver().is_some(),
                Via::Type => true,
                Via::Trait(named) => method.of_trait.as_ref().is_some_and(|it| it == named),
            };
            let is_visible = method.of_trait.is_some() || method.function.is_visible_from(self);
            is_named && is_visible && method.ty.covers(ty, &mut Vec::new())
        });

        let inherent = only(found.iter().filter(|it| it.of_trait.is_none()));
        let method = match (&found[..], inherent) {
            ([], _) if *via != Via::Type && ty.pointee().is_some() => {
                return self.find_method(ty.pointee()?, name, via);
            }
            // Every `Module` is a `ModuleT`, which calls its `forward`.
            ([], _) if name == "forward_t" && !matches!(via, Via::Trait(Named::Item(_))) => {
                let module = Named::Foreign { library: "tch", name: "Module".into() };
                return self.find_method(ty, "forward", &Via::Trait(module));
            }
            ([method], _) => method,
            // An inherent method comes first, unless another takes `self` in a way that fits sooner.
            (_, Some(method))
                if method.function.exists().and(method.block.exists()).is_some()
                    && (*via == Via::Type
                        || found
                            .iter()
                            .all(|it| it.function.receiver() == method.function.receiver())) =>
            {
                method
            }
            _ => return None,
        };
        let may_be_hidden = || {
            let in_macros = |word| places.iter().any(|it| it.methods().in_macros.contains(word));
            method.of_trait.is_some()
                && !matches!(via, Via::Trait(_))
                && in_macros(name)
                && in_macros(declaration.name)
        };
        // A blanket impl has bounds, and one on a reference is not told from one on its target.
        let is_sure = key(&method.ty) == key(ty)
            && matches!(method.ty.without_pointers(), Ty::Declared(..))
            && method.block.trait_and_type().1.first() != Some(&"&");
        (is_sure && !may_be_hidden()).then(|| ((*method).clone(), ty))
    }
}

//! Finding the method that a call means.

use std::collections::{HashMap, HashSet};
use std::ptr;

use super::crates::only;
use super::items::{Item, Text};
use super::names::{Named, Namespace};
use super::scope::Scope;
use super::text::{split, words};
use super::types::{Context, Ty};

/// The methods in one crate or block.
#[derive(Default)]
pub struct Methods {
    /// By name, and by the struct or enum that they are for, which is null for any other type.
    all: HashMap<Text, HashMap<*const Item, Vec<Method>>>,
    /// The words in macros, and in impls of types that are out of sight. These may declare more.
    in_doubt: HashSet<Text>,
}

struct Method {
    /// It is in `block`, or is a default in the trait.
    function: &'static Item,
    block: &'static Item,
    /// The type and the trait that `block` is for.
    ty: Ty,
    of_trait: Option<Named>,
}

/// How a call names its method: `value.method()`, `Type::method()` or `Trait::method()`.
#[derive(PartialEq)]
pub enum Via {
    Dot,
    Type,
    Trait(Named),
}

impl Methods {
    fn read(scope: &'static Scope) -> Self {
        let mut methods = Self::default();
        for item in scope.with_modules().into_iter().flat_map(Scope::items) {
            match item.keyword {
                "impl" if item.may_exist() => methods.add(item),
                "macro" => methods.in_doubt.extend(words(item.text)),
                _ => {}
            }
        }
        methods
    }

    fn add(&mut self, block: &'static Item) {
        let ty = Context::of(block).parse(&["Self"]);
        let path = block.trait_and_type().0.split(|&it| it == "<").next().unwrap_or_default();
        let of_trait = (!path.is_empty()).then(|| block.scope.resolve_trait(path));
        let mut functions: Vec<_> = block.members("fn").collect();
        if block.members("macro").next().is_some() || key(&ty) == block {
            self.in_doubt.extend(words(block.text));
        } else if let Some(Named::Item(declaration)) = of_trait {
            let is_overridden = |name| block.members("fn").any(|own| own.name == name);
            functions.extend(declaration.members("fn").filter(|it| !is_overridden(it.name)));
        }
        for function in functions {
            let method = Method { function, block, ty: ty.clone(), of_trait: of_trait.clone() };
            self.all.entry(function.name).or_default().entry(key(&ty)).or_default().push(method);
        }
    }
}

fn key(ty: &Ty) -> *const Item {
    if let Ty::Declared(item, _) = ty { *item } else { ptr::null() }
}

impl Method {
    fn is_named(&self, via: &Via, viewer: &'static Scope) -> bool {
        let is_visible = self.of_trait.is_some() || self.function.is_visible_from(viewer);
        match via {
            Via::Dot => is_visible && self.function.receiver().is_some(),
            Via::Type => is_visible,
            Via::Trait(Named::Nothing | Named::Unsure) => false,
            Via::Trait(named) => self.of_trait.as_ref() == Some(named),
        }
    }

    /// An inherent method comes before a trait's, if it is there whatever the type's arguments and
    /// the `cfg`, and the other is for the same type and takes `self` in the same way.
    fn hides(&self, other: &Self) -> bool {
        self.function.exists().and(self.block.exists()).is_some()
            && split(&self.block.head, ">").0 == self.block.head
            && key(&other.ty) == key(&self.ty)
            && !other.block.is_for_reference()
            && self.function.receiver() == other.function.receiver()
    }
}

impl Scope {
    /// The scopes around this one that keep an index of their methods: blocks, and the crate.
    fn places(&'static self) -> impl Iterator<Item = &'static Self> {
        self.outwards().filter(|it| it.parent.is_none() || !it.is_module() && it.owner.is_none())
    }

    fn methods(&'static self) -> &'static Methods {
        self.known.methods.get_or_init(|| Methods::read(self))
    }

    /// tch's traits are also known where a glob brings them.
    pub fn resolve_trait(&'static self, path: &[&str]) -> Named {
        match (self.resolve(path, Namespace::Type), path) {
            (Named::Nothing, [name]) | (Named::Unsure, ["nn", "::", name]) => {
                Named::Foreign("tch", name.to_string())
            }
            (named, _) => named,
        }
    }

    /// Whether this crate may give some type a method of this name.
    pub fn may_declare_method(&'static self, name: &str) -> bool {
        let mut places = self.places().map(Self::methods);
        places.any(|it| it.all.contains_key(name) || it.in_doubt.contains(name))
    }

    pub fn has_own_deref(&'static self, ty: &Ty) -> bool {
        self.find_method(ty.without_pointers(), "deref", &Via::Type).is_some()
    }

    /// The function that code here calls as a method of `ty`, and what it gives.
    pub fn find_method(
        &'static self,
        ty: &Ty,
        name: &str,
        via: &Via,
    ) -> Option<(&'static Item, Ty)> {
        let Ty::Declared(declaration, _) = ty.without_pointers() else { return None };
        let of_type = declaration.scope.places().filter(|it| !self.is_inside(it));
        let places: Vec<_> = self.places().chain(of_type).collect();
        let mut found: Vec<&Method> = Vec::new();
        for place in &places {
            // The impl that `#[check_overlap]` is given hides the text that it came from.
            let is_hidden = place.parent.is_some() && !found.is_empty();
            let Some(all) = place.methods().all.get(name).filter(|_| !is_hidden) else { continue };
            let own = all.get(&key(ty)).filter(|_| !key(ty).is_null());
            found.extend(own.into_iter().chain(all.get(&ptr::null())).flatten());
        }
        found.retain(|it| it.is_named(via, self) && it.ty.covers(ty, &mut Vec::new()));

        let method = match found[..] {
            [] if *via != Via::Type && ty.pointee().is_some() => {
                return self.find_method(ty.pointee()?, name, via);
            }
            // Every `Module` is a `ModuleT`, which calls its `forward`.
            [] if name == "forward_t" && !matches!(via, Via::Trait(Named::Item(_))) => {
                let module = Via::Trait(Named::Foreign("tch", "Module".into()));
                return self.find_method(ty, "forward", &module);
            }
            [method] => method,
            _ => only(found.iter().filter(|it| it.of_trait.is_none()))
                .filter(|inherent| found.iter().all(|other| inherent.hides(other)))?,
        };
        // A method out of sight may come first, and so may a target's, if the trait is not in
        // scope.
        let in_doubt = |word| places.iter().any(|it| it.methods().in_doubt.contains(word));
        let is_hidden = method.of_trait.is_some()
            && !matches!(via, Via::Trait(_))
            && (declaration.keyword == "impl"
                || in_doubt(name) && in_doubt(declaration.name)
                || *via == Via::Dot && self.has_own_deref(ty));
        // A blanket impl has bounds, and one on a reference is not told from one on its target.
        let is_blanket = key(method.ty.without_pointers()) != *declaration;
        if is_hidden || is_blanket || method.block.is_for_reference() {
            return None;
        }
        let mut context = Context::of(method.function);
        method.ty.covers(ty, &mut context.parameters);
        context.parameters.push(("Self", ty.clone()));
        Some((method.function, context.value(method.function)))
    }
}

//! Resolving a path, through modules, imports and other crates.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::items::{Item, Text};
use super::scope::Scope;
use super::text::{inside, is_group, list, tokens};

/// Crates that are known by their names, and are not read.
const KNOWN: [&str; 5] = ["std", "core", "alloc", "tch", "remat_macros"];

#[derive(Clone, Copy, PartialEq)]
pub enum Namespace {
    Type,
    Value,
    Macro,
}

/// What a path names.
#[derive(Clone, PartialEq)]
pub enum Named {
    Item(&'static Item),
    Module(&'static Scope),
    /// Something in one of the [`KNOWN`] crates.
    Foreign {
        library: &'static str,
        name: String,
    },
    /// Nothing in sight: it may be in a prelude, or come from a macro or from a known crate's glob.
    Nothing,
    Unsure,
}

/// What one scope declares and imports.
#[derive(Default)]
pub struct Names {
    entries: HashMap<Text, Vec<Entry>>,
    globs: Vec<Entry>,
    /// A macro is called here, and what it declares would hide a glob's names.
    has_macro: bool,
}

struct Entry {
    item: &'static Item,
    /// What it imports, or nothing if `item` is the declaration.
    path: Vec<Text>,
    /// The answer for each namespace, once it has been asked for.
    answers: [RefCell<Option<Named>>; 3],
    /// An import does not see itself, which also ends any cycle.
    is_resolving: Cell<bool>,
}

impl Names {
    fn read(scope: &'static Scope) -> Self {
        let mut names = Self::default();
        for item in scope.items().iter().filter(|item| item.may_exist()) {
            match (item.keyword, &item.head[..]) {
                ("use", ["crate", name, rest @ ..]) if *name != "::" => {
                    let path = if *name == "self" { vec!["crate"] } else { vec!["::", name] };
                    names.add(rest.last().unwrap_or(name), item, path);
                }
                ("use", tree) => names.import(item, Vec::new(), tree),
                ("macro", _) => names.has_macro |= item.name.is_empty(),
                _ => names.add(item.name, item, Vec::new()),
            }
        }
        names
    }

    fn import(&mut self, item: &'static Item, mut path: Vec<Text>, tree: &[Text]) {
        let (tree, alias) = match tree {
            [tree @ .., "as", alias] => (tree, Some(*alias)),
            _ => (tree, None),
        };
        path.extend(tree);
        match path.pop() {
            Some(group) if is_group(group) => {
                for branch in list(&tokens(inside(group))) {
                    self.import(item, path.clone(), branch);
                }
            }
            Some("*") => self.add("*", item, path),
            // A trailing `::` stands for the type namespace alone.
            Some("self") if path.len() > 1 => {
                self.add(alias.unwrap_or(path[path.len() - 2]), item, path)
            }
            Some(name) => self.add(alias.unwrap_or(name), item, [path, vec![name]].concat()),
            None => {}
        }
    }

    fn add(&mut self, name: Text, item: &'static Item, path: Vec<Text>) {
        let entry = Entry { item, path, answers: Default::default(), is_resolving: false.into() };
        if name == "*" { &mut self.globs } else { self.entries.entry(name).or_default() }
            .push(entry);
    }
}

impl Entry {
    fn resolve(&self, namespace: Namespace) -> Named {
        let item = self.item;
        if self.path.is_empty() {
            return match (namespace, item.keyword) {
                (Namespace::Type, "mod") => item.contents().map_or(Named::Unsure, Named::Module),
                (Namespace::Type, "enum" | "struct" | "trait" | "type" | "union")
                | (Namespace::Value, "const" | "fn" | "static") => Named::Item(item),
                (Namespace::Value, "struct") if item.body.is_empty() => Named::Item(item),
                _ => Named::Nothing,
            };
        }
        let answer = &self.answers[namespace as usize];
        if let Some(known) = &*answer.borrow() {
            return known.clone();
        }
        let is_type_only = self.path.last() == Some(&"::");
        if is_type_only && namespace != Namespace::Type || self.is_resolving.replace(true) {
            return Named::Nothing;
        }
        let named = item.scope.resolve(&self.path, namespace);
        self.is_resolving.set(false);
        answer.borrow_mut().insert(named).clone()
    }
}

impl Scope {
    /// `path` is the tokens of a path with no generic arguments.
    pub fn resolve(&'static self, path: &[&str], namespace: Namespace) -> Named {
        let segments: Vec<_> = path.iter().copied().filter(|&token| token != "::").collect();
        let mut named = Named::Unsure;
        for (index, &name) in segments.iter().enumerate() {
            let namespace = if index + 1 == segments.len() { namespace } else { Namespace::Type };
            let above = |it: &'static Self| {
                it.parent.map_or(Named::Unsure, |it| Named::Module(it.module()))
            };
            named = match (named, name) {
                (_, "crate") => Named::Module(self.crate_root()),
                (_, "self") if index == 0 => Named::Module(self.module()),
                (_, "super") if index == 0 => above(self.module()),
                (Named::Module(module), "super") => above(module),
                _ if index == 0 && path[0] == "::" => self.other_crate(name, namespace),
                _ if index == 0 => self.lexical(name, namespace),
                // As remat does, a crate may offer the tch that it was built with.
                (Named::Module(_), "tch") => self.other_crate(name, namespace),
                (Named::Module(module), _) => module.member(name, namespace, &mut Vec::new()),
                (Named::Foreign { library, .. }, _) => {
                    Named::Foreign { library, name: name.into() }
                }
                _ => return Named::Unsure,
            };
        }
        named
    }

    fn lexical(&'static self, name: &str, namespace: Namespace) -> Named {
        for scope in self.outwards().filter(|scope| scope.owner.is_none()) {
            match scope.member(name, namespace, &mut Vec::new()) {
                Named::Nothing if scope.is_module() => break,
                Named::Nothing if scope.names().globs.iter().any(Entry::is_opaque) => {
                    return Named::Unsure;
                }
                Named::Nothing => {}
                named => return named,
            }
        }
        self.other_crate(name, namespace)
    }

    fn other_crate(&'static self, name: &str, namespace: Namespace) -> Named {
        if namespace != Namespace::Type {
            return Named::Nothing;
        }
        // At the root, `extern crate` names a crate for every module.
        let renamed = self.crate_root().names().entries.get(name).into_iter().flatten();
        for entry in renamed.filter(|entry| {
            entry.item.head.contains(&"as") && entry.item.text.contains("extern crate")
        }) {
            return entry.resolve(namespace);
        }
        let own_name = if self.is_in_this_crate { self.compilation.own_name(name) } else { name };
        match KNOWN.into_iter().find(|&known| known == own_name) {
            Some(library) => Named::Foreign { library, name: String::new() },
            None => self.compilation.dependency(name, self).map_or(Named::Nothing, Named::Module),
        }
    }

    pub fn declares(&'static self, name: &str) -> bool {
        self.names().entries.contains_key(name)
    }

    fn names(&'static self) -> &'static Names {
        self.names.get_or_init(|| Names::read(self))
    }

    /// `importers` are the scopes whose globs led here, each of which has to see the name.
    fn member(
        &'static self,
        name: &str,
        namespace: Namespace,
        importers: &mut Vec<&'static Self>,
    ) -> Named {
        let names = self.names();
        let is_visible = |entry: &Entry, importers: &[&'static Self]| {
            importers.iter().all(|it| entry.item.is_visible_from(it))
        };
        let entries = names.entries.get(name).into_iter().flatten();
        let mut found: Vec<_> = entries.map(|entry| (entry, entry.resolve(namespace))).collect();
        found.retain(|(_, named)| *named != Named::Nothing);
        // What is declared for certain shows that an import out of sight is in another namespace.
        if let Some(at) =
            found.iter().position(|it| it.0.path.is_empty() && it.0.item.exists().is_some())
        {
            found = vec![found.swap_remove(at)];
        }
        match &found[..] {
            [] => {}
            [(entry, _)] if !is_visible(entry, importers) => return Named::Nothing,
            // If a `cfg` may remove it, the name is sure to mean it only where nothing could stand in.
            [(entry, named)]
                if entry.item.exists().is_some()
                    || self.is_module()
                        && names.globs.is_empty()
                        && importers.is_empty()
                        && !names.has_macro =>
            {
                return named.clone();
            }
            _ => return Named::Unsure,
        }
        // An import that leads out of sight still hides the globs.
        let is_imported = names.entries.get(name).into_iter().flatten().any(Entry::is_lost);
        let mut answer = if is_imported { Named::Unsure } else { Named::Nothing };
        for glob in &names.globs {
            let Named::Module(module) = glob.resolve(Namespace::Type) else { continue };
            if module == self || importers.contains(&module) || !is_visible(glob, importers) {
                continue;
            }
            importers.push(self);
            let named = module.member(name, namespace, importers);
            importers.pop();
            answer = match named {
                Named::Nothing => continue,
                _ if glob.item.exists().is_none() => Named::Unsure,
                // A macro that declares a function is common, and one that hides a type is not.
                _ if names.has_macro && namespace == Namespace::Value => Named::Unsure,
                _ if answer == Named::Nothing || answer == named => named,
                _ => Named::Unsure,
            };
        }
        answer
    }
}

impl Entry {
    /// A glob whose names cannot be listed.
    fn is_opaque(&self) -> bool {
        !self.is_resolving.get() && !matches!(self.resolve(Namespace::Type), Named::Module(_))
    }

    /// An import of something that a macro declares, or that a known crate's glob brings.
    fn is_lost(&self) -> bool {
        let namespaces = [Namespace::Type, Namespace::Value, Namespace::Macro];
        !self.path.is_empty()
            && !self.is_resolving.get()
            && namespaces.into_iter().all(|it| self.resolve(it) == Named::Nothing)
    }
}

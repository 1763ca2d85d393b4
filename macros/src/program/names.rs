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
    /// One of the [`KNOWN`] crates, and the last name on a path into it.
    Foreign(&'static str, String),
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
                (Namespace::Macro, "fn") if item.attributes.contains(&"proc_macro_attribute") => {
                    Named::Unsure
                }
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

    /// A glob whose names cannot be listed.
    fn is_opaque(&self) -> bool {
        !self.is_resolving.get() && !matches!(self.resolve(Namespace::Type), Named::Module(_))
    }

    /// An import of something that is out of sight.
    fn is_lost(&self) -> bool {
        let namespaces = [Namespace::Type, Namespace::Value, Namespace::Macro];
        !self.is_resolving.get() && namespaces.iter().all(|&it| self.resolve(it) == Named::Nothing)
    }
}

impl Scope {
    /// `path` is the tokens of a path with no generic arguments.
    pub fn resolve(&'static self, path: &[&str], namespace: Namespace) -> Named {
        let segments: Vec<_> = path.iter().copied().filter(|&token| token != "::").collect();
        let mut named = Named::Unsure;
        for (index, &name) in segments.iter().enumerate() {
            let namespace = if index + 1 == segments.len() { namespace } else { Namespace::Type };
            named = match (named, name) {
                (_, "crate") => Named::Module(self.crate_root()),
                (Named::Module(module), "super") => module.above(),
                (_, "super") => self.module().above(),
                (_, "self") => Named::Module(self.module()),
                _ if index == 0 && path[0] == "::" => self.other_crate(name, namespace),
                _ if index == 0 => self.lexical(name, namespace),
                // As remat does, a crate may offer the tch that it was built with.
                (Named::Module(_) | Named::Foreign(..), "tch") => self.other_crate(name, namespace),
                (Named::Module(module), _) => module.member(&mut Query::new(name, namespace)),
                (Named::Foreign(library, _), _) => Named::Foreign(library, name.into()),
                _ => return Named::Unsure,
            };
        }
        named
    }

    fn above(&self) -> Named {
        self.parent.map_or(Named::Unsure, |parent| Named::Module(parent.module()))
    }

    fn lexical(&'static self, name: &str, namespace: Namespace) -> Named {
        for scope in self.outwards().filter(|scope| scope.owner.is_none()) {
            let Names { globs, has_macro, .. } = scope.names();
            match scope.member(&mut Query::new(name, namespace)) {
                Named::Nothing if scope.is_module() => break,
                Named::Nothing if !has_macro && !globs.iter().any(Entry::is_opaque) => {}
                Named::Nothing => return Named::Unsure,
                named => return named,
            }
        }
        self.other_crate(name, namespace)
    }

    fn other_crate(&'static self, name: &str, namespace: Namespace) -> Named {
        // At the root, `extern crate` names a crate for every module.
        let mut at_root = self.crate_root().names().entries.get(name).into_iter().flatten();
        let is_extern = |it: &&Entry| matches!(it.item.head[..], ["crate", _, "as", _]);
        if let Some(entry) = at_root.find(is_extern).filter(|it| !it.is_resolving.get()) {
            return entry.resolve(namespace);
        }
        let own_name = if self.is_own { self.compilation.own_name(name) } else { name };
        match KNOWN.into_iter().find(|&known| known == own_name) {
            _ if namespace != Namespace::Type => Named::Nothing,
            Some(library) => Named::Foreign(library, String::new()),
            None => match self.compilation.dependency(name, self) {
                Some(root) => Named::Module(root),
                None if name == "remat" => Named::Foreign("remat_macros", String::new()),
                None => Named::Nothing,
            },
        }
    }

    pub fn declares(&'static self, name: &str) -> bool {
        self.names().entries.contains_key(name)
    }

    fn names(&'static self) -> &'static Names {
        self.known.names.get_or_init(|| Names::read(self))
    }

    fn member(&'static self, query: &mut Query) -> Named {
        let Names { entries, globs, has_macro } = self.names();
        let entries = entries.get(query.name).map_or(&[][..], Vec::as_slice);
        let mut found: Vec<_> =
            entries.iter().map(|it| (it, it.resolve(query.namespace))).collect();
        found.retain(|(_, named)| *named != Named::Nothing);
        // If a `cfg` may remove it, the name is sure to mean it only where nothing could stand in.
        let is_alone = self.is_module() && globs.is_empty() && query.path.is_empty() && !has_macro;
        match &found[..] {
            [] => {}
            [(entry, _)] if !query.sees(entry) => return Named::Nothing,
            [(entry, named)] if is_alone || entry.item.exists().is_some() => return named.clone(),
            _ => return Named::Unsure,
        }
        // A glob's names are hidden by what a macro declares, and by an import of such a thing.
        let may_be_hidden = *has_macro && query.namespace != Namespace::Macro;
        let mut answer =
            if entries.iter().any(Entry::is_lost) { Named::Unsure } else { Named::Nothing };
        query.seen.push(self);
        for glob in globs {
            let Named::Module(module) = glob.resolve(Namespace::Type) else { continue };
            if query.seen.contains(&module) || !query.sees(glob) {
                continue;
            }
            query.path.push(self);
            let named = module.member(query);
            query.path.pop();
            answer = match named {
                Named::Nothing => continue,
                _ if may_be_hidden || glob.item.exists().is_none() => Named::Unsure,
                _ if answer == Named::Nothing || answer == named => named,
                _ => Named::Unsure,
            };
        }
        answer
    }
}

/// The search for one name in a scope, and in those that its globs lead to.
struct Query<'a> {
    name: &'a str,
    namespace: Namespace,
    /// The scopes whose globs led here, each of which has to see the name.
    path: Vec<&'static Scope>,
    seen: Vec<&'static Scope>,
}

impl<'a> Query<'a> {
    fn new(name: &'a str, namespace: Namespace) -> Self {
        Self { name, namespace, path: Vec::new(), seen: Vec::new() }
    }

    fn sees(&self, entry: &Entry) -> bool {
        self.path.iter().all(|scope| entry.item.is_visible_from(scope))
    }
}

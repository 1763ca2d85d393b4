//! The tree of modules, blocks and impls.

use std::cell::OnceCell;
use std::path::PathBuf;
use std::{iter, ptr};

use proc_macro2::TokenStream;

use super::crates::Compilation;
use super::items::{self, Item, Text};
use super::keep;
use super::methods::Methods;
use super::names::Names;
use super::text::{Source, inside, is_group, tokens};
use crate::tokens::print;

/// Something that holds items.
pub struct Scope {
    pub compilation: &'static Compilation,
    /// It is in the crate that is being compiled.
    pub is_own: bool,
    pub source: &'static Source,
    pub parent: Option<&'static Scope>,
    /// The impl or trait whose members it holds.
    pub owner: Option<&'static Item>,
    /// For a module, where the files of its modules are.
    folder: Option<PathBuf>,
    text: Text,
    pub(super) known: Known,
}

/// What has been read from a scope so far.
#[derive(Default)]
pub(super) struct Known {
    items: OnceCell<Vec<Item>>,
    pub names: OnceCell<Names>,
    pub methods: OnceCell<Methods>,
}

impl PartialEq for Scope {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl Scope {
    pub fn root(compilation: &'static Compilation, source: &'static Source, is_own: bool) -> Self {
        let (folder, text) = (Some(source.path.with_file_name("")), source.text);
        let (parent, owner, known) = Default::default();
        Self { compilation, is_own, source, parent, owner, folder, text, known }
    }

    fn child(&'static self, source: &'static Source, text: Text) -> Self {
        let (folder, owner, known) = Default::default();
        Self { source, text, parent: Some(self), folder, owner, known, ..*self }
    }

    /// A block that holds `tokens`, if there are any. With no `parent`, it is all of its crate.
    pub fn of_tokens(parent: Option<&'static Self>, tokens: TokenStream) -> Option<&'static Self> {
        let span = tokens.clone().into_iter().next()?.span().unwrap();
        let mut text = String::new();
        print(tokens, &mut span.line(), &mut text);
        let source = Source::new(span.file().into(), span.line(), text);
        let root = || Some(Self::root(Compilation::current()?, source, true));
        parent.map(|parent| parent.child(source, source.text)).or_else(root).map(keep)
    }

    pub fn items(&'static self) -> &'static [Item] {
        self.known.items.get_or_init(|| items::read(self, self.text))
    }

    pub fn is_module(&self) -> bool {
        self.folder.is_some()
    }

    pub fn is_whole_file(&self) -> bool {
        ptr::eq(self.text, self.source.text)
    }

    /// Itself, and the scopes around it.
    pub fn outwards(&'static self) -> impl Iterator<Item = &'static Self> {
        iter::successors(Some(self), |scope| scope.parent)
    }

    pub fn is_inside(&'static self, other: &Self) -> bool {
        self.outwards().any(|scope| scope == other)
    }

    pub fn module(&'static self) -> &'static Self {
        self.outwards().find(|scope| scope.is_module()).unwrap_or(self)
    }

    pub fn crate_root(&'static self) -> &'static Self {
        self.outwards().last().unwrap_or(self)
    }

    /// Itself, and the modules in it at any depth.
    pub fn with_modules(&'static self) -> Vec<&'static Self> {
        let modules = self.items().iter().filter(|it| it.keyword == "mod" && it.may_exist());
        iter::once(self)
            .chain(modules.filter_map(Item::contents).flat_map(Self::with_modules))
            .collect()
    }

    /// The innermost scope around the start of `place`, and the function whose name is there,
    /// unless a macro may yet rewrite it.
    pub fn locate(&'static self, place: Text) -> (&'static Self, Option<&'static Item>) {
        let holds = |text: &str| text.as_bytes().as_ptr_range().contains(&place.as_ptr());
        let before = self.items().partition_point(|item| item.text.as_ptr() <= place.as_ptr());
        let Some(item) = self.items()[..before].last() else { return (self, None) };
        if item.keyword == "fn" && item.name.as_ptr() == place.trim_start_matches("r#").as_ptr() {
            return (self, Some(item));
        }
        let inner = if holds(item.body) {
            item.contents()
        } else {
            let group = item.head.iter().find(|token| is_group(token) && holds(token));
            group.map(|group| keep(self.child(self.source, inside(group))))
        };
        let (scope, function) = inner.map_or((self, None), |inner| inner.locate(place));
        (scope, function.filter(|_| item.keyword != "macro" && !item.head.contains(&"!")))
    }

    fn module_of(&'static self, item: &'static Item) -> Option<Self> {
        let folder = self.module().folder.as_ref()?;
        let mut path = None;
        for attribute in &item.attributes {
            match tokens(attribute)[..] {
                ["path", "=", literal] => {
                    path = Some(literal.strip_prefix('"')?.strip_suffix('"')?)
                }
                ["cfg_attr", arguments] if arguments.contains("path") => return None,
                _ => {}
            }
        }
        let path = path.map(|path| match self.is_whole_file() {
            true => self.source.path.with_file_name(path),
            false => folder.join(path),
        });
        let folder = folder.join(item.name);
        if !item.body.is_empty() {
            let folder = Some(path.unwrap_or(folder));
            return Some(Self { folder, ..self.child(self.source, inside(item.body)) });
        }
        let (source, folder) = match path {
            Some(path) => (Source::read(&path)?, path.with_file_name("")),
            None => {
                let files = [folder.with_extension("rs"), folder.join("mod.rs")];
                (files.iter().find_map(|file| Source::read(file))?, folder)
            }
        };
        // Under a `cfg` that is off, a module may hold itself.
        let is_around = |it: &Self| it.source.text == source.text;
        let module = Self { folder: Some(folder), ..self.child(source, source.text) };
        (!self.outwards().any(is_around)).then_some(module)
    }
}

impl Item {
    /// The scope in its braces, or in a module's file.
    pub fn contents(&'static self) -> Option<&'static Scope> {
        let scope = self.scope;
        let in_braces = || scope.child(scope.source, inside(self.body));
        *self.contents.get_or_init(|| match self.keyword {
            "mod" => scope.module_of(self).map(keep),
            "impl" | "trait" => Some(keep(Scope { owner: Some(self), ..in_braces() })),
            _ => Some(keep(in_braces())),
        })
    }

    /// The functions or the macros in an impl or a trait.
    pub fn members(&'static self, keyword: &str) -> impl Iterator<Item = &'static Self> {
        let members = self.contents().map(Scope::items).unwrap_or_default();
        members.iter().filter(move |member| member.keyword == keyword && member.may_exist())
    }
}

//! Finding the items in a piece of text.

use std::cell::OnceCell;
use std::ptr;

use super::attributes::Attributes;
use super::names::{Named, Namespace};
use super::scope::Scope;
use super::text::{angled, inside, is_group, is_in, is_word, list, position, split, tokens};

/// Part of a source's text, or one token.
pub type Text = &'static str;

pub struct Item {
    pub scope: &'static Scope,
    /// What is in the brackets of each.
    pub attributes: Vec<Text>,
    /// Empty, `pub`, or what is in the brackets after that.
    visibility: Text,
    /// `fn`, `impl` and so on. It is `macro` for a macro's call or definition, and empty for a
    /// statement.
    pub keyword: Text,
    /// Empty if it has none.
    pub name: Text,
    pub is_async: bool,
    /// The tokens after those, up to the body or the semicolon.
    pub head: Vec<Text>,
    /// With its braces. Empty if it has none.
    pub body: Text,
    pub text: Text,
    pub(super) contents: OnceCell<Option<&'static Scope>>,
    pub(super) read_attributes: OnceCell<Attributes>,
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

/// The items and statements of `scope`, in order.
pub fn read(scope: &'static Scope, text: Text) -> Vec<Item> {
    let tokens = tokens(text);
    let (mut rest, mut items, mut of_all) = (&tokens[..], Vec::new(), Vec::new());
    while let ["#", "!", attribute, after @ ..] = rest {
        of_all.extend(Some(inside(attribute)).filter(|it| it.starts_with("cfg")));
        rest = after;
    }
    while let Some(&first) = rest.first() {
        let (mut attributes, visibility, after) = preamble(rest);
        attributes.extend(&of_all);
        let is_async = after.first() == Some(&"async");
        let (keyword, name, after) = introduction(after);
        let is_end = |token: &str| token == ";" || token.starts_with('{');
        let length = match keyword {
            "const" | "static" | "type" | "use" => after.iter().position(|&it| it == ";"),
            "" | "macro" => after.iter().position(|it| is_end(it)),
            _ => position(after, is_end),
        };
        let Some(&last) = length.map_or(rest.last(), |at| after.get(at)) else { break };
        let (head, end) = after.split_at(length.unwrap_or(after.len()));
        items.push(Item {
            scope,
            attributes,
            visibility,
            keyword,
            name,
            is_async,
            head: head.to_vec(),
            body: if last.starts_with('{') { last } else { "" },
            text: scope.source.between(first, last),
            contents: OnceCell::new(),
            read_attributes: OnceCell::new(),
        });
        rest = end.get(1..).unwrap_or_default();
    }
    items
}

/// The attributes and the visibility that `tokens` start with, and the rest.
pub fn preamble(mut tokens: &[Text]) -> (Vec<Text>, Text, &[Text]) {
    let mut attributes = Vec::new();
    while let ["#", attribute, rest @ ..] = tokens {
        attributes.push(inside(attribute));
        tokens = rest;
    }
    match tokens {
        // In a tuple struct, the brackets may be the field's type.
        ["pub", limit, rest @ ..] if limit.starts_with('(') && !rest.is_empty() => {
            (attributes, inside(limit), rest)
        }
        ["pub", rest @ ..] => (attributes, "pub", rest),
        _ => (attributes, "", tokens),
    }
}

/// The keyword, the name and the rest.
fn introduction(tokens: &[Text]) -> (Text, Text, &[Text]) {
    match *tokens {
        ["extern", "crate", ..] => ("use", "", &tokens[1..]),
        ["async" | "default" | "extern" | "unsafe", next, ..] if !is_group(next) => {
            introduction(&tokens[1..])
        }
        ["const", "async" | "extern" | "fn" | "unsafe", ..] => introduction(&tokens[1..]),
        [abi, "fn", ..] if abi.starts_with('"') => introduction(&tokens[1..]),
        // These may declare anything, as a macro may.
        [abi, _, ..] if abi.starts_with('"') => ("macro", "", tokens),
        ["const", "_", ..] | ["extern", ..] => ("macro", "", tokens),
        ["static", "mut", name, ..] => ("static", name, &tokens[3..]),
        [keyword @ ("impl" | "use"), ..] => (keyword, "", &tokens[1..]),
        [
            keyword @ ("const" | "enum" | "fn" | "mod" | "static" | "struct" | "trait" | "type"
            | "union"),
            name,
            ..,
        ] if is_word(name) => (keyword, name, &tokens[2..]),
        ["macro_rules", "!", name, ..] => ("macro", name, &tokens[3..]),
        _ => {
            let after_path = tokens.iter().position(|&it| !is_word(it) && it != "::");
            match tokens.split_at(after_path.unwrap_or_default()) {
                ([.., name], ["!", ..]) if !is_plain_macro(name) => ("macro", "", tokens),
                _ => ("", "", tokens),
            }
        }
    }
}

/// Whether a macro of this name is known to declare no function, type or variable.
pub fn is_plain_macro(name: &str) -> bool {
    const PLAIN: &str = "anyhow bail dbg debug ensure eprint eprintln error event format info log \
        panic print println thread_local todo trace unimplemented unreachable vec warn write writeln";
    is_in(PLAIN, name) || name.trim_start_matches("debug_").starts_with("assert")
}

impl Item {
    pub fn is_visible_from(&self, viewer: &'static Scope) -> bool {
        let limit = tokens(self.visibility);
        match limit.strip_prefix(&["in"]).unwrap_or(&limit) {
            ["pub"] => true,
            [] => viewer.is_inside(self.scope.module()),
            path => matches!(self.scope.resolve(path, Namespace::Type),
                Named::Module(module) if viewer.is_inside(module)),
        }
    }

    /// The impl or trait that it is a member of.
    pub fn owner(&self) -> Option<&'static Self> {
        self.scope.owner
    }

    /// The names of its type and const parameters.
    pub fn generics(&self) -> Vec<Text> {
        let name = |parameter: &[Text]| match preamble(parameter).2 {
            ["const", name, ..] | [name, ..] => Some(*name).filter(|name| is_word(name)),
            [] => None,
        };
        list(angled(&self.head).0).into_iter().filter_map(name).collect()
    }

    /// The head, without generic parameters and their bounds.
    pub fn declaration(&self) -> &[Text] {
        split(angled(&self.head).1, "where").0
    }

    /// An impl's trait, which is empty if it has none, and its type.
    pub fn trait_and_type(&self) -> (&[Text], &[Text]) {
        match split(self.declaration(), "for") {
            (ty, []) => (&[], ty),
            both => both,
        }
    }

    pub fn is_for_reference(&self) -> bool {
        self.trait_and_type().1.starts_with(&["&"])
    }

    /// The tokens between a function's parentheses.
    pub fn parameters(&self) -> Vec<Text> {
        tokens(self.declaration().first().map_or("", |it| inside(it)))
    }

    /// How a method takes `self`, without its lifetime.
    pub fn receiver(&self) -> Option<String> {
        let parameters = self.parameters();
        let first = split(&parameters, ",").0;
        let kept = first.iter().filter(|it| !it.starts_with('\'')).copied();
        split(first, ":").0.ends_with(&["self"]).then(|| kept.collect())
    }

    /// `Type::method` or `function`.
    pub fn label(&self) -> String {
        let owner = match self.owner() {
            None => return self.name.to_owned(),
            Some(owner) if owner.keyword == "trait" => owner.name,
            Some(owner) => {
                let path = owner.trait_and_type().1.iter().take_while(|&&token| token != "<");
                path.last().unwrap_or(&"_")
            }
        };
        format!("{owner}::{}", self.name)
    }
}

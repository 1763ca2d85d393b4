//! What an item's attributes say: whether it exists, and which region it is.

use super::items::{Item, Text};
use super::names::{Named, Namespace};
use super::scope::Scope;
use super::text::{inside, is_group, is_in, list, tokens};
use crate::kind::Kind;

/// Attributes that change neither a signature nor what a function calls.
const HARMLESS: &str = "allow automatically_derived cfg cold deny deprecated doc expect forbid \
    ignore inline instrument must_use should_panic skip test track_caller unsafe warn";

/// A region attribute.
#[derive(Clone, Copy)]
pub struct Region {
    pub kind: Kind,
    /// Its name, in its source.
    pub text: Text,
    pub has_condition: bool,
    /// It has `allow_nested`, or a budget, which decides for the checkpoints inside it.
    pub allows_nested: bool,
}

#[derive(Default)]
pub struct Attributes {
    pub region: Option<Region>,
    pub has_check_overlap: bool,
    /// One is some other macro, or may or may not apply.
    pub has_unknown: bool,
}

/// Whether code with the attribute that these brackets hold is compiled.
pub fn is_enabled(attribute: &str, scope: &Scope) -> Option<bool> {
    if !attribute.contains("cfg") {
        return Some(true);
    }
    match tokens(attribute)[..] {
        ["cfg", predicate] => holds(&["all", predicate], scope),
        ["cfg_attr", arguments] if tokens(inside(arguments)).contains(&"cfg") => None,
        _ => Some(true),
    }
}

fn holds(predicate: &[&str], scope: &Scope) -> Option<bool> {
    let [operator, operands] = *predicate else {
        return scope.compilation.is_set(&predicate.concat(), scope.is_own);
    };
    let operands = tokens(inside(operands));
    let values = list(&operands).into_iter().map(|operand| holds(operand, scope));
    match operator {
        "all" => all(values),
        "not" => all(values).map(|value| !value),
        "any" => all(values.map(|value| value.map(|it| !it))).map(|value| !value),
        _ => None,
    }
}

fn all(values: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let values: Vec<_> = values.collect();
    if values.contains(&Some(false)) {
        Some(false)
    } else {
        (!values.contains(&None)).then_some(true)
    }
}

impl Item {
    pub fn exists(&self) -> Option<bool> {
        all(self.attributes.iter().map(|attribute| is_enabled(attribute, self.scope)))
    }

    pub fn may_exist(&self) -> bool {
        self.exists() != Some(false)
    }

    pub fn attributes(&self) -> &Attributes {
        self.read_attributes.get_or_init(|| {
            let mut found = Attributes::default();
            for attribute in &self.attributes {
                found.add(&tokens(attribute), self.scope, true);
            }
            found
        })
    }
}

impl Attributes {
    fn add(&mut self, attribute: &[Text], scope: &'static Scope, is_certain: bool) {
        let length = attribute.iter().position(|&it| is_group(it) || it == "=");
        let (path, rest) = attribute.split_at(length.unwrap_or(attribute.len()));
        let Some(&spelled) = path.last().filter(|last| !is_in(HARMLESS, last)) else { return };
        let arguments = tokens(rest.first().map_or("", |it| inside(it)));
        if let ("cfg_attr", [predicate, rest @ ..]) = (spelled, &list(&arguments)[..]) {
            let applies = holds(predicate, scope);
            for attribute in rest.iter().filter(|_| applies != Some(false)) {
                self.add(attribute, scope, is_certain && applies.is_some());
            }
            return;
        }
        let has = |key| arguments.split(|&it| it == ",").any(|entry| entry.first() == Some(&key));
        let name = match scope.resolve(path, Namespace::Macro) {
            _ if !is_certain => String::new(),
            Named::Foreign("remat_macros", name) => name,
            // As after `#[macro_use] extern crate remat`, or where the imports are out of sight.
            Named::Nothing if path.len() == 1 => spelled.to_owned(),
            // A dependency may have its own name for remat, and then has to give it in this key.
            Named::Unsure if has("crate") => spelled.to_owned(),
            _ => String::new(),
        };
        match Kind::ALL.into_iter().find(|kind| kind.name() == name) {
            Some(kind) => {
                let (has_condition, allows_nested) =
                    (has("when"), has("allow_nested") || has("budget"));
                self.region = Some(Region { kind, text: spelled, has_condition, allows_nested });
            }
            None if name == "check_overlap" => self.has_check_overlap = true,
            None => self.has_unknown = true,
        }
    }
}

//! The static description that an attribute leaves in a function.

use std::sync::{Arc, OnceLock};

use super::name::default_name;
use crate::region::{self, Guard};
use crate::spec::{Budget, DecideFn, Location, Mode, Options, Spec};

/// The keys of one attribute, which the macro has already checked.
pub struct Keys {
    pub mode: Mode,
    pub name: Option<&'static str>,
    /// Gives the `type_name` of an item declared inside the annotated function.
    pub item_path: fn() -> &'static str,
    pub module_path: &'static str,
    pub file: &'static str,
    pub line: u32,
    pub keep: &'static [&'static str],
    pub only: Option<&'static [&'static str]>,
    pub group: Option<&'static str>,
    /// `u64::MAX` stands for `"auto"`.
    pub budget: Option<u64>,
    pub allow_nested: bool,
}

impl Keys {
    fn spec(&self) -> Spec {
        let selectors = |texts: &[&str]| {
            texts.iter().map(|text| text.parse().expect("the macro checks selectors")).collect()
        };
        let name = || default_name((self.item_path)(), self.module_path);
        Spec {
            name: self.name.map_or_else(name, str::to_owned),
            location: Location { file: self.file, line: self.line },
            mode: self.mode,
            options: Options {
                keep: (!self.keep.is_empty()).then(|| selectors(self.keep)),
                only: self.only.map(selectors),
                group: self.group.map(str::to_owned),
                budget: self.budget.map(|bytes| {
                    if bytes == u64::MAX { Budget::Auto } else { Budget::Bytes(bytes) }
                }),
                decide: None,
            },
            allow_nested: self.allow_nested,
        }
    }
}

/// One annotated function.
pub struct Site {
    keys: Keys,
    spec: OnceLock<Arc<Spec>>,
}

impl Site {
    pub const fn new(keys: Keys) -> Self {
        Self { keys, spec: OnceLock::new() }
    }

    /// `when` and `decide` come with each call, since they may name `self` or generic parameters.
    pub fn enter(&self, when: bool, decide: Option<DecideFn>) -> Guard {
        region::enter(self.spec.get_or_init(|| Arc::new(self.keys.spec())), when, decide)
    }
}

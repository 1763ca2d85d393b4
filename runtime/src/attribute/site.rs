//! The static description that an attribute leaves in a function.

use std::sync::OnceLock;

use super::name::default_name;
use crate::scope::Guard;
use crate::spec::{Location, Mode};
use crate::{Decision, Region, ValueInfo, scope};

/// The keys of one attribute, which the macro has already checked.
pub struct Keys {
    pub mode: Mode,
    pub name: Option<&'static str>,
    /// Gives the `type_name` of a function item declared inside the annotated function.
    pub item_path: fn() -> &'static str,
    pub module_path: &'static str,
    pub file: &'static str,
    pub line: u32,
    pub keep: &'static [&'static str],
    pub only: Option<&'static [&'static str]>,
    pub group: Option<&'static str>,
    pub budget: Option<u64>,
    pub allow_nested: bool,
}

/// One annotated function. Its region is built on the first call that needs it.
pub struct Site {
    keys: Keys,
    region: OnceLock<Region>,
}

impl Site {
    pub const fn new(keys: Keys) -> Self {
        Self { keys, region: OnceLock::new() }
    }

    /// `when` and `decide` come with each call, since they may name `self` or generic parameters.
    pub fn enter(&self, when: bool, decide: Option<fn(&ValueInfo) -> Option<Decision>>) -> Guard {
        unimplemented!()
    }
}

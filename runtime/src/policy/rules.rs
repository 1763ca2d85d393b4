//! What a policy says, once it has been read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use rustc_hash::FxHashSet;

use super::globs::Globs;
use super::pattern::Pattern;
use crate::spec::{Mode, Options, Spec};

#[derive(Debug, Default)]
pub(crate) struct Rules {
    /// The file that they come from, for messages.
    pub source: String,
    pub is_off: bool,
    pub panics_on_overlap: bool,
    pub verify: bool,
    pub rules: Vec<Rule>,
    pub(super) globs: Globs,
    pub groups: BTreeMap<String, GroupSettings>,
}

#[derive(Debug)]
pub(crate) struct Rule {
    pub(super) line: usize,
    pub(super) pattern: Pattern,
    pub(super) calls: Option<Range<u64>>,
    pub(super) every: Option<u64>,
    pub mode: Option<Mode>,
    pub(super) options: Options,
}

/// A `[group.NAME]` table. What is not set follows the defaults in `swap`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct GroupSettings {
    pub min_size: Option<u64>,
    pub in_flight: Option<u64>,
    pub prefetch: Option<u64>,
    pub host_limit: Option<u64>,
    pub dir: Option<PathBuf>,
}

impl Rules {
    /// How reports name a rule.
    pub fn describe(&self, index: usize) -> String {
        let rule = &self.rules[index];
        format!("rule {} `{}` ({}:{})", index + 1, rule.pattern.text, self.source, rule.line)
    }

    /// The groups that rules send values to.
    pub fn groups_of_rules(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().filter_map(|rule| rule.options.group.as_deref())
    }

    /// The `[group.NAME]` tables that are for none of these groups.
    pub fn unused_groups(&self, groups: &FxHashSet<&str>) -> impl Iterator<Item = &str> {
        self.groups.keys().map(String::as_str).filter(|name| !groups.contains(name))
    }
}

impl Rule {
    pub(super) fn counts_calls(&self) -> bool {
        self.calls.is_some() || self.every.is_some()
    }

    pub(super) fn takes_call(&self, call: u64) -> bool {
        let calls = self.calls.clone().unwrap_or(0..u64::MAX);
        calls.contains(&call) && (call - calls.start).is_multiple_of(self.every.unwrap_or(1))
    }

    /// The region as this rule wants it. Its own options last only if its kind does.
    pub fn apply(&self, spec: &Spec) -> Spec {
        let mode = self.mode.unwrap_or(spec.mode);
        let options =
            if mode == spec.mode { self.options.or(&spec.options) } else { self.options.clone() };
        Spec { mode, options, ..spec.clone() }
    }
}

//! Warns of a policy's misspelt names once a whole step has run, for programs that never profile.

use std::collections::BTreeSet;

use crate::policy::{Policy, misspellings};
use crate::profile::{Account, warn_once};
use crate::spec::{DEFAULT_GROUP, Spec};
use crate::{capture, replay};

/// Generated names could go on without end.
const MAX_NAMES: usize = 1024;

/// The names that a thread has used under a policy, up to its first backward.
pub(super) struct FirstStep {
    policy: Policy,
    /// The runs of backward that had ended at the first call.
    passes: Option<u64>,
    regions: BTreeSet<String>,
    groups: BTreeSet<String>,
}

impl FirstStep {
    /// `None` if the policy has no names, or if the end of a step could not be seen.
    pub fn new(policy: &Policy) -> Option<Self> {
        let has_names = !policy.0.rules.is_empty() || !policy.0.groups.is_empty();
        (has_names && capture::try_install().is_ok()).then(|| Self {
            policy: policy.clone(),
            passes: None,
            regions: BTreeSet::new(),
            groups: policy.0.groups_of_rules().chain([DEFAULT_GROUP]).map(String::from).collect(),
        })
    }

    /// Notes a call, or warns if it begins the second step. Returns whether there is no more to do.
    #[cold]
    pub fn note(&mut self, spec: &Spec, is_outermost: bool) -> bool {
        let passes = replay::passes_ended();
        if *self.passes.get_or_insert(passes) != passes && is_outermost {
            let [regions, groups] = [&self.regions, &self.groups]
                .map(|names| Vec::from_iter(names.iter().map(String::as_str)));
            for remark in misspellings(&[&self.policy.0], &regions, &groups) {
                warn_once(&remark, &Account::default(), || remark.clone());
            }
            return true;
        }
        add(&mut self.regions, &spec.name);
        if let Some(group) = &spec.options.group {
            add(&mut self.groups, group);
        }
        // Each rule may have brought a group of its own.
        self.regions.len() > MAX_NAMES || self.groups.len() > MAX_NAMES + self.policy.0.rules.len()
    }
}

/// Allocates only for a new name.
fn add(names: &mut BTreeSet<String>, name: &str) {
    if !names.contains(name) {
        names.insert(name.to_owned());
    }
}

//! Finds the rule for each call that one thread makes.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Policy;
use super::pattern::Fit;

const MAX_NAMES: usize = 4096;

/// The rules whose pattern a name fits.
type Candidates = Rc<[(usize, Fit)]>;

pub(crate) struct Matcher {
    pub policy: Policy,
    /// For each name seen.
    candidates: FxHashMap<String, Candidates>,
    /// The entry that was used last.
    latest: (String, Option<Candidates>),
    /// For each rule and depth: the enclosing call last seen there, and the calls counted in it.
    counts: FxHashMap<(usize, usize), (u64, u64)>,
}

impl Matcher {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            candidates: FxHashMap::default(),
            latest: Default::default(),
            counts: FxHashMap::default(),
        }
    }

    /// Whether any rule depends on how many calls came before.
    pub fn counts_calls(&self) -> bool {
        self.policy.0.rules.iter().any(super::Rule::counts_calls)
    }

    /// Counts a call, and returns the first rule that takes it.
    ///
    /// `around` names the enclosing regions, outermost first. `enclosing_call` differs between any
    /// two calls of those.
    pub fn first_rule<'a>(
        &mut self,
        name: &str,
        around: impl ExactSizeIterator<Item = &'a str> + Clone,
        enclosing_call: u64,
    ) -> Option<usize> {
        let rules = &self.policy.0.rules;
        if rules.is_empty() {
            return None;
        }
        if self.latest.0 != name || self.latest.1.is_none() {
            let known = self.candidates.get(name).cloned();
            name.clone_into(&mut self.latest.0);
            self.latest.1 = known.or_else(|| {
                if self.candidates.len() >= MAX_NAMES {
                    self.candidates.clear();
                }
                let fits = rules.iter().map(|rule| rule.pattern.fit(name)).enumerate();
                let fits = fits.filter_map(|(index, fit)| Some((index, fit?))).collect();
                Some(self.candidates.entry(name.to_owned()).or_insert(fits).clone())
            });
        }
        let candidates = self.latest.1.as_deref()?;
        let mut first = None;
        // A rule also counts the calls that an earlier one takes, so that all number them alike.
        for &(index, fit) in candidates {
            let rule = &rules[index];
            if (first.is_some() && !rule.counts_calls())
                || (fit == Fit::InsideItsPath && !rule.pattern.is_inside(around.clone()))
            {
                continue;
            }
            let mut call = 0;
            if rule.counts_calls() {
                let count = self.counts.entry((index, around.len())).or_default();
                call = if count.0 == enclosing_call { count.1 } else { 0 };
                *count = (enclosing_call, call + 1);
            }
            first = first.or(rule.takes_call(call).then_some(index));
        }
        first
    }
}

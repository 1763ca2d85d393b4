//! Finds the rule for each call that one thread makes.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Policy;
use super::rules::{Rule, Rules};

/// Generated names could go on without end, and each could fit every rule.
const MAX_REMEMBERED_BYTES: usize = 2 << 20;

/// A rule whose pattern a name fits.
struct Candidate {
    index: usize,
    /// It fits only the last part, so the regions around it must fit the others.
    needs_path: bool,
}

pub(crate) struct Matcher {
    pub policy: Policy,
    /// For each name seen.
    candidates: FxHashMap<String, Box<[Candidate]>>,
    remembered_bytes: usize,
    /// For each rule and depth: the enclosing call last seen there, and the calls counted in it.
    counts: FxHashMap<(usize, usize), (u64, u64)>,
}

impl Matcher {
    pub fn new(policy: Policy) -> Self {
        Self {
            policy,
            candidates: FxHashMap::default(),
            remembered_bytes: 0,
            counts: FxHashMap::default(),
        }
    }

    /// Whether any rule depends on how many calls came before.
    pub fn counts_calls(&self) -> bool {
        self.policy.0.rules.iter().any(Rule::counts_calls)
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
        if self.policy.0.rules.is_empty() {
            return None;
        }
        let candidates = match self.candidates.get(name) {
            Some(known) => known,
            None => {
                self.remember(name);
                &self.candidates[name]
            }
        };
        let Rules { rules, globs, .. } = &*self.policy.0;
        let mut first = None;
        // A rule also counts the calls that an earlier one takes, so that all number them alike.
        for &Candidate { index, needs_path } in candidates {
            let rule = &rules[index];
            if (first.is_some() && !rule.counts_calls())
                || (needs_path && !rule.pattern.is_inside(globs, around.clone()))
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

    #[cold]
    fn remember(&mut self, name: &str) {
        let matching: FxHashSet<&str> = self.policy.0.globs.matching(name).chain([name]).collect();
        let mut candidates = Vec::new();
        let mut is_taken = false;
        for (index, rule) in self.policy.0.rules.iter().enumerate() {
            let needs_path = !matching.contains(&*rule.pattern.text);
            let fits = !needs_path || matching.contains(&*rule.pattern.last);
            // After a rule that takes every call, only those that count calls have work to do.
            if fits && (!is_taken || rule.counts_calls()) {
                is_taken |= !needs_path && !rule.counts_calls();
                candidates.push(Candidate { index, needs_path });
            }
        }
        let bytes =
            size_of::<(String, Box<[Candidate]>)>() + name.len() + size_of_val(&*candidates);
        self.remembered_bytes += bytes;
        if self.remembered_bytes > MAX_REMEMBERED_BYTES {
            self.candidates.clear();
            self.remembered_bytes = bytes;
        }
        self.candidates.insert(name.to_owned(), candidates.into());
    }
}

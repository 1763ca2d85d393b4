//! Remembers earlier calls, and recognises a call's wiring while it is still being made.
//!
//! Shapes are no part of the key. A call follows the earlier one that is nearest to it in size.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use remat_plan::{Plan, Reserves, Weights};
use rustc_hash::FxBuildHasher;

use crate::lock::lock;

const MAX_CALLS: usize = 64;
const MAX_KERNELS: usize = 1 << 20;
/// A plan serves calls that are up to this many times larger or smaller, for their budget.
const REACH: f64 = 1.3;
/// A call that keeps surprising its plan is planned again only so often.
const MOST_REVISIONS: u8 = 2;

/// The most recently used first.
static CACHE: Mutex<VecDeque<Arc<PastCall>>> = Mutex::new(VecDeque::new());

#[derive(Clone, Copy)]
struct Known {
    /// A hash of the wiring so far.
    signature: u64,
    /// The bytes that it was expected to need, the sum of those so far, and what it did need.
    guess: u64,
    size: u64,
    needed: u64,
}

/// What one call has shown.
pub(super) struct PastCall {
    kernels: Vec<Known>,
    budget: u64,
    /// `None` if the call had room for everything.
    pub plan: Option<Plan>,
    /// What backward was expected to hold besides values, and what it did hold.
    reserves: (Reserves, Reserves),
    /// How many plans for this call it has replaced.
    revisions: u8,
    is_doubted: AtomicBool,
}

fn scale(bytes: u64, now: u64, then: u64) -> u64 {
    if then == 0 { bytes.max(now) } else { (bytes as f64 * (now as f64 / then as f64)) as u64 }
}

impl PastCall {
    /// Corrects what a call's backward is expected to hold, by how wrong that was for this one.
    pub fn correct(&self, reserves: &Reserves) -> Reserves {
        let mut reserves = reserves.clone();
        let (expected, real) = (&self.reserves.0.0, &self.reserves.1.0);
        if expected.len() == reserves.0.len() {
            for ((_, reserve), ((_, expected), (_, real))) in
                reserves.0.iter_mut().zip(expected.iter().zip(real))
            {
                let (now, then) = (reserve.most(), expected.most());
                (reserve.waiting, reserve.coming) =
                    (scale(real.waiting, now, then), scale(real.coming, now, then));
            }
        }
        reserves
    }

    /// A later call has not gone as planned.
    pub fn doubt(&self) {
        self.is_doubted.store(self.revisions < MOST_REVISIONS, Ordering::Relaxed);
    }

    pub fn is_doubted(&self) -> bool {
        self.is_doubted.load(Ordering::Relaxed)
    }
}

/// Follows one call through the earlier ones. A plan only ranks values, so following the wrong one costs
/// time and nothing else.
#[derive(Default)]
pub(super) struct Lookup {
    kernels: Vec<Known>,
    latest: u64,
    size: u64,
    budget: u64,
    past: Option<Arc<PastCall>>,
    /// A kernel has needed far more or less than that said.
    pub is_surprised: bool,
}

impl Lookup {
    /// Calls share a history only if they have the same `key`.
    pub fn new(key: impl Hash) -> Self {
        Self { latest: FxBuildHasher.hash_one(key), ..Self::default() }
    }

    /// How many times tighter or roomier this call is than an earlier one, at a kernel of both.
    fn distance(&self, past: &PastCall, index: usize) -> f64 {
        let pressure = |size: u64, budget: u64| (size as f64 + 1.0) / (budget as f64 + 1.0);
        let ratio =
            pressure(self.size, self.budget) / pressure(past.kernels[index].size, past.budget);
        ratio.max(1.0 / ratio)
    }

    fn nearest(&self, fits: impl Fn(&PastCall) -> bool) -> Option<Arc<PastCall>> {
        let (cache, index) = (lock(&CACHE), self.kernels.len().checked_sub(1)?);
        let distance = |past: &PastCall| self.distance(past, index);
        let fitting = cache.iter().filter(|past| fits(past));
        fitting.min_by(|a, b| distance(a).total_cmp(&distance(b))).cloned()
    }

    /// Adds a kernel that is expected to need `guess` bytes. If an earlier call began so, returns
    /// a better guess.
    pub fn add(&mut self, wiring: impl Hash, guess: u64, budget: u64) -> Option<u64> {
        let (index, signature) =
            (self.kernels.len(), FxBuildHasher.hash_one((self.latest, wiring)));
        (self.latest, self.size, self.budget) =
            (signature, self.size.saturating_add(guess), budget);
        self.kernels.push(Known { signature, guess, size: self.size, needed: 0 });
        let fits = |past: &PastCall| {
            past.kernels.get(index).is_some_and(|kernel| kernel.signature == signature)
        };
        // The first kernels may say little about the call's size, so it looks again now and then.
        if self
            .past
            .as_ref()
            .map_or(index == 0, |past| !fits(past) || index < 8 || index.is_power_of_two())
        {
            self.past = self.nearest(fits);
        }
        self.prediction()
    }

    fn prediction(&self) -> Option<u64> {
        let known = self.past.as_ref()?.kernels[self.kernels.len() - 1];
        Some(scale(known.needed, self.kernels.last()?.guess, known.guess))
    }

    /// The latest kernel has needed this many bytes.
    pub fn note_need(&mut self, bytes: u64) {
        self.is_surprised |=
            self.prediction().is_some_and(|it| it.abs_diff(bytes) > self.budget / 8);
        if let Some(kernel) = self.kernels.last_mut() {
            kernel.needed = bytes;
        }
    }

    /// The weights to follow, unless the call looks small enough to need none.
    pub fn weights(&self) -> Option<&Arc<Weights>> {
        let past = self.past.as_ref()?;
        let (plan, then) = (past.plan.as_ref()?, past.kernels[self.kernels.len() - 1].size);
        (scale(plan.plain_peak, self.size, then) > self.budget).then_some(&plan.weights)
    }

    /// The nearest call with the whole of this wiring, and whether its plan is near enough.
    pub fn finish(&self) -> Option<(Arc<PastCall>, bool)> {
        let past =
            self.nearest(|past| past.kernels.last().is_some_and(|it| it.signature == self.latest))?;
        let mut cache = lock(&CACHE);
        if let Some(index) = cache.iter().position(|other| Arc::ptr_eq(other, &past)) {
            cache.make_contiguous()[..=index].rotate_right(1);
        }
        let is_near = self.distance(&past, self.kernels.len() - 1) <= REACH;
        Some((past, is_near))
    }

    pub fn has_size_of(&self, past: &PastCall) -> bool {
        self.distance(past, self.kernels.len() - 1) == 1.0
    }

    /// Stores what this call has shown, in place of the one that it `replaces`.
    pub fn store(
        self,
        plan: Option<Plan>,
        reserves: (Reserves, Reserves),
        replaces: Option<Arc<PastCall>>,
    ) {
        let revisions = replaces.as_ref().map_or(0, |past| past.revisions.saturating_add(1));
        let Self { kernels, budget, .. } = self;
        let past =
            PastCall { kernels, budget, plan, reserves, revisions, is_doubted: false.into() };
        let (mut cache, mut kernels) = (lock(&CACHE), 0);
        cache.truncate(MAX_CALLS - 1);
        cache.retain(|older| {
            kernels += older.kernels.len();
            kernels <= MAX_KERNELS
                && !replaces.as_ref().is_some_and(|replaced| Arc::ptr_eq(older, replaced))
        });
        cache.push_front(Arc::new(past));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A call of three kernels, each of which needs twice what is guessed.
    fn follow(wiring: u8, bytes: u64) -> (Lookup, Option<u64>) {
        let (mut lookup, mut known) = (Lookup::new("cache test"), None);
        for kernel in [0, 1, wiring] {
            known = lookup.add(kernel, bytes, 300);
            lookup.note_need(2 * bytes);
        }
        (lookup, known)
    }

    #[test]
    fn a_plan_serves_other_sizes_of_its_wiring() {
        let plan = Plan { plain_peak: 600, ..Plan::default() };
        follow(2, 100).0.store(Some(plan), Default::default(), None);
        let look = |wiring, bytes| {
            let (lookup, known) = follow(wiring, bytes);
            (known, lookup.weights().is_some(), lookup.finish().map(|(_, is_near)| is_near))
        };
        assert_eq!(look(2, 120), (Some(240), true, Some(true)));
        assert_eq!(look(2, 200), (Some(400), true, Some(false)));
        assert_eq!(look(2, 40), (Some(80), false, Some(false)));
        assert_eq!(look(3, 100), (None, false, None));
    }
}

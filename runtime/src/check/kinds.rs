//! Chooses the calls whose results are checked: all of a new kind, and a share of the rest.

use std::cell::Cell;
use std::hash::{BuildHasher, Hash};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::lock::lock;

/// One call in so many is checked, however well its kind is known. No likely cycle of steps divides it.
const SHARE: u64 = 61;
/// A kind is new for its first step, but for no more calls than this.
const MOST_NEW_CALLS: u64 = 256;
const CACHED: usize = 256;

/// How many runs of backward have ended in the process.
static PASSES: AtomicU64 = AtomicU64::new(0);
/// Every kind counts as new until so many have.
static ALL_NEW_UNTIL: AtomicU64 = AtomicU64::new(0);

/// Calls that are likely to have the same kernel.
pub(super) struct Kind {
    /// The runs of backward that had ended at its first call.
    born: u64,
    new_calls: AtomicU64,
    /// A replay of one has had its results checked.
    pub is_tried: AtomicBool,
}

impl Kind {
    pub fn of(key: impl Hash) -> &'static Self {
        type Entry = Option<(u64, &'static Kind)>;
        thread_local!(static CACHE: [Cell<Entry>; CACHED] = const { [const { Cell::new(None) }; CACHED] });
        static ALL: Mutex<FxHashMap<u64, &'static Kind>> =
            Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

        let key = FxBuildHasher.hash_one(key);
        let new = || {
            let (born, new_calls, is_tried) = (PASSES.load(Relaxed), 0.into(), false.into());
            &*Box::leak(Box::new(Self { born, new_calls, is_tried }))
        };
        CACHE.with(|cache| {
            let entry = &cache[key as usize % CACHED];
            let cached = entry.get().filter(|&(known, _)| known == key).map(|(_, kind)| kind);
            let kind = cached.unwrap_or_else(|| *lock(&ALL).entry(key).or_insert_with(new));
            entry.set(Some((key, kind)));
            kind
        })
    }

    /// Whether this call's results are to be checked. Unless its kind is new, that takes `may_be_sampled`.
    pub fn is_due(&self, on_cpu: bool, may_be_sampled: bool) -> bool {
        let passes = PASSES.load(Relaxed);
        let is_sampled = if on_cpu { is_lucky_call() } else { is_lucky_step(passes) };
        let is_new = passes == self.born
            && self.new_calls.load(Relaxed) < MOST_NEW_CALLS
            && self.new_calls.fetch_add(1, Relaxed) < MOST_NEW_CALLS;
        is_new || passes < ALL_NEW_UNTIL.load(Relaxed) || (may_be_sampled && is_sampled)
    }
}

/// At random, since a count would come back to the same calls in every step.
fn is_lucky_call() -> bool {
    thread_local!(static RANDOM: Cell<u64> = const { Cell::new(0) });
    RANDOM.set(RANDOM.get().wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    RANDOM.get() < u64::MAX / SHARE
}

/// The host has to wait for an accelerator's checks, so those come all in one of this thread's steps.
fn is_lucky_step(passes: u64) -> bool {
    thread_local!(static STEPS: Cell<(u64, u64)> = const { Cell::new((u64::MAX, 0)) });
    let (seen, steps) = STEPS.get();
    let steps = steps + u64::from(seen != passes);
    STEPS.set((passes, steps));
    steps % SHARE == 0
}

pub(super) fn note_end_of_pass() {
    PASSES.fetch_add(1, Relaxed);
}

/// Has the next step checked throughout: a difference may have begun at an operator that was not.
pub(super) fn doubt_all() {
    ALL_NEW_UNTIL.store(PASSES.load(Relaxed) + 2, Relaxed);
}

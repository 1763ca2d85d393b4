//! The tapes that have a budget, and what earlier calls of each region have found.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::watch::Watcher;
use crate::lock::lock;
use crate::spec::Location;
use crate::sys::{Headroom, Segments, Thread};

static COUNT: AtomicUsize = AtomicUsize::new(0);
static ALL: Mutex<Vec<(Thread, Watcher)>> = Mutex::new(Vec::new());
static WITHHELD: Mutex<FxHashMap<Location, u64>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// Has a tape on the list for as long as it lives.
pub(super) struct Listed {
    _headroom: Headroom,
    _segments: Segments,
}

impl Listed {
    pub fn new(tape: Watcher) -> Self {
        let _segments = Segments::new();
        let mut all = lock(&ALL);
        if all.len() >= 2 * COUNT.fetch_add(1, Ordering::Relaxed) {
            all.retain(|(_, tape)| Weak::strong_count(tape) > 0);
        }
        all.push((Thread::current(), tape));
        Self { _headroom: Headroom::new(), _segments }
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) fn any() -> bool {
    COUNT.load(Ordering::Relaxed) > 0
}

/// The tapes that a thread has made, or with `None` all, oldest first.
pub(crate) fn of(thread: Option<Thread>) -> Vec<Watcher> {
    if !any() {
        return Vec::new();
    }
    let all = lock(&ALL);
    let own = all
        .iter()
        .filter(|(maker, tape)| tape.strong_count() > 0 && thread.is_none_or(|it| it == *maker));
    own.map(|(_, tape)| tape.clone()).collect()
}

/// Bytes that a region's device seemed to have, and that could not be allocated.
pub(crate) fn withheld(region: Location) -> u64 {
    lock(&WITHHELD).get(&region).copied().unwrap_or(0)
}

pub(crate) fn set_withheld(region: Location, bytes: u64) {
    lock(&WITHHELD).insert(region, bytes);
}

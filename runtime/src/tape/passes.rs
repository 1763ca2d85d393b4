//! Frees recomputed values that a run of backward has passed.
//!
//! Most go as autograd releases its saved tensors. These are the rest: those of a retained graph,
//! and those of nodes that never run.

use std::cell::Cell;
use std::sync::{Arc, Mutex, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Tape;
use crate::{lock, sys};

/// For each run of backward, the tapes that may have something to free.
static REPLAYING: Mutex<FxHashMap<u64, Vec<Weak<Tape>>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

thread_local!(static ENDED: Cell<u64> = const { Cell::new(0) });

/// How many runs of backward this thread has finished.
pub(crate) fn passes_ended() -> u64 {
    ENDED.get()
}

/// The caller must hold no tape's lock.
pub(super) fn before_replay(tape: &Arc<Tape>, sequence: u64) {
    let Some(pass) = sys::current_pass() else { return };
    let mut tapes = lock(&REPLAYING).remove(&pass).unwrap_or_default();
    tapes.retain(|other| {
        let has_more =
            other.upgrade().is_some_and(|other| other.lock().drop_passed(Some(sequence)));
        has_more && other.as_ptr() != Arc::as_ptr(tape)
    });
    tapes.push(Arc::downgrade(tape));
    lock(&REPLAYING).entry(pass).or_default().append(&mut tapes);
}

pub(super) fn end(pass: u64) {
    ENDED.set(ENDED.get() + 1);
    let tapes = lock(&REPLAYING).remove(&pass).unwrap_or_default();
    for tape in tapes.iter().filter_map(Weak::upgrade) {
        tape.lock().drop_passed(None);
    }
}

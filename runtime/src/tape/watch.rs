//! Tells each tape that relies on a storage's contents when they are about to change.

use std::collections::hash_map::Entry;
use std::sync::{Mutex, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::Tape;
use crate::lock;
use crate::sys::{Storage, StorageId, WeakStorage};

type Watchers = SmallVec<[Weak<Tape>; 2]>;

/// Each watcher has a weak reference to the storage, so no key is reused. No tape is locked while
/// this is.
static WATCHED: Mutex<FxHashMap<StorageId, Watchers>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

pub(super) fn add(storage: &Storage, tape: &Weak<Tape>) {
    let mut watched = lock(&WATCHED);
    let watchers = watched.entry(storage.id()).or_default();
    if watchers.is_empty() || !storage.is_watched() {
        storage.watch();
    }
    watchers.push(tape.clone());
}

pub(super) fn remove(storage: &WeakStorage, tape: &Weak<Tape>) {
    let mut watched = lock(&WATCHED);
    let Entry::Occupied(mut watchers) = watched.entry(storage.id()) else { return };
    // Backward drops the newest tape first.
    if let Some(index) = watchers.get().iter().rposition(|watcher| watcher.ptr_eq(tape)) {
        watchers.get_mut().swap_remove(index);
    }
    if watchers.get().is_empty() {
        watchers.remove();
        storage.upgrade().inspect(|storage| storage.unwatch());
    }
}

/// Tells the watchers, which then stop watching. `writer` knows already, and goes on.
pub(super) fn announce_write(storage: &Storage, writer: Option<&Tape>) {
    let mut others = Watchers::new();
    if let Entry::Occupied(mut watchers) = lock(&WATCHED).entry(storage.id()) {
        let is_writer =
            |tape: &Weak<Tape>| writer.is_some_and(|writer| std::ptr::eq(tape.as_ptr(), writer));
        (*watchers.get_mut(), others) = watchers.get_mut().drain(..).partition(is_writer);
        if watchers.get().is_empty() {
            watchers.remove();
        }
    }
    for tape in others.iter().filter_map(Weak::upgrade) {
        tape.lock().note_write(storage);
    }
}

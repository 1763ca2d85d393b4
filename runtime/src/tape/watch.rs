//! Which tapes rely on the contents of which storages.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::sync::{Mutex, MutexGuard, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::lock::lock;
use crate::sys::{StorageId, WeakStorage};

/// A tape, whose type this file need not know.
pub(crate) type Watcher = Weak<dyn Any + Send + Sync>;
pub(crate) type Watchers = SmallVec<[Watcher; 1]>;
type Watched = FxHashMap<StorageId, Watchers>;

const SHARDS: usize = 61;

/// Each watcher has a weak reference to the storage, so no key is reused.
fn shard(storage: StorageId) -> MutexGuard<'static, Watched> {
    static WATCHED: [Mutex<Watched>; SHARDS] =
        [const { Mutex::new(FxHashMap::with_hasher(FxBuildHasher)) }; SHARDS];
    lock(&WATCHED[storage.address() % SHARDS])
}

/// Returns whether no other tape watches it.
pub(super) fn add(storage: StorageId, tape: &Watcher) -> bool {
    let mut watched = shard(storage);
    let watchers = watched.entry(storage).or_default();
    watchers.push(tape.clone());
    watchers.len() == 1
}

pub(super) fn remove(storage: &WeakStorage, tape: &Watcher) {
    // Taken before the lock, and dropped after it.
    let alive = storage.upgrade();
    let mut watched = shard(storage.id());
    let Entry::Occupied(mut watchers) = watched.entry(storage.id()) else { return };
    // Backward drops the newest tape first.
    if let Some(index) = watchers.get().iter().rposition(|watcher| watcher.ptr_eq(tape)) {
        watchers.get_mut().swap_remove(index);
    }
    if watchers.get().is_empty() {
        watchers.remove();
        if let Some(alive) = &alive {
            alive.unwatch();
        }
    }
}

/// The tapes that watch a storage, unless they are more than `most`. The first is the one that made
/// it, if any did.
pub(crate) fn all(storage: StorageId, most: usize) -> Option<Watchers> {
    shard(storage).get(&storage).filter(|watchers| watchers.len() <= most).cloned()
}

/// Ends the watch of every tape but the `writer`, and returns them.
pub(crate) fn take(storage: StorageId, writer: Option<&Watcher>) -> Watchers {
    let mut others = Watchers::new();
    if let Entry::Occupied(mut watchers) = shard(storage).entry(storage) {
        let is_writer = |tape: &Watcher| writer.is_some_and(|writer| tape.ptr_eq(writer));
        (*watchers.get_mut(), others) = watchers.get_mut().drain(..).partition(is_writer);
        if watchers.get().is_empty() {
            watchers.remove();
        }
    }
    others
}

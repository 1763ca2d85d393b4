//! The storages that a tape has seen, and the value that each has now.

use std::ops::{Index, IndexMut, RangeInclusive};

use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::watch::{self, Watcher};
use crate::sys::{self, Storage, StorageId, WeakStorage};
use cranelift_entity::{PrimaryMap, entity_impl};
use remat_plan::graph::ValueId;

/// A layer's weights are freed together, so the last few that it has read are enough to look at.
const LAST_READ: usize = 8;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct SlotId(u32);
entity_impl!(SlotId);

#[derive(Default)]
pub(crate) struct Slot {
    /// `None` once the tape has no more interest in it.
    storage: Option<WeakStorage>,
    pub current: ValueId,
    /// As in plain autograd, a saved tensor means whatever its storage holds in the end: some
    /// operators fill what they have saved.
    pub packs: u32,
    /// The sequence numbers of the nodes that saved it.
    pub savers: Option<RangeInclusive<u64>>,
    /// The program may still use the current value, which has one reference for that.
    pub is_live: bool,
    /// A budget counts its storage as the program's.
    pub is_counted: bool,
    is_watched: bool,
    /// The process's count of resizes when the watch of the current value began.
    resizes: u64,
    pub is_parameter: bool,
    /// Saved on a stream other than its device's compute stream.
    pub is_stray: bool,
}

impl Slot {
    pub fn id(&self) -> Option<StorageId> {
        self.storage.as_ref().map(WeakStorage::id)
    }

    pub fn owners(&self) -> u32 {
        self.storage.as_ref().map_or(0, WeakStorage::owners)
    }

    pub fn set_current(&mut self, value: ValueId) {
        (self.current, self.resizes) = (value, sys::resizes());
    }

    /// Whether its storage, which had `bytes` for the current value, has been resized. That takes no
    /// mutable pointer.
    pub fn is_resized(&self, storage: &Storage, bytes: u64) -> bool {
        storage.bytes() != bytes || storage.is_resized_since(self.resizes)
    }

    /// Its storage, if that is alive and still has this value.
    pub fn original(&self, value: ValueId) -> Option<Storage> {
        self.storage.as_ref().filter(|_| self.current == value)?.upgrade()
    }
}

pub(crate) struct Slots {
    watcher: Watcher,
    all: PrimaryMap<SlotId, Slot>,
    by_storage: FxHashMap<StorageId, SlotId>,
    /// Those whose storages were alive when last looked at.
    pub(super) alive: Vec<SlotId>,
    /// Work done since then, which pays for the next look.
    pub(super) credit: usize,
    /// Those that a budget counts, oldest first, and how many it has looked at since it looked at all.
    pub(super) counted: Vec<SlotId>,
    pub(super) polled: usize,
    /// Those whose held values were read last, in a ring.
    last_read: SmallVec<[SlotId; LAST_READ]>,
    reads: usize,
}

impl Slots {
    pub fn new(watcher: Watcher, capacity: usize) -> Self {
        Self {
            watcher,
            all: PrimaryMap::with_capacity(capacity),
            by_storage: FxHashMap::with_capacity_and_hasher(capacity.min(56), FxBuildHasher),
            alive: Vec::with_capacity(capacity.min(56)),
            credit: 0,
            counted: Vec::new(),
            polled: 0,
            last_read: SmallVec::new(),
            reads: 0,
        }
    }

    pub fn watcher(&self) -> &Watcher {
        &self.watcher
    }

    pub fn find(&self, storage: StorageId) -> Option<SlotId> {
        self.by_storage.get(&storage).copied()
    }

    pub fn add(&mut self, storage: &Storage, current: ValueId, is_live: bool) -> SlotId {
        let slot = self.all.push(Slot { current, is_live, ..Slot::default() });
        self.attach(slot, storage);
        slot
    }

    /// Gives a slot a storage, in place of any that it had.
    pub fn attach(&mut self, slot: SlotId, storage: &Storage) {
        self.forget(slot);
        self.all[slot].storage = Some(storage.downgrade());
        self.by_storage.insert(storage.id(), slot);
        self.alive.push(slot);
    }

    pub fn watch(&mut self, slot: SlotId, storage: &Storage) {
        if self.follow(slot, storage) || !storage.is_watched() {
            storage.watch();
        }
    }

    /// Has the tape told of a write if anything sets the hook. Returns whether it is the first to ask.
    pub fn follow(&mut self, slot: SlotId, storage: &Storage) -> bool {
        if std::mem::replace(&mut self.all[slot].is_watched, true) {
            return false;
        }
        self.all[slot].resizes = sys::resizes();
        watch::add(storage.id(), &self.watcher)
    }

    /// A recorded operator reads a slot's held value, which is not empty.
    pub fn note_read(&mut self, slot: SlotId) {
        if !self.last_read.contains(&slot) {
            match self.last_read.get_mut(self.reads % LAST_READ) {
                Some(oldest) => *oldest = slot,
                None => self.last_read.push(slot),
            }
            self.reads += 1;
        }
    }

    /// Whether the program has freed the memory of a value that was read lately. It says so once.
    pub fn take_news_of_freeing(&mut self) -> bool {
        let is_freed =
            |&slot: &SlotId| self.all[slot].storage.as_ref().is_some_and(|it| it.bytes() == 0);
        let is_any_freed = self.last_read.iter().any(is_freed);
        if is_any_freed {
            (self.last_read, self.reads) = Default::default();
        }
        is_any_freed
    }

    /// The watch has fired, and has forgotten this tape.
    pub fn note_fired(&mut self, slot: SlotId) {
        self.all[slot].is_watched = false;
    }

    pub fn forget(&mut self, slot: SlotId) {
        if let Some(storage) = self.all[slot].storage.take() {
            self.by_storage.remove(&storage.id());
            if std::mem::take(&mut self.all[slot].is_watched) {
                watch::remove(&storage, &self.watcher);
            }
        }
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        self.all.keys().for_each(|slot| self.forget(slot));
    }
}

impl Index<SlotId> for Slots {
    type Output = Slot;

    fn index(&self, slot: SlotId) -> &Slot {
        &self.all[slot]
    }
}

impl IndexMut<SlotId> for Slots {
    fn index_mut(&mut self, slot: SlotId) -> &mut Slot {
        &mut self.all[slot]
    }
}

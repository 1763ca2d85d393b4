//! The handle to a value in a swap group's care.

use std::sync::{Arc, Mutex, Weak};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::item::{ItemId, Ticket};
use super::lane::SharedLane;
use super::lanes::GroupHandle;
use crate::lock::lock;
use crate::profile::Charge;
use crate::sys::{Excerpt, Failure, Storage, StorageId, WeakStorage};
use remat_plan::graph::Footprint;

/// Every stash by its storage, so that a storage that several regions save moves once.
static STASHES: Mutex<FxHashMap<StorageId, Weak<Stash>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// Dropping it frees the value, wherever it is.
pub(crate) struct Stash {
    lane: Arc<SharedLane>,
    item: ItemId,
    /// Keeps the key in `STASHES` from being reused.
    original: WeakStorage,
}

impl Stash {
    /// The value leaves at the group's next call, or later if something else still uses it then.
    pub fn new(group: &GroupHandle, storage: Storage, ticket: Ticket) -> Arc<Self> {
        let known = lock(&STASHES).get(&storage.id()).and_then(Weak::upgrade);
        let Some(stash) = known else {
            return Self::in_lane(group.lane(ticket.stream.device), storage, ticket);
        };
        stash.lane.lock().share(stash.item, &ticket);
        stash
    }

    fn in_lane(lane: Arc<SharedLane>, storage: Storage, ticket: Ticket) -> Arc<Self> {
        let original = storage.downgrade();
        let item = lane.lock().add(storage, ticket);
        let stash = Arc::new(Self { lane, item, original });
        lock(&STASHES).insert(stash.original.id(), Arc::downgrade(&stash));
        stash
    }

    pub fn original(&self) -> StorageId {
        self.original.id()
    }

    /// Puts a copy of this value in the same lane.
    pub fn sibling(&self, copy: Storage, charge: Option<Arc<Charge>>) -> Arc<Self> {
        let ticket = Ticket {
            charge,
            footprint: Footprint::Whole,
            is_scheduled: false,
            ..self.lane.lock().ticket(self.item).clone()
        };
        Self::in_lane(self.lane.clone(), copy, ticket)
    }

    /// Starts its copy out now, by itself.
    pub fn send(&self) {
        self.lane.lock().send_alone(self.item);
    }

    /// Waits for that copy, and frees the value's storage.
    pub fn finish_leaving(&self) {
        let mut lane = self.lane.lock();
        while let Some(wait) = lane.finish_alone(self.item) {
            lane.unlocked(wait);
        }
    }

    /// Its storage, if it has not been sent, or its copy has failed.
    pub fn if_stayed(&self) -> Option<Storage> {
        self.lane.lock().if_stayed(self.item)
    }

    /// Starts its copy back. After a failure, the fetch tries again and reports it.
    pub fn prefetch(&self) {
        self.lane.lock().prefetch_item(self.item);
    }

    /// The value, ready for use on the current stream by the node `sequence`.
    pub fn fetch(&self, sequence: u64) -> Result<(Storage, Option<Arc<Excerpt>>), Failure> {
        let mut lane = self.lane.lock();
        while let Some(wait) = lane.request(self.item, sequence)? {
            lane.unlocked(wait);
        }
        lane.fetch(self.item, sequence)
    }
}

impl Drop for Stash {
    fn drop(&mut self) {
        self.lane.lock().remove(self.item);
        let mut stashes = lock(&STASHES);
        if stashes.get(&self.original.id()).is_some_and(|known| std::ptr::eq(known.as_ptr(), self))
        {
            stashes.remove(&self.original.id());
        }
    }
}

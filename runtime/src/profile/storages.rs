//! Every storage that a step has made, from the moment of its birth to that of its death.
//!
//! Nothing announces a death. Most values die just after an operator has used them, so those are
//! looked at first. The rest are looked at when the allocator has less than this expects.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tch::Kind;

use super::gauges::Level;
use crate::sys::{Device, Storage, StorageId, WeakStorage};
use cranelift_entity::{PrimaryMap, entity_impl};
use remat_plan::graph::Operator;

/// A value that the step has made.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EntryId(u32);
entity_impl!(EntryId, "e");

/// A shape with a type.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FormId(u32);
entity_impl!(FormId);

/// A name in a report.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LayerId(u32);
entity_impl!(LayerId);

/// The moment of something that has not happened in the step.
pub(crate) const NEVER: usize = usize::MAX;
const RECENT: usize = 24;
/// One search for missing bytes looks at this many of the largest values.
const MOST_SEARCHED: usize = 4096;

/// The part of the program that a value or an operator belongs to.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Origin {
    /// The row of the innermost region.
    pub row: Option<u32>,
    pub layer: Option<LayerId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Birth {
    /// From an operator outside backward.
    Program,
    Backward,
    Replay,
    /// A buffer that remat has filled with something that backward needs.
    Copy,
}

#[derive(Clone)]
pub(crate) struct Entry {
    /// `None` for a buffer with several values in it.
    pub operator: Option<&'static Operator>,
    pub form: Option<FormId>,
    pub origin: Origin,
    pub birth: Birth,
    pub device: Device,
    pub bytes: u64,
    /// The first moment at which it is there, and the first at which it is not.
    pub born: usize,
    pub died: usize,
    pub died_in_backward: bool,
    /// It is made of weights alone, as autocast's copies are.
    pub is_weight: bool,
}

impl Entry {
    pub fn new(storage: &Storage, birth: Birth, born: usize) -> Self {
        Self {
            operator: None,
            form: None,
            origin: Origin::default(),
            birth,
            device: storage.device(),
            bytes: storage.bytes(),
            born,
            died: NEVER,
            died_in_backward: false,
            is_weight: false,
        }
    }
}

pub(crate) type Form = (SmallVec<[i64; 4]>, Kind);

#[derive(Default)]
pub(crate) struct Storages {
    pub entries: PrimaryMap<EntryId, Entry>,
    pub forms: PrimaryMap<FormId, Form>,
    known_forms: FxHashMap<Form, FormId>,
    by_storage: FxHashMap<StorageId, EntryId>,
    /// While there is a weak reference, no other storage gets the id.
    alive: FxHashMap<EntryId, WeakStorage>,
    by_size: BTreeSet<(Reverse<u64>, EntryId)>,
    recent: VecDeque<EntryId>,
    /// The bytes alive on the accelerators, and on the CPU.
    pub bytes: [i64; 2],
    /// How far those were above the level at the last poll.
    surplus: [i64; 2],
    polls_since_sweep: usize,
}

impl Storages {
    pub fn find(&self, storage: StorageId) -> Option<EntryId> {
        self.by_storage.get(&storage).copied()
    }

    pub fn form(&mut self, shape: &[i64], kind: Kind) -> FormId {
        let form = (SmallVec::from_slice(shape), kind);
        *self.known_forms.entry(form).or_insert_with_key(|form| self.forms.push(form.clone()))
    }

    /// A storage that is known already has been resized, which ends its old value.
    pub fn add(&mut self, storage: &Storage, entry: Entry) -> EntryId {
        if let Some(old) = self.find(storage.id()) {
            self.bury(old, entry.born, false);
        }
        let bytes = entry.bytes;
        self.bytes[usize::from(entry.device.is_cpu())] += bytes as i64;
        let id = self.entries.push(entry);
        self.by_storage.insert(storage.id(), id);
        self.alive.insert(id, storage.downgrade());
        self.by_size.insert((Reverse(bytes), id));
        self.touch(id);
        id
    }

    pub fn touch(&mut self, id: EntryId) {
        if self.recent.len() == RECENT {
            self.recent.pop_front();
        }
        self.recent.push_back(id);
    }

    fn bury(&mut self, id: EntryId, moment: usize, in_backward: bool) {
        let Some(storage) = self.alive.remove(&id) else { return };
        let entry = &mut self.entries[id];
        (entry.died, entry.died_in_backward) = (moment, in_backward);
        self.bytes[usize::from(entry.device.is_cpu())] -= entry.bytes as i64;
        self.by_storage.remove(&storage.id());
        self.by_size.remove(&(Reverse(entry.bytes), id));
    }

    fn is_dead(&self, id: EntryId) -> bool {
        self.alive.get(&id).is_none_or(|storage| storage.owners() == 0)
    }

    fn surplus_at(&self, level: Level) -> [i64; 2] {
        [self.bytes[0] - level.accelerator_bytes, self.bytes[1] - level.cpu_bytes]
    }

    /// Finds the values that are gone at this moment.
    pub fn poll(&mut self, moment: usize, level: Level, in_backward: bool) {
        let mut recent = std::mem::take(&mut self.recent);
        recent.retain(|&id| {
            let is_dead = self.is_dead(id);
            if is_dead {
                self.bury(id, moment, in_backward);
            }
            !is_dead
        });
        self.recent = recent;

        self.polls_since_sweep += 1;
        let now = self.surplus_at(level);
        let mut missing = [0, 1].map(|side| now[side] - self.surplus[side]);
        if self.polls_since_sweep > self.alive.len() {
            self.sweep(moment, in_backward);
        } else if missing.iter().any(|&bytes| bytes > 0) {
            let mut dead = Vec::new();
            for &(Reverse(bytes), id) in self.by_size.iter().take(MOST_SEARCHED) {
                if self.is_dead(id) {
                    dead.push(id);
                    missing[usize::from(self.entries[id].device.is_cpu())] -= bytes as i64;
                    if missing.iter().all(|&bytes| bytes <= 0) {
                        break;
                    }
                }
            }
            dead.into_iter().for_each(|id| self.bury(id, moment, in_backward));
        }
        self.surplus = self.surplus_at(level);
    }

    /// Looks at every value.
    pub fn sweep(&mut self, moment: usize, in_backward: bool) {
        self.polls_since_sweep = 0;
        let all = self.by_size.iter().map(|&(_, id)| id);
        for id in Vec::from_iter(all.filter(|&id| self.is_dead(id))) {
            self.bury(id, moment, in_backward);
        }
    }
}

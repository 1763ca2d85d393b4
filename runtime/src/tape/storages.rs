//! Follows the program's storages, as they appear, are written to and are dropped.

use std::sync::Arc;

use remat_plan::graph::{Footprint, Operator, Reason, ScopeId, ValueId};
use remat_plan::{Place, Retention, Verdict};
use smallvec::SmallVec;

use super::records::{Note, describe};
use super::slots::SlotId;
use super::state::State;
use crate::sys::{Storage, TensorFacts};

/// Tensors die young, so a budget looks at this many of the newest before each operator.
const NEWEST: usize = 32;

impl State {
    pub fn add_slot(&mut self, storage: &Storage, value: ValueId) -> SlotId {
        let slot = self.slots.add(storage, value, self.graph[value].producer.is_some());
        self.notes[value].slot = slot;
        slot
    }

    /// Adds a storage that no recorded operator made.
    pub fn add_unrecorded(
        &mut self,
        (facts, storage): (&TensorFacts, &Storage),
        operator: Option<&'static Operator>,
        reason: Reason,
        scope: ScopeId,
    ) -> SlotId {
        let info = self.describes.then(|| Arc::new(describe(facts, operator)));
        let footprint = Footprint::NONE;
        self.notes.push(Note { reason, operator, footprint, scope, info, ..Note::default() });
        let value = self.graph.add_input(facts.storage_bytes());
        self.add_slot(storage, value)
    }

    /// The slot of a storage that no tensor is at hand for, unless it has been resized.
    pub fn slot_for(&mut self, storage: &Storage, scope: ScopeId) -> Option<SlotId> {
        let slot = self.slots.find(storage.id()).unwrap_or_else(|| {
            self.notes.push(Note {
                reason: Reason::Input,
                footprint: Footprint::NONE,
                scope,
                ..Note::default()
            });
            let value = self.graph.add_input(storage.bytes());
            self.add_slot(storage, value)
        });
        (self.graph[self.slots[slot].current].bytes == storage.bytes()).then_some(slot)
    }

    /// Under a budget, counts a storage that an operator has just made.
    pub fn admit(&mut self, slot: SlotId, storage: &Storage) {
        let Some(budget) = &mut self.budget else { return };
        self.slots[slot].is_counted = true;
        self.slots.counted.push(slot);
        budget.arrive(
            &self.graph,
            &mut self.planner.evictor,
            self.slots[slot].current,
            storage.bytes(),
        );
    }

    /// The program can no longer use a slot's value, or has no more need of its producer for that.
    pub(super) fn end_life(&mut self, slot: SlotId) {
        if std::mem::take(&mut self.slots[slot].is_live) {
            let value = self.slots[slot].current;
            self.edit(|graph, unneeded| graph.release(value, unneeded));
        }
    }

    /// A slot's value has been replayed or swapped back into this storage. That becomes the slot's, so
    /// that writes to it are seen, and a graph that is being built can drop a replayed value again.
    pub fn adopt(&mut self, slot: SlotId, storage: &Storage) {
        if self.slots.find(storage.id()).is_some() {
            return;
        }
        self.slots.attach(slot, storage);
        self.slots.watch(slot, storage);
        let value = self.slots[slot].current;
        if self.is_open
            && self.graph[value].producer.is_some()
            && !std::mem::replace(&mut self.slots[slot].is_live, true)
        {
            self.graph.retain(value);
        }
    }

    /// A slot has a new value. If that has a producer, it comes with the reference for being live.
    pub fn succeed(&mut self, slot: SlotId, new: ValueId, storage: &Storage) {
        let old = self.slots[slot].current;
        if let Some(scope) = self.graph[old].saved_in {
            self.graph.save(new, scope);
            self.edit(|graph, unneeded| graph.unsave(old, unneeded));
        }
        self.end_life(slot);
        self.slots[slot].set_current(new);
        self.slots[slot].is_live = self.graph[new].producer.is_some();
        if self.places.resident(old).is_some_and(|held| held.id() == storage.id()) {
            self.free(old);
        }
        if let Some(budget) = self.budget.as_mut().filter(|_| self.slots[slot].is_counted) {
            self.planner.overwritten(&self.graph, old);
            budget.let_go(&self.graph, &mut self.planner, old, Retention::Drop);
            budget.arrive(&self.graph, &mut self.planner.evictor, new, 0);
        }
    }

    /// Something that the tape cannot repeat is about to write to a slot. Returns its old value if
    /// that is held there and still needed, and so has to be rescued.
    #[must_use]
    pub fn overwrite(&mut self, slot: SlotId, storage: &Storage) -> Option<ValueId> {
        let old = self.slots[slot].current;
        let (is_held, is_saved) =
            (self.graph[old].producer.is_none(), self.graph[old].saved_in.is_some());
        let note = &self.notes[old];
        self.notes.push(Note {
            reason: if is_held { note.reason } else { Reason::Pointer },
            footprint: if is_saved { note.footprint.clone() } else { Footprint::NONE },
            verdict: note.verdict,
            operator: note.operator,
            ..note.successor(note.scope)
        });
        self.has_forced_values |= !is_held;
        let new = self.graph.add_input(storage.bytes());
        let is_there = self.places.source(old).is_some_and(|it| it.id() == Some(storage.id()));
        if is_held && is_saved && is_there {
            self.put_alongside(old, new);
        }
        self.succeed(slot, new, storage);
        if is_saved {
            self.hold(new, storage);
        }
        (is_held && self.graph[old].is_needed()).then_some(old)
    }

    /// Nothing announces that the program has dropped a storage. So this looks at some slots, from the
    /// `first` on, and takes those off their list. Returns their values.
    fn find_dropped(&mut self, slots: &mut Vec<SlotId>, first: usize) -> SmallVec<[ValueId; 4]> {
        // A budget holds each result at once, so one owner may be the tape.
        let is_dropped = |slot: &mut SlotId| {
            let slot = &self.slots[*slot];
            slot.owners()
                <= u32::from(slot.is_counted && self.places.of(slot.current) != Place::Absent)
        };
        let dropped: SmallVec<[SlotId; 4]> = slots.extract_if(first.., is_dropped).collect();
        dropped.into_iter().map(|slot| self.retire(slot)).collect()
    }

    fn retire(&mut self, slot: SlotId) -> ValueId {
        self.end_life(slot);
        self.slots.forget(slot);
        let (value, is_stray) = (self.slots[slot].current, self.slots[slot].is_stray);
        if let (true, Some(budget)) =
            (std::mem::take(&mut self.slots[slot].is_counted), &mut self.budget)
        {
            let retention = match self.notes[value].verdict {
                Some(Verdict::Recompute) => Retention::Drop,
                Some(Verdict::Keep) => Retention::Stay,
                _ if is_stray => Retention::Stay,
                Some(Verdict::Swap) => Retention::Leave,
                _ => Retention::by_default(self.graph[value].saved_in.is_some()),
            };
            budget.let_go(&self.graph, &mut self.planner, value, retention);
        }
        value
    }

    /// Now and then, lets go of what only dead tensors needed.
    pub fn sweep(&mut self) {
        self.slots.credit += 1;
        if 2 * self.slots.credit >= self.slots.alive.len() + 32 {
            let mut alive = std::mem::take(&mut self.slots.alive);
            alive.retain(|&slot| !self.slots[slot].is_counted);
            self.find_dropped(&mut alive, 0);
            (self.slots.alive, self.slots.credit) = (alive, 0);
        }
    }

    /// Finds the results that the program has left to a budget: among the newest, and now and then
    /// among all.
    pub fn poll(&mut self, at_all: bool) -> SmallVec<[ValueId; 4]> {
        let mut counted = std::mem::take(&mut self.slots.counted);
        self.slots.polled += NEWEST;
        let mut first = counted.len().saturating_sub(NEWEST);
        if at_all || self.slots.polled >= counted.len() {
            (first, self.slots.polled) = (0, 0);
        }
        let dropped = self.find_dropped(&mut counted, first);
        self.slots.counted = counted;
        dropped
    }

    /// The slots whose storages may be alive, some of them twice.
    pub fn open_slots(&self) -> Vec<SlotId> {
        [&self.slots.alive[..], &self.slots.counted].concat()
    }

    /// No later operator is recorded, so only what autograd has saved is still of use.
    pub fn end_forward(&mut self) {
        let open = self.open_slots();
        open.iter().for_each(|&slot| self.end_life(slot));
        self.note_end();
        for slot in open {
            let is_of_use =
                self.slots[slot].owners() > 0 && self.graph[self.slots[slot].current].is_needed();
            // A budget still has to see a result of the call die, even one that backward does not need.
            if !is_of_use && !self.slots[slot].is_counted {
                self.slots.forget(slot);
            }
        }
    }
}

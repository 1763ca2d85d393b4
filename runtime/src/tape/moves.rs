//! Every change of a value's place. None runs a kernel or waits.
//!
//! Where there is a choice, the planner makes it, and the executor calls here once it has done the slow
//! part. Where there is none, the tape calls here by itself: a value with no producer is held while it
//! is needed, and no value is held that is not.

use std::sync::Arc;

use remat_plan::Place;
use remat_plan::graph::{Footprint, Graph, Reason, Unneeded, ValueId};
use smallvec::SmallVec;

use super::places::Holding;
use super::records::Note;
use super::source::Location;
use super::state::State;
use super::watch;
use crate::profile::{Change, Charge, Event};
use crate::swap::{Stash, Ticket};
use crate::sys::{Excerpt, Failure, Request, Spare, Storage};

impl State {
    fn put(&mut self, value: ValueId, storage: Storage, charge: Option<Arc<Charge>>) {
        self.places.0[value] =
            Some(Holding { location: Location::Here(storage), excerpt: None, charge });
    }

    /// Puts a storage that is held for a value on the report.
    fn charge(&self, value: ValueId, storage: &Storage) -> Option<Arc<Charge>> {
        let Note { info, reason, .. } = &self.notes[value];
        let charge = self.account(value).keep(storage, info.clone(), *reason)?;
        if !self.is_open {
            charge.emit(Change::Confirmed);
        }
        Some(charge)
    }

    /// Changes the graph. Whatever that leaves unneeded becomes absent.
    pub fn edit(&mut self, change: impl FnOnce(&mut Graph, &mut dyn FnMut(Unneeded))) {
        let mut values = SmallVec::<[ValueId; 8]>::new();
        change(&mut self.graph, &mut |unneeded| match unneeded {
            Unneeded::Op(op) => self.calls[op].recipe = None,
            Unneeded::Value(value) => values.push(value),
        });
        for value in values {
            self.release(value);
            self.planner.forget(&self.graph, value);
        }
    }

    fn release(&mut self, value: ValueId) {
        if self.places.0[value].is_some() {
            self.places.0[value] = None;
        }
    }

    /// To absent, unless the value has no producer.
    pub fn free(&mut self, value: ValueId) {
        if self.graph[value].producer.is_some() {
            self.release(value);
        }
    }

    /// Reports a saved value as dropped, once.
    pub fn note_dropped(&mut self, value: ValueId) {
        let facts = &self.graph[value];
        if facts.saved_in.is_some()
            && self.places.of(value) == Place::Absent
            && !std::mem::replace(&mut self.notes[value].was_dropped, true)
        {
            self.account(value).emit(Event::Dropped(facts.bytes));
        }
    }

    /// From absent to resident, if the value has no producer.
    pub fn hold(&mut self, value: ValueId, storage: &Storage) {
        if self.graph[value].producer.is_none() && self.places.of(value) == Place::Absent {
            self.slots.credit += (self.graph[value].bytes >> 12) as usize;
            let is_parameter = self.slot(value).is_parameter;
            let charge = if is_parameter { None } else { self.charge(value, storage) };
            self.put(value, storage.clone(), charge);
        }
    }

    /// To resident, and the value loses its producer.
    pub fn keep(&mut self, value: ValueId, storage: &Storage, reason: Reason) {
        if self.graph[value].producer.is_none() || !self.graph[value].is_needed() {
            return;
        }
        self.edit(|graph, unneeded| graph.detach(value, unneeded));
        self.release(value);
        self.notes[value].reason = reason;
        self.notes[value].has_unchecked_readers = self.graph.consumers(value).next().is_some();
        self.has_forced_values |= reason.is_forced();
        if self.slot(value).current == value {
            self.end_life(self.notes[value].slot);
        }
        if self.graph[value].is_needed() {
            self.hold(value, storage);
        }
    }

    /// To resident, in a storage that the program has too. So it is on no report yet.
    pub fn share(&mut self, value: ValueId, storage: Storage) {
        if self.graph[value].is_needed() {
            self.put(value, storage, None);
        }
    }

    /// The program has let go of such a value, and a budget still holds it.
    pub fn take_over(&mut self, value: ValueId) {
        if let Some(storage) = self.places.resident(value).cloned()
            && self.graph[value].producer.is_some()
        {
            self.put(value, storage.clone(), self.charge(value, &storage));
        }
    }

    /// To resident, as a replay's result, unless another thread has changed its mind meanwhile.
    pub fn put_replayed(&mut self, value: ValueId, storage: Storage) {
        let facts = &self.graph[value];
        if facts.is_needed() && facts.producer.is_some() && self.places.of(value) != Place::Resident
        {
            let charge = self.account(value).recompute(storage.bytes());
            self.put(value, storage, charge);
        }
    }

    /// `new` is where `old` is: in a storage that is about to get the new contents.
    pub(super) fn put_alongside(&mut self, old: ValueId, new: ValueId) {
        self.places.0[new] = self.places.0[old].clone();
    }

    /// Into a copy, since its storage is about to change. A value that is offloaded stays so.
    pub fn put_copy(&mut self, value: ValueId, copy: Result<(Storage, Option<Excerpt>), Failure>) {
        let charge = copy.as_ref().ok().and_then(|(copy, _)| self.charge(value, copy));
        let (location, excerpt) = match (copy, self.places.stash(value)) {
            (Err(cause), _) => (Location::Lost(cause.to_string().into()), None),
            (Ok((copy, excerpt)), Some(stash)) => {
                (Location::Stashed(stash.sibling(copy, charge.clone())), excerpt)
            }
            (Ok((copy, excerpt)), None) => (Location::Here(copy), excerpt),
        };
        self.places.0[value] = Some(Holding { location, excerpt: excerpt.map(Arc::new), charge });
    }

    /// From resident to offloaded. A value that `is_scheduled` travels only when an action says so.
    pub fn stash(&mut self, value: ValueId, is_scheduled: bool) {
        // Once it is back, a write finds every tape that knows it by the watch, and they may need all of it.
        let is_shared = self.original(value).is_some_and(|storage| {
            self.slots.watch(self.notes[value].slot, &storage);
            watch::all(storage.id(), 1).is_none()
        });
        // Any node may start a replay that reads it.
        let sequences = match self.graph.is_only_saved(value) {
            _ if is_scheduled => 0..=u64::MAX,
            true => self.slot(value).savers.clone().unwrap_or(u64::MAX..=u64::MAX),
            false => self.first_sequence..=self.last_saver,
        };
        let account = self.account(value).clone();
        if let Some(route) = &self.route
            && let Some(Holding { location, excerpt, charge }) = &mut self.places.0[value]
            && let Location::Here(storage) = location
            && let Ok(stream) = self.streams.or_current(storage.device())
        {
            let is_whole = is_scheduled || is_shared || excerpt.is_some();
            let footprint =
                if is_whole { Footprint::Whole } else { self.notes[value].footprint.clone() };
            let charge = charge.clone();
            let ticket = Ticket { stream, sequences, footprint, is_scheduled, account, charge };
            *location = Location::Stashed(Stash::new(&route.group, storage.clone(), ticket));
        }
    }

    /// From the block at `address` to another, out of a request's way. Returns whether it has moved.
    pub fn relocate(
        &mut self,
        value: ValueId,
        address: u64,
        request: &Request,
        spare: &mut Spare,
    ) -> bool {
        let Some(Holding { location: Location::Here(storage), .. }) = &mut self.places.0[value]
        else {
            return false;
        };
        storage.movable_block() == Some(address) && request.relocate(storage, spare)
    }

    /// From offloaded to resident, since it has come back, or has never left.
    pub fn put_back(&mut self, value: ValueId, storage: Storage) {
        if self.places.of(value) == Place::Offloaded {
            self.put(value, storage, self.places.charge(value));
        }
    }
}

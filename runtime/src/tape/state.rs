//! A tape's state, and the edits that keep its graph, its slots and its residency in step.
//!
//! No edit runs a kernel or waits. Whatever does is a step in the planner's schedule.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use smallvec::SmallVec;

use super::records::{ComputeStreams, Entered, Note, Recorded, Route, Turn, describe};
use super::slots::{SlotId, Slots};
use super::usage::Usage;
use super::watch::Watcher;
use crate::graph::reason::{self, Reason};
use crate::graph::{Capacity, Footprint, Graph, OpId, Operator, ScopeId, Table, Unneeded, ValueId};
use crate::lock::{Guard, Ranked, TAPE};
use crate::plan::{Limits, Place, Planner, Retention};
use crate::report::{Account, Charge, Event};
use crate::residency::Residency;
use crate::sys::{self, Device, Storage, TensorFacts, Thread};

// The size of this thread's last graph. The next is usually alike, and then never has to grow.
thread_local!(static CAPACITY: Cell<Capacity> = Cell::default());

pub(crate) type Tape = Ranked<State, TAPE>;
pub(crate) type Locked<'a> = Guard<'a, State, TAPE>;

pub(crate) fn tape_of(watcher: &Watcher) -> Option<Arc<Tape>> {
    watcher.upgrade()?.downcast().ok()
}

pub(crate) struct State {
    pub graph: Graph,
    pub planner: Planner,
    pub residency: Residency,
    pub slots: Slots,
    pub notes: Table<ValueId, Note>,
    pub calls: Table<OpId, Recorded>,
    pub scopes: Table<ScopeId, Entered>,
    pub route: Option<Route>,
    pub usage: Option<Box<Usage>>,
    pub streams: ComputeStreams,
    pub turn: Turn,
    /// Forward's thread, if a replay has to run there.
    pub bound_to: Option<Thread>,
    /// Each keeps the recorder on for one thread, outside regions too.
    pub recorders: Vec<Arc<()>>,
    pub first_sequence: u64,
    pub last_saver: u64,
    /// How many tensors autograd has saved here, and how many of those it still has.
    pub saves: usize,
    pub packs: usize,
    /// Once the region has ended: the bytes that it has been forced to hold, and those that it has dropped.
    pub balance: Option<(u64, u64)>,
    pub verify: bool,
    /// Whether anything will ask which operator made a value.
    pub describes: bool,
    pub is_open: bool,
    pub has_forced_values: bool,
    /// The last node to ask for a value is of a graph of higher order.
    pub is_revisited: bool,
}

impl State {
    pub fn new_tape(
        root: Entered,
        limits: Limits,
        route: Option<Route>,
        verify: bool,
    ) -> Arc<Tape> {
        let (first_sequence, capacity) = (sys::next_sequence(), CAPACITY.get());
        let describes =
            root.account.is_some() || route.as_ref().is_some_and(|route| !route.filters.is_empty());
        let asked = root.spec.options.budget.filter(|_| limits.budget.is_some());
        let mut scopes = Table::with_capacity(1);
        scopes.push(root);
        let tape = Arc::new_cyclic(|me: &Weak<Tape>| {
            Tape::new(Self {
                graph: Graph::with_capacity(capacity),
                planner: Planner::new(limits),
                residency: Residency::with_capacity(capacity.values),
                slots: Slots::new(me.clone(), capacity.values),
                notes: Table::with_capacity(capacity.values),
                calls: Table::with_capacity(capacity.ops),
                scopes,
                route,
                usage: None,
                streams: ComputeStreams::default(),
                turn: Turn::default(),
                bound_to: None,
                recorders: Vec::new(),
                first_sequence,
                last_saver: first_sequence,
                saves: 0,
                packs: 0,
                balance: None,
                verify,
                describes,
                is_open: true,
                has_forced_values: false,
                is_revisited: false,
            })
        });
        if let Some(asked) = asked {
            let watcher = Arc::downgrade(&tape);
            tape.lock().usage = Some(Box::new(Usage::new(asked, limits, watcher)));
        }
        tape
    }

    pub fn root(&self) -> &Entered {
        &self.scopes[ScopeId::ROOT]
    }

    /// The devices that its budget is for, as far as its operators have shown.
    pub fn budget_devices(&self) -> &[Device] {
        self.usage.as_ref().and_then(|usage| usage.readings.as_ref()).map_or(&[], |it| &it.devices)
    }

    pub fn add_scope(&mut self, parent: ScopeId, region: Entered) -> ScopeId {
        self.scopes.push(region);
        self.graph.scopes.add(parent)
    }

    pub fn account(&self, value: ValueId) -> Option<&Account> {
        self.scopes[self.notes[value].scope].account.as_ref()
    }

    /// The storage that forward made for a value, if the program still has it, unchanged.
    pub fn original(&self, value: ValueId) -> Option<Storage> {
        self.slots[self.notes[value].slot].original(value)
    }

    /// Whether a value's storage has been resized while it had that value, and so may have lost it.
    pub fn is_resized(&self, value: ValueId, storage: &Storage) -> bool {
        let slot = &self.slots[self.notes[value].slot];
        slot.current == value
            && slot.id() == Some(storage.id())
            && slot.is_resized(storage, self.graph[value].bytes)
    }

    /// The same for a held value, unless its storage has only grown, and so kept its contents.
    pub fn is_emptied(&self, value: ValueId, storage: &Storage) -> bool {
        let facts = &self.graph[value];
        facts.producer.is_none()
            && storage.bytes() <= facts.bytes
            && self.is_resized(value, storage)
    }

    /// Changes the graph, and lets go of whatever that leaves unneeded.
    pub fn edit(&mut self, change: impl FnOnce(&mut Graph, &mut dyn FnMut(Unneeded))) {
        let (mut values, has_budget) = (SmallVec::<[ValueId; 8]>::new(), self.usage.is_some());
        change(&mut self.graph, &mut |unneeded| match unneeded {
            Unneeded::Op(op) => self.calls[op].recipe = None,
            Unneeded::Value(value) => {
                self.residency.release(value);
                if has_budget {
                    values.push(value);
                }
            }
        });
        values.into_iter().for_each(|value| self.planner.forget(&self.graph, value));
    }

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
        self.notes.push(Note {
            reason,
            operator,
            footprint: Footprint::NONE,
            ..Note::new(scope, info)
        });
        let value = self.graph.add_input(facts.storage_bytes());
        self.add_slot(storage, value)
    }

    /// Under a budget, counts a storage that an operator has just made.
    pub fn admit(&mut self, slot: SlotId, storage: &Storage) {
        let Some(usage) = &mut self.usage else { return };
        usage
            .trace
            .steps
            .last_mut()
            .into_iter()
            .for_each(|step| step.result_bytes += storage.bytes());
        usage.in_use.push(slot);
        usage.arrive(&self.graph, &mut self.planner, slot, self.slots[slot].current);
    }

    /// Puts a storage that is held for a value on the report.
    pub fn charge(&self, value: ValueId, storage: &Storage) -> Option<Arc<Charge>> {
        let Note { info, reason, .. } = &self.notes[value];
        let charge = self.account(value)?.keep(storage, info.clone(), reason)?;
        if !self.is_open {
            charge.confirm();
        }
        Some(charge)
    }

    /// Reports a saved value as dropped, once.
    pub fn note_dropped(&mut self, value: ValueId) {
        if self.graph[value].saved_in.is_some()
            && !std::mem::replace(&mut self.notes[value].was_dropped, true)
        {
            self.account(value)
                .inspect(|account| account.emit(Event::Dropped { bytes: self.graph[value].bytes }));
        }
    }

    /// Makes sure that a value is held, if it cannot be recomputed.
    pub fn hold(&mut self, value: ValueId, storage: &Storage) {
        if self.graph[value].producer.is_none() && self.residency.place(value) == Place::Absent {
            self.slots.credit += (self.graph[value].bytes >> 12) as usize;
            let is_parameter = self.slots[self.notes[value].slot].is_parameter;
            let charge = if is_parameter { None } else { self.charge(value, storage) };
            self.residency.put(value, storage.clone(), charge);
        }
    }

    /// Holds a value from now on, rather than recompute it.
    pub fn keep(&mut self, value: ValueId, storage: &Storage, reason: Reason) {
        if self.graph[value].producer.is_none() || !self.graph[value].is_needed() {
            return;
        }
        self.edit(|graph, unneeded| graph.detach(value, unneeded));
        self.residency.release(value);
        self.notes[value].reason = reason;
        self.notes[value].has_unchecked_readers = self.graph.consumers(value).next().is_some();
        self.has_forced_values |= reason::is_forced(reason);
        if self.slots[self.notes[value].slot].current == value {
            self.end_life(self.notes[value].slot);
        }
        if self.graph[value].is_needed() {
            self.hold(value, storage);
        }
    }

    /// The program can no longer use a slot's value, or has no more need of its producer for that.
    pub fn end_life(&mut self, slot: SlotId) {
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
        if self.graph[old].producer.is_some() && self.residency.is_in(old, storage) {
            self.residency.release(old);
        }
        if let Some(usage) = self.usage.as_mut().filter(|usage| usage.born.contains_key(&slot)) {
            self.planner.overwritten(&self.graph, old);
            usage.let_go(&self.graph, &mut self.planner, old, Retention::Drop);
            usage.arrive(&self.graph, &mut self.planner, slot, new);
        }
    }

    /// Something that the tape cannot repeat is about to write to a slot. Returns its old value if
    /// that is held there and still needed, and so has to be rescued.
    #[must_use]
    pub fn overwrite(&mut self, slot: SlotId, storage: &Storage) -> Option<ValueId> {
        let old = self.slots[slot].current;
        let (is_held, is_saved) =
            (self.graph[old].producer.is_none(), self.graph[old].saved_in.is_some());
        let Note { scope, ref info, ref footprint, reason, verdict, operator, .. } =
            self.notes[old];
        let footprint = if is_saved { footprint.clone() } else { Footprint::NONE };
        let reason = if is_held { reason } else { reason::POINTER };
        self.notes.push(Note {
            slot,
            reason,
            verdict,
            operator,
            footprint,
            ..Note::new(scope, info.clone())
        });
        self.has_forced_values |= !is_held;
        let new = self.graph.add_input(storage.bytes());
        let is_there = self.residency.source(old).is_some_and(|it| it.id() == Some(storage.id()));
        if is_held && is_saved && is_there {
            self.residency.share(old, new);
        }
        self.succeed(slot, new, storage);
        if is_saved {
            self.hold(new, storage);
        }
        (is_held && self.graph[old].is_needed()).then_some(old)
    }

    /// Now and then, lets go of what only dead tensors needed.
    pub fn sweep(&mut self) {
        self.slots.credit += 1;
        if 2 * self.slots.credit < self.slots.alive.len() + 32 {
            return;
        }
        self.slots.credit = 0;
        let mut alive = std::mem::take(&mut self.slots.alive);
        alive.retain(|&slot| {
            let is_alive = self.slots[slot].owners() > 0;
            if !is_alive {
                self.end_life(slot);
                self.slots.forget(slot);
            }
            is_alive
        });
        self.slots.alive = alive;
    }

    /// No later operator is recorded, so only what autograd has saved is still of use.
    pub fn end_forward(&mut self) {
        CAPACITY.set(self.graph.capacity());
        let alive = std::mem::take(&mut self.slots.alive);
        alive.iter().for_each(|&slot| self.end_life(slot));
        self.is_open = false;
        for slot in alive {
            // A budget still has to see a result of the call die, even one that backward does not need.
            let is_counted =
                self.usage.as_ref().is_some_and(|usage| usage.born.contains_key(&slot));
            let is_of_use =
                self.slots[slot].owners() > 0 && self.graph[self.slots[slot].current].is_needed();
            if !is_of_use && !is_counted {
                self.slots.forget(slot);
            }
        }
    }
}

//! A tape's state. `storages.rs` and `moves.rs` have the edits that keep its parts in step.

use std::any::Any;
use std::cell::Cell;
use std::sync::{Arc, Weak};

use cranelift_entity::{PrimaryMap, SecondaryMap};
use remat_plan::graph::{Capacity, Graph, OpId, ScopeId, ValueId};
use remat_plan::{Evictor, Limits, Planner};

use super::places::Places;
use super::records::{ComputeStreams, Note, Recorded, Route, Turn};
use super::slots::{Slot, Slots};
use super::watch::Watcher;
use crate::budget::{self, Budgeted};
use crate::lock::{Guard, Ranked, TAPE};
use crate::profile::{Account, Entered};
use crate::sys::{self, Storage, Thread};

// The size of this thread's last graph. The next is usually alike, and then never has to grow.
thread_local!(static CAPACITY: Cell<Capacity> = Cell::default());

pub(crate) type Tape = Ranked<State, TAPE>;
pub(crate) type Locked<'a> = Guard<'a, State, TAPE>;

pub(crate) fn tape_of(watcher: &Watcher) -> Option<Arc<Tape>> {
    watcher.upgrade()?.downcast().ok()
}

/// The tapes that have a budget: those that a thread has made, or with `None` all.
pub(crate) fn with_budgets(thread: Option<Thread>) -> impl Iterator<Item = Arc<Tape>> {
    let holders = if budget::any() { budget::of_thread(thread) } else { Vec::new() };
    holders.into_iter().filter_map(|holder| (holder as Arc<dyn Any + Send + Sync>).downcast().ok())
}

pub(crate) struct State {
    pub graph: Graph,
    pub planner: Planner,
    pub places: Places,
    pub slots: Slots,
    pub notes: PrimaryMap<ValueId, Note>,
    pub calls: PrimaryMap<OpId, Recorded>,
    pub scopes: PrimaryMap<ScopeId, Entered>,
    pub route: Option<Route>,
    pub budget: Option<Box<Budgeted>>,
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
        let describes = root.account.is_profiled()
            || route.as_ref().is_some_and(|route| !route.filters.is_empty());
        let asked = root.spec.options.budget.filter(|_| limits.budget.is_some());

        Arc::new_cyclic(|me: &Weak<Tape>| {
            let budget =
                asked.map(|it| Box::new(Budgeted::new(root.clone(), it, limits, me.clone())));
            Tape::new(Self {
                graph: Graph::with_capacity(capacity),
                planner: Planner::new(limits),
                places: Places(SecondaryMap::with_capacity(capacity.values)),
                slots: Slots::new(me.clone(), capacity.values),
                notes: PrimaryMap::with_capacity(capacity.values),
                calls: PrimaryMap::with_capacity(capacity.ops),
                scopes: PrimaryMap::from_iter([root]),
                route,
                budget,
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
        })
    }

    pub fn root(&self) -> &Entered {
        &self.scopes[ScopeId::ROOT]
    }

    /// Its budget, with what that acts on.
    pub fn budgeted(&mut self) -> Option<(&mut Budgeted, &mut Graph, &mut Evictor)> {
        Some((self.budget.as_mut()?, &mut self.graph, &mut self.planner.evictor))
    }

    pub fn slot(&self, value: ValueId) -> &Slot {
        &self.slots[self.notes[value].slot]
    }

    pub fn add_scope(&mut self, parent: ScopeId, region: Entered) -> ScopeId {
        self.scopes.push(region);
        self.graph.scopes.add(parent)
    }

    pub fn account(&self, value: ValueId) -> &Account {
        &self.scopes[self.notes[value].scope].account
    }

    /// The storage that forward made for a value, if the program still has it, unchanged.
    pub fn original(&self, value: ValueId) -> Option<Storage> {
        self.slot(value).original(value)
    }

    /// Whether a value's storage has been resized while it had that value, and so may have lost it.
    pub fn is_resized(&self, value: ValueId, storage: &Storage) -> bool {
        let slot = self.slot(value);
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

    pub(super) fn note_end(&mut self) {
        CAPACITY.set(self.graph.capacity());
        self.slots.alive = Vec::new();
        self.is_open = false;
    }
}

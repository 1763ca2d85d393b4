//! Tells a budget's [`Memory`] what a call really does, and carries out its decisions.
//!
//! The tape caches each result at once. When the cache turns out to be the only owner, the program
//! has let go of the value, and it is `Memory`'s to hold or drop.

mod steps;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::State;
use super::decide::{Route, Verdict};
use super::slots::SlotId;
use super::store::{Held, Store, reason};
use crate::graph::cost::Launch;
use crate::graph::slice::Demand;
use crate::graph::{Graph, OpId, ROOT_SCOPE, ValueId};
use crate::plan::{
    Draw, Event, Follower, Limits, Machine, Memory, Reserves, Tactics, Trace, Wish, choose,
};
use crate::selector::Decision;
use crate::session::warn_once;
use crate::size::show;
use crate::spec::{Mode, Spec};
use crate::sys::{Failure, Storage};

/// Tensors die young, so this many of the newest are looked at before each operator.
const NEWEST: usize = 32;

pub(super) struct Budget {
    pub memory: Memory,
    limits: Limits,
    follower: Follower,
    trace: Trace,
    reserves: Reserves,
    /// The slots made in the call that the program may still use, oldest first.
    in_use: Vec<SlotId>,
    /// For each of those, the step that made its current value.
    born: FxHashMap<SlotId, usize>,
    polls: usize,
    saves: Vec<(u64, SlotId)>,
    /// The operator that is running, with a hash of its name and shapes.
    running: (Launch, u64),
    /// By that hash, the bytes that earlier operators have returned.
    results: FxHashMap<u64, u64>,
    /// The node that backward is running, with the values that it has been given.
    node: (u64, SmallVec<[ValueId; 4]>),
}

impl Budget {
    pub fn new(spec: &Spec, route: Option<&Route>) -> Option<Self> {
        let budget = spec.options.budget.filter(|_| spec.mode == Mode::Checkpoint)?;
        let route = route.filter(|route| route.takes_all && !route.asks());
        let limits = Limits { budget, swap_from: route.map(|route| route.group.min_size()) };
        Some(Self {
            memory: Memory::new(limits, Tactics::default()),
            limits,
            follower: Follower::new(limits),
            trace: Trace::default(),
            reserves: Reserves::default(),
            in_use: Vec::new(),
            born: FxHashMap::default(),
            polls: 0,
            saves: Vec::new(),
            running: Default::default(),
            results: FxHashMap::default(),
            node: (u64::MAX, SmallVec::new()),
        })
    }

    fn arrive(&mut self, graph: &Graph, slot: SlotId, value: ValueId) {
        self.born.insert(slot, self.trace.steps.len().saturating_sub(1));
        self.trace.events.push(Event::Arrive(value));
        self.memory.arrive(graph, value);
    }

    fn let_go(&mut self, graph: &Graph, value: ValueId, wish: Wish, store: &mut Store) {
        self.trace.events.push(Event::LetGo(value, wish));
        self.memory.let_go(graph, value, wish, store);
    }
}

impl State {
    /// Counts a storage that an operator has just made.
    pub(super) fn admit_to_budget(&mut self, slot: SlotId, storage: &Storage) {
        let Some(budget) = &mut self.budget else { return };
        let value = self.slots[slot].current;
        if self.graph.values[value].producer.is_some() {
            self.store.contents[value].cached = Some(storage.clone());
        }
        budget
            .trace
            .steps
            .last_mut()
            .into_iter()
            .for_each(|step| step.result_bytes += storage.bytes());
        budget.in_use.push(slot);
        budget.arrive(&self.graph, slot, value);
    }

    /// The trace has every mask, since another budget would hold others as bits.
    pub(super) fn note_draw(&mut self, draw: Draw, keeps_bits: bool) {
        let Some(budget) = &mut self.budget else { return };
        budget.trace.events.push(Event::Draw(budget.trace.draws.len()));
        budget.trace.draws.push(draw);
        if keeps_bits {
            budget.memory.set_aside(&self.graph, draw.bits_bytes, &mut self.store);
        }
    }

    /// A slot's current value has just replaced `old`.
    pub(super) fn follow_in_budget(&mut self, slot: SlotId, old: ValueId, storage: &Storage) {
        let Some(budget) = &mut self.budget else { return };
        let new = self.slots[slot].current;
        if budget.born.contains_key(&slot) {
            if self.graph.values[new].producer.is_some() {
                self.store.contents[new].cached = Some(storage.clone());
            }
            // A node that has the old value has the storage, which is now the new one's.
            while let Some(index) = budget.node.1.iter().position(|&value| value == old) {
                budget.memory.let_go(
                    &self.graph,
                    budget.node.1.remove(index),
                    Wish::Drop,
                    &mut self.store,
                );
            }
            budget.let_go(&self.graph, old, Wish::Drop, &mut self.store);
            budget.arrive(&self.graph, slot, new);
        }
    }

    pub(super) fn note_save(&mut self, slot: SlotId, sequence: u64) {
        if let Some(budget) = &mut self.budget {
            budget.saves.push((sequence.saturating_sub(self.first_sequence), slot));
        }
    }

    /// Finds the values that the program has let go of: among the newest, and now and then among all.
    pub(super) fn poll_budget(&mut self, at_all: bool) {
        let Some(budget) = &mut self.budget else { return };
        budget.polls += NEWEST;
        let mut first = budget.in_use.len().saturating_sub(NEWEST);
        if at_all || budget.polls >= budget.in_use.len() {
            (first, budget.polls) = (0, 0);
        }
        let is_let_go = |slot: &mut SlotId| {
            let content = &self.store.contents[self.slots[*slot].current];
            let ours = u32::from(content.cached.is_some() || content.held.is_some());
            self.slots[*slot].storage.as_ref().is_none_or(|storage| storage.owners() <= ours)
        };
        let let_go: SmallVec<[SlotId; 4]> = budget.in_use.extract_if(first.., is_let_go).collect();
        for slot in let_go {
            let value = self.slots[slot].current;
            self.unpin(slot);
            self.forget(slot);
            let wish = match (self.store.contents[value].verdict, self.graph.values[value].saved_in)
            {
                (Some(Verdict::Decided(Decision::Recompute)), _) => Wish::Drop,
                (_, Some(ROOT_SCOPE)) => Wish::Saved,
                (_, Some(_)) => Wish::Drop,
                (_, None) => Wish::Temporary,
            };
            // A replay is most likely to want a temporary just after the node that came next.
            let (savers, now) = (&self.slots[slot].savers, self.last_saver);
            self.store.contents[value].savers =
                Some(now.min(*savers.start())..=now.min(*savers.end()));
            let Some(budget) = &mut self.budget else { return };
            budget.born.remove(&slot);
            budget.let_go(&self.graph, value, wish, &mut self.store);
            if let Some(storage) = self.store.contents[value].cached.clone() {
                self.store.contents[value].reason = reason::PLANNED;
                self.store.charge_kept(value, &storage);
            }
        }
    }

    /// A budget still has to see a result of the call die, even one that backward does not need.
    pub(super) fn forget_unless_in_budget(&mut self, slot: SlotId) {
        if self.budget.as_ref().is_none_or(|budget| !budget.born.contains_key(&slot)) {
            self.forget(slot);
        }
    }

    /// Plans for backward and for later calls.
    pub(super) fn close_budget(&mut self) {
        let Some(budget) = self.budget.as_deref_mut() else { return };
        let mut trace = std::mem::take(&mut budget.trace);
        let saves = budget.saves.drain(..).filter(|&(_, slot)| self.slots[slot].packs > 0);
        trace.saves = saves.map(|(sequence, slot)| (sequence, self.slots[slot].current)).collect();
        for slot in &budget.in_use {
            let value = self.slots[*slot].current;
            trace.note_gradient(
                value,
                self.graph.values[value].bytes,
                budget.born[slot],
                trace.steps.len(),
            );
        }
        budget.reserves = Reserves::new(&trace);
        let mut is_first = false;
        let plan = budget.follower.finish(&trace, || {
            is_first = true;
            choose(&self.graph, &trace, &budget.reserves, budget.limits)
        });
        let smallest = plan.smallest_budget.filter(|_| is_first || !plan.fits);
        if let Some(smallest) = smallest {
            let root = self.store.root();
            warn_once(("budget", root.spec.location, budget.limits), root.account.as_ref(), || {
                let (given, needed) = (show(budget.limits.budget), show(smallest));
                let when = if plan.fits { " in its first call with these shapes" } else { "" };
                format!(
                    "{} cannot meet its budget of {given}{when}; the smallest budget that would work is {needed}",
                    root.spec
                )
            });
        }
        let (least, first) = (smallest.unwrap_or(0), budget.reserves.at(u64::MAX));
        budget.memory.begin_backward(&self.graph, least, first, &mut self.store);
    }

    pub(super) fn restore_in_budget(
        &mut self,
        Demand { value, sequence, .. }: Demand,
    ) -> Result<(), Failure> {
        self.poll_budget(false);
        let Some(previous) = self.budget.as_ref().map(|budget| budget.node.0) else {
            return Ok(());
        };
        if previous != sequence {
            self.end_node(previous);
        }
        let Some(budget) = &mut self.budget else { return Ok(()) };
        if sequence > previous {
            budget.memory.be_patient();
        }
        budget.node.0 = sequence;
        budget.node.1.push(value);
        let mut reserve = budget.reserves.at(sequence.saturating_sub(self.first_sequence));
        if self.is_open {
            reserve.position = self.graph.values.len();
        }
        budget.memory.restore(&self.graph, value, reserve, &mut self.store)
    }

    /// The node `sequence` has finished with its values.
    pub(super) fn end_node(&mut self, sequence: u64) {
        if let Some(budget) = self.budget.as_deref_mut().filter(|budget| budget.node.0 == sequence)
        {
            budget
                .node
                .1
                .drain(..)
                .for_each(|value| budget.memory.finish_with(&self.graph, value, &mut self.store));
        }
    }
}

impl Machine for Store {
    type Error = Failure;

    fn drop_value(&mut self, graph: &Graph, value: ValueId) {
        self.let_go(value);
        self.count_dropped(graph, value);
    }

    fn swap_out(&mut self, value: ValueId) {
        let content = &mut self.contents[value];
        content.held = content.cached.take().map(Held::Here);
        let savers = content.savers.clone().unwrap_or(self.sequence..=self.sequence);
        self.stash(value, savers);
        self.route.iter().for_each(|route| route.group.call_begins());
    }

    fn swap_in(&mut self, value: ValueId) -> Result<(), Failure> {
        let storage = self.get(value)?;
        (self.contents[value].cached, self.contents[value].held) = (Some(storage), None);
        Ok(())
    }

    fn run(&mut self, graph: &Graph, op: OpId, consumed: &[ValueId]) -> Result<(), Failure> {
        self.run_again(graph, op, consumed)
    }
}

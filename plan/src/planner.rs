//! The one planner. It is told what a call does, and answers with actions in its schedule.
//!
//! A plain checkpoint holds nothing that it can recompute. `keep` and `decide` are constraints on
//! single values, and a budget is a limit on all of them together, which the [`Evictor`] keeps.

use std::collections::BinaryHeap;

use cranelift_entity::{EntitySet, SecondaryMap};
use smallvec::SmallVec;

use crate::evictor::Evictor;
use crate::graph::{Graph, OpId, Reason, ValueId};
use crate::limits::{Limits, Retention, Verdict};
use crate::schedule::{Action, Place, Schedule};
use crate::slice::{Demand, Slicer, Soon};
use crate::writes::smaller_than_a_copy;

/// Nested checkpoints run an operator again at each level. From this many times on, its saved
/// results stay, so that time grows with the depth and not with its square.
const MOST_RERUNS: u8 = 12;

/// Where a value really is. `None` leaves the forecast as it is.
pub type Observe<'a> = &'a mut dyn FnMut(ValueId) -> Option<Place>;

#[derive(Default)]
pub struct Planner {
    pub evictor: Evictor,
    slicer: Slicer,
    /// Without a budget: what the replay that is being planned makes only for its own use, what
    /// replays have left for later nodes, and how often each operator has run.
    transient: EntitySet<ValueId>,
    leftovers: BinaryHeap<ValueId>,
    reruns: SecondaryMap<OpId, u8>,
    /// With one: the node that backward is running, and the values that it has been given.
    node: Option<u64>,
    given: SmallVec<[ValueId; 4]>,
}

impl Planner {
    pub fn new(limits: Limits) -> Self {
        Self { evictor: Evictor::new(limits), ..Self::default() }
    }

    fn has_budget(&self) -> bool {
        self.evictor.limits().budget.is_some()
    }

    pub fn has_actions(&self) -> bool {
        !self.schedule().is_empty()
    }

    pub fn schedule(&self) -> &Schedule {
        &self.evictor.forecast.schedule
    }

    /// The actions that have been planned since the last call.
    pub fn take_schedule(&mut self) -> Schedule {
        std::mem::take(&mut self.evictor.forecast.schedule)
    }

    /// The program, or another user, has let go of a value.
    pub fn let_go(&mut self, graph: &Graph, value: ValueId, retention: Retention) {
        self.evictor.forecast.users[value] -= 1;
        if !self.evictor.forecast.is_idle(value) {
            return;
        }
        if self.has_budget() {
            self.evictor.hold_or_free(graph, value, retention);
        } else if self.transient.remove(value) {
            self.evictor.forecast.take(graph, Action::Free(value));
        }
    }

    /// A value's storage has a new one in it, so a node that has the storage no longer has the value.
    pub fn overwritten(&mut self, graph: &Graph, old: ValueId) {
        while let Some(index) = self.given.iter().position(|&value| value == old) {
            self.given.remove(index);
            self.let_go(graph, old, Retention::Drop);
        }
    }

    /// Nothing needs a value any more, and it is gone unless something uses it.
    pub fn forget(&mut self, graph: &Graph, value: ValueId) {
        if self.has_budget() && self.evictor.forecast.users[value] == 0 {
            self.evictor.forecast.expect(graph, value, Place::Absent);
        }
    }

    /// `keep` and `decide` have been asked about a value.
    pub fn constrain(&mut self, graph: &Graph, value: ValueId, verdict: Verdict) {
        if let Some(reason) = verdict.holds().filter(|_| graph[value].producer.is_some()) {
            self.evictor.forecast.schedule.push(Action::Keep(value, reason));
        }
    }

    /// The region has ended, and its group would take this held value, of `bytes`.
    pub fn offer_to_group(&mut self, value: ValueId, bytes: u64) {
        if self.evictor.limits().swap_from.is_some_and(|least| bytes >= least) {
            self.evictor.forecast.schedule.push(Action::Stash(value));
        }
    }

    /// A schedule has been cut short, so the forecast may be wrong anywhere.
    pub fn correct(&mut self, graph: &Graph, place: impl Fn(ValueId) -> Place) {
        let (has_budget, evictor) = (self.has_budget(), &mut self.evictor);
        for value in graph.values().filter(|&value| has_budget && graph[value].is_needed()) {
            // A held value is the budget's to move only if the call has made it.
            if (graph[value].producer.is_some() || evictor.transfers.has_sent(value))
                && evictor.forecast.correct(graph, value, place(value))
                && evictor.forecast.is_idle(value)
            {
                evictor.hold_or_free(graph, value, Retention::Saved);
            }
        }
    }

    /// The storage of a held value is about to change. Holds the smaller of a copy and what depends
    /// on it. With no `is_live`, nothing may be replayed.
    pub fn before_write(
        &mut self,
        graph: &Graph,
        value: ValueId,
        copy_bytes: u64,
        is_live: Option<&dyn Fn(ValueId) -> bool>,
        observe: Observe<'_>,
    ) {
        if let Some(kept) =
            is_live.and_then(|is_live| smaller_than_a_copy(graph, value, copy_bytes, is_live))
        {
            self.restore(graph, &kept, None, observe);
            let keep = |value| Action::Keep(value, Reason::InputChanged);
            self.evictor.forecast.schedule.extend(kept.into_iter().map(keep));
        }
        self.evictor.forecast.schedule.push(Action::Copy(value));
    }

    /// A node asks for a value. Under a budget, it is its user until [`Self::end_node`].
    pub fn ask(&mut self, graph: &Graph, demand: Demand) {
        if !self.has_budget() {
            return;
        }
        if let Some(previous) = self.node.filter(|&previous| previous != demand.node) {
            self.end_node(graph, previous);
            if demand.node > previous {
                self.evictor.begin_pass();
            }
        }
        self.evictor.reach(demand.reserve);
        self.node = Some(demand.node);
        self.given.push(demand.value);
        self.evictor.forecast.users[demand.value] += 1;
    }

    /// Plans to have the value that has been asked for, and room for what its node will allocate.
    pub fn provide(&mut self, graph: &Graph, demand: Demand, observe: Observe<'_>) {
        self.restore(graph, &[demand.value], Some(demand), observe);
        self.evictor.before_node(graph, demand.reserve.coming);
    }

    pub fn end_node(&mut self, graph: &Graph, node: u64) {
        if self.node == Some(node) {
            for value in std::mem::take(&mut self.given) {
                self.finish_with(graph, value);
            }
        }
    }

    /// Frees what replays have left that no node from `sequence` on needs, or with `None` all of it.
    /// Returns whether there may be more to free later.
    pub fn pass(&mut self, graph: &Graph, sequence: Option<u64>) -> bool {
        while let Some(&value) = self.leftovers.peek() {
            let producer = graph[value].producer.filter(|_| graph[value].is_needed());
            if sequence.zip(producer).is_some_and(|(sequence, op)| !graph[op].is_passed(sequence)) {
                return true;
            }
            self.leftovers.pop();
            if producer.is_some() {
                self.evictor.forecast.take(graph, Action::Free(value));
            }
        }
        if sequence.is_none() {
            self.reruns.clear();
        }
        false
    }

    fn finish_with(&mut self, graph: &Graph, value: ValueId) {
        self.let_go(graph, value, Retention::by_default(graph[value].saved_in.is_some()));
    }

    /// Makes the `wanted` values resident.
    fn restore(
        &mut self,
        graph: &Graph,
        wanted: &[ValueId],
        demand: Option<Demand>,
        observe: Observe<'_>,
    ) {
        let mut reruns = std::mem::take(&mut self.reruns);
        let is_retained = |id: ValueId| {
            let value = &graph[id];
            let has_run_often = value.producer.is_some_and(|op| reruns[op] >= MOST_RERUNS);
            let is_next = |scope| {
                demand.is_some_and(|d| graph.scopes.encloses(scope, d.scope) || has_run_often)
            };
            wanted.contains(&id)
                || (value.is_needed()
                    && [value.saved_in, value.anchor].into_iter().flatten().any(is_next))
        };
        // A budget holds temporaries while it has room, and so need not follow them.
        let soon = demand.filter(|_| !self.has_budget());
        let soon = soon.map(|demand| Soon { sequence: demand.sequence, is_retained: &is_retained });
        let forecast = &mut self.evictor.forecast;
        let ops = self.slicer.slice(graph, wanted, soon, |value| {
            let (is_held, is_needed) = (graph[value].producer.is_none(), graph[value].is_needed());
            if !is_held
                && is_needed
                && let Some(seen) = observe(value)
            {
                forecast.correct(graph, value, seen);
            }
            is_held || (is_needed && forecast.place(value) != Place::Absent)
        });

        for value in ops.iter().flat_map(|&op| graph.inputs(op)).chain(wanted.iter().copied()) {
            forecast.users[value] += 1;
        }
        for &op in &ops {
            self.run(graph, op, &is_retained);
            graph.inputs(op).for_each(|input| self.finish_with(graph, input));
        }
        wanted.iter().for_each(|&value| self.evictor.fetch(graph, value));
        wanted.iter().for_each(|&value| self.evictor.forecast.users[value] -= 1);
        if graph.scopes.are_nested() {
            ops.iter().for_each(|&op| reruns[op] = reruns[op].saturating_add(1));
        }
        self.reruns = reruns;
    }

    fn run(&mut self, graph: &Graph, op: OpId, is_retained: &dyn Fn(ValueId) -> bool) {
        graph.inputs(op).for_each(|input| self.evictor.fetch(graph, input));
        let may_go = |&old: &ValueId| {
            let uses = graph.inputs(op).filter(|&input| input == old).count();
            (self.transient.contains(old) || (self.has_budget() && graph[old].producer.is_some()))
                && self.evictor.forecast.users[old] as usize == uses
        };
        let consumes =
            graph[op].outputs().find_map(|output| graph[output].overwrites).filter(may_go);
        let results =
            graph[op].outputs().map(|output| graph[output].bytes).fold(0, u64::saturating_add);
        let reused = consumes.map_or(0, |old| graph[old].bytes);
        self.evictor.before_rerun(graph, op, results.saturating_sub(reused));
        self.evictor.forecast.schedule.push(Action::Run { op, consumes });
        if let Some(old) = consumes {
            self.transient.remove(old);
            self.evictor.forecast.expect(graph, old, Place::Absent);
        }
        for output in graph.products(op) {
            if !self.has_budget() && self.evictor.forecast.place(output) == Place::Absent {
                match is_retained(output) {
                    true => self.leftovers.push(output),
                    false => _ = self.transient.insert(output),
                }
            }
            self.evictor.forecast.expect(graph, output, Place::Resident);
            self.evictor.forecast.users[output] += 1;
            self.finish_with(graph, output);
        }
    }
}

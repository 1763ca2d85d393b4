//! Which values are in memory, as one call runs under a budget.

use smallvec::SmallVec;

use super::trace::Reserve;
use super::victims::{Gaps, Tactics, Victims};
use crate::graph::cost::PER_SWAPPED_BYTE;
use crate::graph::{Graph, OpId, ValueId};

/// Once backward has run this many forwards again, the limit gives way a little with each further one.
const MAX_FORWARDS: u64 = 10;
/// With a swap group, this share of the budget is for values on their way.
const IN_TRANSIT_SHARE: u64 = 8;
/// At most this share of the budget is for masks held as bits, which cannot be dropped.
const ASIDE_SHARE: u64 = 32;

/// Carries out the decisions: on tensors, or only by counting.
pub(crate) trait Machine {
    type Error;

    fn drop_value(&mut self, graph: &Graph, value: ValueId);
    fn swap_out(&mut self, value: ValueId);
    fn swap_in(&mut self, value: ValueId) -> Result<(), Self::Error>;
    /// Runs an operator again. It uses up the `consumed` inputs, by writing to them.
    fn run(&mut self, graph: &Graph, op: OpId, consumed: &[ValueId]) -> Result<(), Self::Error>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Limits {
    pub budget: u64,
    /// The smallest value that may be swapped, if there is a group.
    pub swap_from: Option<u64>,
}

impl Limits {
    pub fn in_transit(self) -> u64 {
        self.budget / IN_TRANSIT_SHARE
    }
}

/// Whether a value is worth holding once the program has let go of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wish {
    Saved,
    /// Autograd has not saved it, but a replay could start from it.
    Temporary,
    Drop,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Place {
    #[default]
    Absent,
    Resident,
    Swapped,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    place: Place,
    /// It may not be dropped while the program, a replay or a backward node uses it.
    users: u32,
    is_in_slice: bool,
}

pub(crate) struct Memory {
    pub tactics: Tactics,
    limits: Limits,
    /// The budget, or more once that has proved too small.
    limit: u64,
    used: u64,
    /// Bytes besides values: gradients, masks held as bits, and a share for swapping.
    reserve: u64,
    aside: u64,
    in_transit: u64,
    pub peak: u64,
    /// The cost of what has run again or been swapped.
    pub added_cost: u64,
    patience: u64,
    forward_cost: u64,
    pub is_tight: bool,
    /// The newest value in forward, then the newest that backward has not passed.
    position: ValueId,
    entries: Vec<Entry>,
    gaps: Gaps,
    victims: Victims,
}

impl Memory {
    pub fn new(limits: Limits, tactics: Tactics) -> Self {
        Self {
            tactics,
            limits,
            limit: limits.budget,
            used: 0,
            reserve: 0,
            aside: 0,
            in_transit: 0,
            peak: 0,
            added_cost: 0,
            patience: u64::MAX,
            forward_cost: 0,
            is_tight: false,
            position: 0,
            entries: Vec::new(),
            gaps: Gaps::default(),
            victims: Victims::default(),
        }
    }

    fn entry(&mut self, value: ValueId) -> &mut Entry {
        self.entries.resize(self.entries.len().max(value + 1), Entry::default());
        &mut self.entries[value]
    }

    fn move_to(&mut self, graph: &Graph, value: ValueId, place: Place) {
        let before = std::mem::replace(&mut self.entry(value).place, place);
        let bytes = |place| if place == Place::Resident { graph.values[value].bytes } else { 0 };
        self.used = self.used + bytes(place) - bytes(before);
        self.gaps.remove(graph, value);
        if place == Place::Absent && graph.values[value].needs > 0 {
            self.gaps.insert(graph, value);
        }
    }

    /// An operator has made a value, and the program has it.
    pub fn arrive(&mut self, graph: &Graph, value: ValueId) {
        self.move_to(graph, value, Place::Resident);
        self.entry(value).users += 1;
        self.position = self.position.max(value);
    }

    /// The program no longer uses a value.
    pub fn let_go(
        &mut self,
        graph: &Graph,
        value: ValueId,
        wish: Wish,
        machine: &mut impl Machine,
    ) {
        let entry = self.entry(value);
        entry.users -= 1;
        if entry.users > 0 || entry.place != Place::Resident {
            return;
        }
        let is_wanted = match (wish, self.tactics.bias(value)) {
            (Wish::Saved, _) | (Wish::Temporary, 1..) => true,
            (Wish::Temporary, 0) => self.is_tight,
            _ => false,
        };
        let facts = &graph.values[value];
        if facts.needs == 0 || (facts.producer.is_some() && !is_wanted) {
            machine.drop_value(graph, value);
            self.move_to(graph, value, Place::Absent);
        } else if facts.producer.is_some() {
            self.victims.push(value);
        }
    }

    /// Nothing needs a value any more, and the tape has let go of it.
    pub fn forget(&mut self, graph: &Graph, value: ValueId) {
        if self.entry(value).users == 0 {
            self.move_to(graph, value, Place::Absent);
        }
    }

    pub fn can_set_aside(&self, bytes: u64) -> bool {
        self.aside + bytes <= self.limits.budget / ASIDE_SHARE
    }

    pub fn set_aside(&mut self, graph: &Graph, bytes: u64, machine: &mut impl Machine) {
        self.make_room(graph, bytes, machine);
        self.aside += bytes;
    }

    fn total(&self, extra: u64) -> u64 {
        self.used.saturating_add(self.reserve + self.aside + self.in_transit).saturating_add(extra)
    }

    /// Drops values until `bytes` more fit, or none is left to drop.
    pub fn make_room(&mut self, graph: &Graph, bytes: u64, machine: &mut impl Machine) {
        while self.total(bytes) > self.limit {
            self.is_tight = true;
            let Self { entries, gaps, tactics, position, limits, .. } = self;
            let swap_cost = |value: ValueId| {
                let bytes = graph.values[value].bytes;
                let fits = (limits.swap_from?..=limits.in_transit()).contains(&bytes);
                fits.then_some((bytes * PER_SWAPPED_BYTE) as f64)
            };
            let victim = self.victims.pop(|value| {
                let (Entry { place: Place::Resident, users: 0, .. }, 1..) =
                    (entries[value], graph.values[value].bytes)
                else {
                    return None;
                };
                let Some(distance) = position.checked_sub(value) else { return Some(0.0) };
                let cost =
                    gaps.cost(graph, value, tactics).min(swap_cost(value).unwrap_or(f64::MAX));
                let lateness = ((distance + 1) as f64).powf(tactics.lateness);
                Some(cost / graph.values[value].bytes as f64 / lateness)
            });
            let Some(value) = victim else { return };
            let swap_cost = swap_cost(value).filter(|_| value <= *position);
            match swap_cost.filter(|&cost| cost < gaps.cost(graph, value, tactics)) {
                Some(cost) => {
                    machine.swap_out(value);
                    self.move_to(graph, value, Place::Swapped);
                    self.added_cost += cost as u64;
                    self.in_transit = self.limits.in_transit();
                }
                None => {
                    machine.drop_value(graph, value);
                    self.move_to(graph, value, Place::Absent);
                }
            }
        }
    }

    /// Notes that `extra` bytes are, or have just been, in use besides the values.
    pub fn occupy(&mut self, graph: &Graph, extra: u64, machine: &mut impl Machine) {
        let before = self.total(extra);
        self.make_room(graph, extra, machine);
        self.peak = self.peak.max(before);
        // What could not be avoided once need not be fought again.
        self.limit = self.limit.max(self.total(extra));
    }

    fn allocate(&mut self, graph: &Graph, bytes: u64, machine: &mut impl Machine) {
        self.make_room(graph, bytes, machine);
        self.occupy(graph, bytes, machine);
    }

    /// Forward is over. `least_limit` is the smallest that backward is known to manage with.
    pub fn begin_backward(
        &mut self,
        graph: &Graph,
        least_limit: u64,
        first: Reserve,
        machine: &mut impl Machine,
    ) {
        self.limit = self.limit.max(least_limit);
        self.forward_cost = graph.ops.iter().map(|op| op.cost).fold(0, u64::saturating_add);
        self.be_patient();
        self.allocate(graph, first.waiting + first.coming, machine);
    }

    /// Starts the count of what one run of backward recomputes.
    pub fn be_patient(&mut self) {
        self.patience =
            self.added_cost.saturating_add(self.forward_cost.saturating_mul(MAX_FORWARDS));
    }

    /// Brings a value into memory for a node, which is its user until [`Self::finish_with`].
    pub fn restore<M: Machine>(
        &mut self,
        graph: &Graph,
        value: ValueId,
        reserve: Reserve,
        machine: &mut M,
    ) -> Result<(), M::Error> {
        (self.position, self.reserve) = (reserve.position, reserve.waiting);
        self.entry(value).users += 1;
        let mut result = Ok(());
        for op in self.slice(graph, value) {
            result = result.and_then(|()| self.run(graph, op, machine));
            graph.inputs(op).for_each(|input| self.finish_with(graph, input, machine));
        }
        result.and_then(|()| self.swap_in(graph, value, machine))?;
        self.allocate(graph, reserve.coming, machine);
        Ok(())
    }

    /// A replay or a node no longer uses a value.
    pub fn finish_with(&mut self, graph: &Graph, value: ValueId, machine: &mut impl Machine) {
        let wish =
            if graph.values[value].saved_in.is_some() { Wish::Saved } else { Wish::Temporary };
        self.let_go(graph, value, wish, machine);
    }

    /// The operators that make a value from those at hand, in order. Each becomes a user of its inputs.
    fn slice(&mut self, graph: &Graph, value: ValueId) -> Vec<OpId> {
        let (mut ops, mut pending) = (Vec::new(), SmallVec::<[ValueId; 16]>::from_elem(value, 1));
        while let Some(value) = pending.pop() {
            let is_absent = self.entry(value).place == Place::Absent;
            let Some(op) = graph.values[value].producer.filter(|_| is_absent) else { continue };
            if !std::mem::replace(&mut self.entry(graph.ops[op].outputs.start).is_in_slice, true) {
                ops.push(op);
                for input in graph.inputs(op) {
                    self.entry(input).users += 1;
                    pending.push(input);
                }
            }
        }
        for &op in &ops {
            self.entry(graph.ops[op].outputs.start).is_in_slice = false;
        }
        ops.sort_unstable();
        ops
    }

    fn swap_in<M: Machine>(
        &mut self,
        graph: &Graph,
        value: ValueId,
        machine: &mut M,
    ) -> Result<(), M::Error> {
        if self.entry(value).place == Place::Swapped {
            self.allocate(graph, graph.values[value].bytes, machine);
            machine.swap_in(value)?;
            self.move_to(graph, value, Place::Resident);
        }
        Ok(())
    }

    fn run<M: Machine>(
        &mut self,
        graph: &Graph,
        op: OpId,
        machine: &mut M,
    ) -> Result<(), M::Error> {
        graph.inputs(op).try_for_each(|input| self.swap_in(graph, input, machine))?;
        let outputs = || graph.ops[op].outputs.clone();
        let is_last_use = |&old: &ValueId| {
            let uses = graph.inputs(op).filter(|&input| input == old).count();
            graph.values[old].producer.is_some() && self.entries[old].users as usize == uses
        };
        let consumed: SmallVec<[ValueId; 2]> = outputs()
            .filter_map(|output| graph.values[output].overwrites)
            .filter(is_last_use)
            .collect();
        let bytes = |value: ValueId| graph.values[value].bytes;
        let new = outputs()
            .map(bytes)
            .sum::<u64>()
            .saturating_sub(consumed.iter().copied().map(bytes).sum());
        self.allocate(graph, new + graph.ops[op].workspace, machine);
        let result = machine.run(graph, op, &consumed);
        consumed.into_iter().for_each(|old| self.move_to(graph, old, Place::Absent));
        result?;
        for output in outputs().filter(|&output| graph.values[output].producer.is_some()) {
            self.move_to(graph, output, Place::Resident);
            self.entry(output).users += 1;
            self.finish_with(graph, output, machine);
        }
        self.added_cost = self.added_cost.saturating_add(graph.ops[op].cost);
        if self.added_cost > self.patience {
            self.limit = self.limit.saturating_add(self.limit / 4 + 1);
            self.patience = self.patience.saturating_add(self.forward_cost);
        }
        Ok(())
    }
}

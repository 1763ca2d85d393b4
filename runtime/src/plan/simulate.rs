//! Plays a trace forward and backward, counting bytes and cost.

use std::convert::Infallible;

use super::memory::{Limits, Machine, Memory};
use super::trace::{Event, Reserves, Trace};
use super::victims::Tactics;
use crate::graph::{Graph, OpId, Unneeded, ValueId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub peak: u64,
    pub added_cost: u64,
    /// The effort of simulating it.
    pub work: usize,
}

/// A call whose forward has ended.
pub(super) struct Call<'a> {
    pub graph: &'a Graph,
    pub trace: &'a Trace,
    pub reserves: &'a Reserves,
}

#[derive(Default)]
struct Counter {
    runs: usize,
}

impl Machine for Counter {
    type Error = Infallible;

    fn drop_value(&mut self, _: &Graph, _: ValueId) {}
    fn swap_out(&mut self, _: ValueId) {}

    fn swap_in(&mut self, _: ValueId) -> Result<(), Infallible> {
        Ok(())
    }

    fn run(&mut self, _: &Graph, _: OpId, _: &[ValueId]) -> Result<(), Infallible> {
        self.runs += 1;
        Ok(())
    }
}

pub(super) fn simulate(call: &Call, limits: Limits, tactics: &Tactics) -> Outcome {
    let Call { trace, reserves, .. } = call;
    let mut graph = call.graph.clone();
    let (mut memory, machine) = (Memory::new(limits, tactics.clone()), &mut Counter::default());
    for &event in &trace.events {
        match event {
            Event::Begin(step) => {
                let step = trace.steps[step];
                memory.make_room(&graph, step.result_bytes + step.workspace, machine);
            }
            Event::Arrive(value) => memory.arrive(&graph, value),
            Event::LetGo(value, wish) => memory.let_go(&graph, value, wish, machine),
            Event::Draw(index) => {
                let draw = trace.draws[index];
                graph.ops[draw.op].cost = draw.cost_from_generator;
                if memory.can_set_aside(draw.bits_bytes) {
                    graph.ops[draw.op].cost = draw.cost_from_bits;
                    memory.set_aside(&graph, draw.bits_bytes, machine);
                }
            }
            Event::End(step) => memory.occupy(&graph, trace.steps[step].workspace, machine),
        }
    }
    memory.begin_backward(&graph, 0, reserves.at(u64::MAX), machine);

    let mut savers = vec![0_u32; graph.values.len()];
    trace.saves.iter().for_each(|&(_, value)| savers[value] += 1);
    let mut unneeded = Vec::new();
    for node in trace.saves.chunk_by(|a, b| a.0 == b.0).rev() {
        let reserve = reserves.at(node[0].0);
        for &(_, value) in node {
            let Ok(()) = memory.restore(&graph, value, reserve, machine);
        }
        for &(_, value) in node {
            savers[value] -= 1;
            if savers[value] == 0 {
                graph.values[value].saved_in = None;
                graph.release(value, |what| {
                    if let Unneeded::Value(value) = what {
                        unneeded.push(value);
                    }
                });
                unneeded.drain(..).for_each(|value| memory.forget(&graph, value));
            }
            memory.finish_with(&graph, value, machine);
        }
    }
    Outcome {
        peak: memory.peak,
        added_cost: memory.added_cost,
        work: machine.runs + trace.steps.len(),
    }
}

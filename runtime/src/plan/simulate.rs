//! Plays a trace forward and backward through the planner, counting bytes and cost.

use super::limits::Limits;
use super::planner::Planner;
use super::schedule::Step;
use super::slice::Demand;
use super::trace::{Event, Reserves, Trace};
use super::victims::Weights;
use crate::graph::{Graph, OpId, ScopeId, Table, Unneeded, ValueId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Outcome {
    pub peak: u64,
    pub added_cost: u64,
    /// The effort of simulating it.
    pub work: usize,
}

/// A call whose forward has ended.
pub(crate) struct Call<'a> {
    pub graph: &'a Graph,
    pub trace: &'a Trace,
    pub reserves: &'a Reserves,
}

pub(super) fn simulate(call: &Call, limits: Limits, weights: &Weights) -> Outcome {
    play(call, limits, weights, |_, _| ()).0
}

/// `on_rerun` is told each operator that runs again, with its cost.
pub(super) fn play(
    call: &Call,
    limits: Limits,
    weights: &Weights,
    mut on_rerun: impl FnMut(OpId, u64),
) -> (Outcome, Planner) {
    let Call { trace, reserves, .. } = call;
    let (mut graph, mut planner, mut work) =
        (call.graph.clone(), Planner::new(limits), trace.steps.len());
    planner.set_weights(Some(weights));
    for &event in &trace.events {
        match event {
            Event::Begin(step) => {
                let step = trace.steps[step];
                planner.before_operator(&graph, step.result_bytes + step.workspace);
            }
            Event::Arrive(value) => planner.made(&graph, value),
            Event::LetGo(value, retention) => planner.let_go(&graph, value, retention),
            Event::Draw(index) => {
                let draw = trace.draws[index];
                graph.set_cost(draw.op, draw.cost_from_generator);
                if planner.can_set_aside(draw.bits_bytes) == Some(true) {
                    graph.set_cost(draw.op, draw.cost_from_bits);
                    planner.set_aside(&graph, draw.bits_bytes);
                }
            }
            Event::End(step) => planner.after_operator(&graph, &trace.steps[step]),
        }
        planner.take_schedule();
    }
    planner.begin_backward(&graph, 0, reserves.at(u64::MAX));

    let mut savers = Table::<ValueId, u32>::default();
    trace.saves.iter().for_each(|&(_, value)| *savers.entry(value) += 1);
    let mut unneeded = Vec::new();
    for node in trace.saves.chunk_by(|a, b| a.0 == b.0).rev() {
        let (sequence, reserve) = (node[0].0, reserves.at(node[0].0));
        for &(_, value) in node {
            let demand = Demand { value, scope: ScopeId::ROOT, node: sequence, sequence };
            planner.ask(&graph, demand, reserve);
            planner.provide(&graph, demand, reserve, &mut |_| None);
        }
        for &(_, value) in node {
            savers[value] -= 1;
            if savers[value] == 0 {
                graph.unsave(value, |what| {
                    if let Unneeded::Value(value) = what {
                        unneeded.push(value);
                    }
                });
                unneeded.drain(..).for_each(|value| planner.forget(&graph, value));
            }
        }
        planner.end_node(&graph, sequence);
        for step in planner.take_schedule().0 {
            if let Step::Run { op, .. } = step {
                work += 1;
                on_rerun(op, graph[op].cost);
            }
        }
    }
    let (peak, added_cost) = planner.outcome();
    (Outcome { peak, added_cost, work }, planner)
}

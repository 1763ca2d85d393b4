//! Plays a call forward and backward through the planner, as the engine would.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;

use crate::call::Call;
use crate::evictor::Progress;
use crate::graph::{Graph, OpId, Unneeded, ValueId};
use crate::limits::Limits;
use crate::planner::Planner;
use crate::schedule::Action;
use crate::slice::Demand;
use crate::trace::Event;
use crate::victims::Weights;

/// Its caller takes the planner's schedule between any two calls.
pub struct Player<'a> {
    call: &'a Call,
    pub graph: Graph,
    pub planner: Planner,
    /// For each value, how many of the nodes that saved it are still to end.
    savers: SecondaryMap<ValueId, u32>,
}

impl<'a> Player<'a> {
    pub fn new(call: &'a Call, limits: Limits, weights: &Arc<Weights>) -> Self {
        let (mut planner, mut savers) = (Planner::new(limits), SecondaryMap::new());
        planner.evictor.follow(Some(weights));
        call.trace.saves.iter().for_each(|&(_, value)| savers[value] += 1);
        Self { call, graph: call.graph.clone(), planner, savers }
    }

    /// Only a budget hears of forward.
    pub fn forward(&mut self, event: Event) {
        let Self { call: Call { trace, .. }, graph, planner, .. } = self;
        match event {
            _ if planner.evictor.limits().budget.is_none() => {}
            Event::Begin(at) => planner.evictor.make_room(graph, trace.kernels[at].needs()),
            Event::Arrive(value) => planner.evictor.arrive(graph, value),
            Event::LetGo(value, retention) => planner.let_go(graph, value, retention),
            Event::Draw(draw) if planner.evictor.can_set_aside(draw.bits_bytes) => {
                graph.set_cost(draw.op, draw.cost_from_bits, graph[draw.op].workspace);
                planner.evictor.set_aside(graph, draw.bits_bytes);
            }
            Event::Draw(draw) => {
                graph.set_cost(draw.op, draw.cost_from_generator, graph[draw.op].workspace)
            }
            Event::End(at) => planner.evictor.advance(graph, &trace.kernels[at]),
        }
    }

    pub fn begin_backward(&mut self) {
        self.planner.evictor.begin_backward(&self.graph, 0, self.call.reserves.at(u64::MAX));
    }

    pub fn load(&mut self, demand: Demand) {
        self.planner.ask(&self.graph, demand);
        self.planner.provide(&self.graph, demand, &mut |_| None);
    }

    /// A node that has loaded these values is over. Returns those that nothing needs any more.
    pub fn end_node(&mut self, node: u64, loaded: impl Iterator<Item = ValueId>) -> Vec<ValueId> {
        let mut unneeded = Vec::new();
        for value in loaded {
            self.savers[value] -= 1;
            if self.savers[value] == 0 {
                self.graph.unsave(value, |what| {
                    if let Unneeded::Value(value) = what {
                        unneeded.push(value);
                    }
                });
            }
        }
        unneeded.iter().for_each(|&value| self.planner.forget(&self.graph, value));
        self.planner.end_node(&self.graph, node);
        unneeded
    }
}

/// Plays all of a call. `on_rerun` is told each operator that runs again, with its cost.
pub fn simulate(
    call: &Call,
    limits: Limits,
    weights: &Arc<Weights>,
    mut on_rerun: impl FnMut(OpId, u64),
) -> Progress {
    let mut player = Player::new(call, limits, weights);
    for &event in &call.trace.events {
        player.forward(event);
        player.planner.take_schedule();
    }
    player.begin_backward();
    for saves in call.trace.saves.chunk_by(|a, b| a.0 == b.0).rev() {
        let (node, values) = (saves[0].0, saves.iter().map(|&(_, value)| value));
        let reserve = call.reserves.at(node);
        values.clone().for_each(|value| player.load(Demand::new(value, node, reserve)));
        player.end_node(node, values);
        for action in player.planner.take_schedule() {
            if let Action::Run { op, .. } = action {
                on_rerun(op, player.graph[op].cost);
            }
        }
    }
    player.planner.evictor.progress().clone()
}

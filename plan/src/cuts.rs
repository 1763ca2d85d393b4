//! The cheapest set of values to hold in so many bytes, if each operator runs again at most once.
//!
//! With a price for a byte, that set is a minimum cut. Saved values hang from the source, a value
//! leads to its producer at its price, and an operator leads to its inputs, and to the sink at its
//! cost. What is on the source's side runs again, and a value whose edge is cut is held.

use cranelift_entity::EntityRef;
use petgraph::Direction;
use petgraph::algo::maximum_flow::dinics;
use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
use petgraph::visit::EdgeRef;

use crate::call::Call;
use crate::graph::{Graph, OpId, ValueId};
use crate::limits::Retention;
use crate::trace::Event;

const MOST_FLOWS: usize = 24;
const UNBOUNDED: u64 = u64::MAX / 4;

struct Cut {
    /// In rising order.
    held: Vec<ValueId>,
    bytes: u64,
    cost: u64,
}

pub(crate) struct Cuts<'a> {
    graph: &'a Graph,
    network: DiGraph<(), u64>,
    /// The values that could be held, each with its edge.
    choices: Vec<(ValueId, EdgeIndex)>,
    /// By rising bytes, each with whether no other lies between it and the next.
    known: Vec<(Cut, bool)>,
    flows: usize,
}

const SOURCE: usize = 0;
const SINK: usize = 1;

impl<'a> Cuts<'a> {
    /// `None` if the sums of its costs or bytes could reach an edge that stands for no limit.
    pub fn new(Call { graph, trace, .. }: &'a Call) -> Option<Self> {
        let bytes = graph.values().map(|value| graph[value].bytes);
        let total = graph.ops().map(|op| graph[op].cost).chain(bytes).fold(0, u64::saturating_add);
        if total >= UNBOUNDED {
            return None;
        }
        let (network, choices, known, flows) = Default::default();
        let mut cuts = Self { graph, network, choices, known, flows };
        (0..2 + graph.values().len() + graph.ops().len())
            .for_each(|_| _ = cuts.network.add_node(()));
        let mut edges = Vec::new();
        // A value that the program never lets go of is held anyway.
        for &event in &trace.events {
            let Event::LetGo(value, retention) = event else { continue };
            let Some(op) = graph[value].producer.filter(|_| graph[value].is_needed()) else {
                continue;
            };
            let edge = cuts.network.add_edge(cuts.value(value), cuts.op(op), UNBOUNDED);
            cuts.choices.extend((retention != Retention::Drop).then_some((value, edge)));
            if graph[value].saved_in.is_some() {
                edges.push((NodeIndex::new(SOURCE), cuts.value(value), UNBOUNDED));
            }
        }
        for op in graph.ops().filter(|&op| graph[op].is_needed()) {
            edges.push((cuts.op(op), NodeIndex::new(SINK), graph[op].cost));
            let inputs = graph.inputs(op).filter(|&input| graph[input].producer.is_some());
            edges.extend(inputs.map(|input| (cuts.op(op), cuts.value(input), UNBOUNDED)));
        }
        cuts.network.extend_with_edges(edges);
        cuts.choices.sort_unstable();

        let cost = graph.ops().filter(|&op| graph[op].is_needed()).map(|op| graph[op].cost).sum();
        let saved = cuts.choices.iter().map(|&(value, _)| value);
        let held = Vec::from_iter(saved.filter(|&value| graph[value].saved_in.is_some()));
        let all = Cut { bytes: held.iter().map(|&value| graph[value].bytes).sum(), held, cost: 0 };
        cuts.known = vec![(Cut { held: Vec::new(), bytes: 0, cost }, false), (all, true)];
        Some(cuts)
    }

    fn value(&self, value: ValueId) -> NodeIndex {
        NodeIndex::new(2 + value.index())
    }

    fn op(&self, op: OpId) -> NodeIndex {
        NodeIndex::new(2 + self.graph.values().len() + op.index())
    }

    /// The bytes of the saved values that could be dropped.
    pub fn most_bytes(&self) -> u64 {
        self.known.last().map_or(0, |(cut, _)| cut.bytes)
    }

    fn at_price(&mut self, price: f64) -> Cut {
        let graph = self.graph;
        for &(value, edge) in &self.choices {
            self.network[edge] = (graph[value].bytes as f64 * price) as u64;
        }
        let (network, source) = (&self.network, NodeIndex::new(SOURCE));
        let (_, flows) = dinics(network, source, NodeIndex::new(SINK));
        let (mut is_reached, mut pending) = (vec![false; network.node_count()], vec![source]);
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut is_reached[node.index()], true) {
                let onward =
                    network.edges(node).filter(|edge| flows[edge.id().index()] < *edge.weight());
                pending.extend(onward.map(|edge| edge.target()));
                let back = network.edges_directed(node, Direction::Incoming);
                pending.extend(
                    back.filter(|edge| flows[edge.id().index()] > 0).map(|edge| edge.source()),
                );
            }
        }
        let reruns = |op: OpId| is_reached[self.op(op).index()];
        let is_held = |&value: &ValueId| {
            is_reached[self.value(value).index()] && !graph[value].producer.is_some_and(reruns)
        };
        let held = Vec::from_iter(self.choices.iter().map(|&(value, _)| value).filter(is_held));
        let cost = graph.ops().filter(|&op| reruns(op)).map(|op| graph[op].cost).sum();
        Cut { bytes: held.iter().map(|&value| graph[value].bytes).sum(), held, cost }
    }

    /// The values to hold in at most `bytes`, in rising order.
    pub fn hold(&mut self, bytes: u64) -> Vec<ValueId> {
        loop {
            let index = self.known.partition_point(|(cut, _)| cut.bytes <= bytes).max(1) - 1;
            let ((small, is_final), Some((large, _))) =
                (&self.known[index], self.known.get(index + 1))
            else {
                return self.known[index].0.held.clone();
            };
            if *is_final || self.flows == MOST_FLOWS {
                return self.mix(small, large, bytes);
            }
            // At the price that makes these two equal, any better cut lies between them.
            let between = small.bytes + 1..large.bytes;
            let price =
                small.cost.saturating_sub(large.cost) as f64 / (large.bytes - small.bytes) as f64;
            let cut = self.at_price(price);
            self.flows += 1;
            match between.contains(&cut.bytes) {
                true => self.known.insert(index + 1, (cut, false)),
                false => self.known[index].1 = true,
            }
        }
    }

    /// The smaller cut early in the graph, which backward reaches with the most room, then the larger.
    fn mix(&self, small: &Cut, large: &Cut, most: u64) -> Vec<ValueId> {
        let (mut early, mut late, mut bytes) = (small.held.len(), large.held.len(), small.bytes);
        let mut best = (early, late);
        while late > 0 {
            late -= 1;
            bytes += self.graph[large.held[late]].bytes;
            while early > 0 && small.held[early - 1] >= large.held[late] {
                early -= 1;
                bytes -= self.graph[small.held[early]].bytes;
            }
            if bytes <= most {
                best = (early, late);
            }
        }
        [&small.held[..best.0], &large.held[best.1..]].concat()
    }
}

//! Ranks values by what dropping them would cost, after Dynamic Tensor Rematerialization.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_entity::{EntitySet, SecondaryMap};
use petgraph::unionfind::UnionFind;
use smallvec::SmallVec;

use crate::graph::{Graph, ValueId};

/// A value's neighbours beyond this many are ignored, so that ranking it takes constant time.
const NEIGHBOURS: usize = 8;
/// How far a bias of one moves a value in the ranking.
pub(crate) const BIAS: f64 = 1e4;

/// The free choices in the ranking. None of them affects whether the budget is met.
#[derive(Clone, Debug)]
pub struct Weights {
    /// The weight of the dropped values that a value borders on. It keeps replays short.
    pub spread: f64,
    /// How much sooner a value goes for being needed late, as a power of its distance.
    pub lateness: f64,
    /// For each value: above zero to hold it longest, below zero to drop it first.
    pub biases: SecondaryMap<ValueId, i8>,
    /// The values to send off as soon as the program lets go.
    pub swaps: EntitySet<ValueId>,
    /// Otherwise memory is not known to run short, and the need decides what is swapped.
    pub is_planned: bool,
}

/// For a first call. They did best over transformers, convolutional networks, LSTMs and chains.
impl Default for Weights {
    fn default() -> Self {
        let (biases, swaps) = Default::default();
        Self { spread: 0.1, lateness: 0.25, biases, swaps, is_planned: false }
    }
}

impl Weights {
    pub(crate) fn planned() -> Self {
        Self { is_planned: true, ..Self::default() }
    }
}

/// The dropped values, in connected sets with their total cost. Sets join but never split.
#[derive(Default)]
pub(crate) struct Neighbourhoods {
    /// For each dropped value, its member of `sets`.
    members: SecondaryMap<ValueId, Option<u32>>,
    sets: UnionFind<u32>,
    /// By the root of each set.
    costs: Vec<f64>,
}

fn own_cost(graph: &Graph, value: ValueId) -> f64 {
    graph[value].producer.map_or(0.0, |op| graph[op].cost as f64)
}

fn inputs(graph: &Graph, value: ValueId) -> impl Iterator<Item = ValueId> {
    graph[value].producer.into_iter().flat_map(|op| graph.inputs(op)).take(NEIGHBOURS)
}

fn dependents(graph: &Graph, value: ValueId) -> impl Iterator<Item = ValueId> {
    graph.consumers(value).flat_map(|op| graph[op].outputs()).take(NEIGHBOURS)
}

impl Neighbourhoods {
    fn root(&self, value: ValueId) -> Option<u32> {
        self.members[value].map(|member| self.sets.find(member))
    }

    /// The roots of the sets that a value borders on, and their cost.
    fn bordering(&self, graph: &Graph, value: ValueId) -> (SmallVec<[u32; 8]>, f64) {
        let mut roots = SmallVec::<[u32; 8]>::new();
        for neighbour in inputs(graph, value).chain(dependents(graph, value)) {
            roots.extend(self.root(neighbour).filter(|root| !roots.contains(root)));
        }
        let cost = roots.iter().map(|&root| self.costs[root as usize]).sum();
        (roots, cost)
    }

    pub fn insert(&mut self, graph: &Graph, value: ValueId) {
        let ((roots, around), member) = (self.bordering(graph, value), self.sets.new_set());
        roots.into_iter().for_each(|root| _ = self.sets.union(root, member));
        self.members[value] = Some(member);
        self.costs.push(0.0);
        self.costs[self.sets.find(member) as usize] = around + own_cost(graph, value);
    }

    pub fn remove(&mut self, graph: &Graph, value: ValueId) {
        if let Some(root) = self.root(value) {
            let cost = &mut self.costs[root as usize];
            (*cost, self.members[value]) = ((*cost - own_cost(graph, value)).max(0.0), None);
        }
    }

    /// What backward would run only because this value is dropped: its operator, and those of the
    /// temporaries that lead to it.
    pub fn added_cost(&self, graph: &Graph, value: ValueId) -> f64 {
        let is_saved = |value: ValueId| graph[value].saved_in.is_some();
        if !is_saved(value) && dependents(graph, value).all(|next| self.members[next].is_none()) {
            return 0.0;
        }
        let (mut chain, mut next) = (SmallVec::<[ValueId; 16]>::from_elem(value, 1), 0);
        while let Some(&value) = chain.get(next).filter(|_| chain.len() < NEIGHBOURS) {
            let temporaries =
                inputs(graph, value).filter(|&v| self.members[v].is_some() && !is_saved(v));
            chain.extend(temporaries);
            next += 1;
        }
        chain.iter().map(|&value| own_cost(graph, value)).sum()
    }

    /// The cost of dropping a value, before its bias, size and distance.
    pub fn cost(&self, graph: &Graph, value: ValueId, weights: &Weights) -> f64 {
        1.0 + self.added_cost(graph, value) + weights.spread * self.bordering(graph, value).1
    }
}

/// A queue by score, for scores that drift. It checks its head, and ranks afresh as it ages.
#[derive(Default)]
pub(crate) struct Victims {
    /// Scores are never negative, so their bits order as they do.
    heap: BinaryHeap<Reverse<(u64, ValueId)>>,
    is_queued: SecondaryMap<ValueId, bool>,
    age: usize,
}

impl Victims {
    pub fn push(&mut self, value: ValueId) {
        if !std::mem::replace(&mut self.is_queued[value], true) {
            self.heap.push(Reverse((0, value)));
        }
        self.age += 1;
    }

    /// The value with the lowest score. One with no score may not be dropped, and leaves the queue.
    pub fn pop(&mut self, mut score: impl FnMut(ValueId) -> Option<f64>) -> Option<ValueId> {
        let is_queued = &mut self.is_queued;
        let mut rank = |value: ValueId| {
            let rank = score(value).map(|score| Reverse((score.to_bits(), value)));
            is_queued[value] = rank.is_some();
            rank
        };
        self.age += 1;
        if 2 * self.age > self.heap.len() {
            self.heap = self.heap.drain().filter_map(|Reverse((_, value))| rank(value)).collect();
            self.age = 0;
        }
        let victim = loop {
            let Reverse((_, value)) = self.heap.pop()?;
            match rank(value) {
                Some(now) if self.heap.peek().is_some_and(|next| *next > now) => {
                    self.heap.push(now)
                }
                Some(_) => break value,
                None => {}
            }
        };
        self.is_queued[victim] = false;
        Some(victim)
    }
}

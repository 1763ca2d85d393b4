//! Chooses the operators to run again for one value.

use std::mem::replace;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;

use crate::graph::{Graph, OpId, ScopeId, ValueId};
use crate::trace::Reserve;

pub(crate) type Ops = SmallVec<[OpId; 32]>;

/// A saved value that backward asks for.
#[derive(Clone, Copy, Debug)]
pub struct Demand {
    pub value: ValueId,
    /// The checkpoint that saved it.
    pub scope: ScopeId,
    /// The sequence number of the node that asks.
    pub node: u64,
    /// The same, unless that node is of a later graph, and so comes before all of this one's.
    pub sequence: u64,
    pub reserve: Reserve,
}

impl Demand {
    /// By a node of the call's own, with no nested checkpoint around it.
    pub fn new(value: ValueId, node: u64, reserve: Reserve) -> Self {
        Self { value, scope: ScopeId::ROOT, node, sequence: node, reserve }
    }
}

#[derive(Clone, Copy, Default)]
struct Marks {
    is_chosen: bool,
    is_followed: bool,
}

/// Its marks are blank between slices, so that one takes time by its own size, not by its graph's.
#[derive(Default)]
pub(crate) struct Slicer(SecondaryMap<OpId, Marks>);

/// The values that a replay leaves in place, since backward will ask for them soon.
pub(crate) struct Soon<'a> {
    pub sequence: u64,
    pub is_retained: &'a dyn Fn(ValueId) -> bool,
}

impl Slicer {
    /// The operators that make `wanted` from the values that are available, in order.
    ///
    /// A temporary that also leads to a value that is wanted `soon` is followed there at once, so
    /// that no operator has to run a second time.
    pub fn slice(
        &mut self,
        graph: &Graph,
        wanted: &[ValueId],
        soon: Option<Soon<'_>>,
        mut is_available: impl FnMut(ValueId) -> bool,
    ) -> Ops {
        let marks = &mut self.0;
        let mut missing: SmallVec<[ValueId; 32]> =
            wanted.iter().copied().filter(|&v| !is_available(v)).collect();
        let (mut chosen, mut followed, mut following) = (Ops::new(), Ops::new(), Ops::new());

        loop {
            if let Some(value) = missing.pop() {
                let producer = graph[value].producer;
                let Some(op) = producer.filter(|&op| !replace(&mut marks[op].is_chosen, true))
                else {
                    continue;
                };
                chosen.push(op);
                following.push(op);
                missing.extend(graph.inputs(op).filter(|&input| !is_available(input)));
            } else if let Some(op) = following.pop() {
                if replace(&mut marks[op].is_followed, true) {
                    continue;
                }
                followed.push(op);
                for output in graph[op].outputs().filter(|&output| !is_available(output)) {
                    let Some(Soon { sequence, is_retained }) = soon else { continue };
                    let is_ahead =
                        |&op: &OpId| graph[op].is_needed() && !graph[op].is_passed(sequence);
                    if is_retained(output) {
                        missing.push(output);
                    } else {
                        following.extend(graph.consumers(output).filter(is_ahead));
                    }
                }
            } else {
                break;
            }
        }
        followed.into_iter().for_each(|op| marks[op] = Marks::default());
        chosen.sort_unstable();
        chosen
    }
}

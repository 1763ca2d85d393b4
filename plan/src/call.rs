//! A whole call as data, and the one way to build one that no tape has recorded.

use cranelift_entity::Keys;

use crate::graph::{Graph, OpId, ScopeId, ValueId};
use crate::limits::Retention;
use crate::trace::{Event, Kernel, Reserves, Trace};

/// All that is needed to play a call's forward and backward through a planner.
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub graph: Graph,
    pub trace: Trace,
    pub reserves: Reserves,
}

impl Call {
    /// Adds an operator of forward, which has `inputs` if it may run again. Each result has its bytes,
    /// and the value that it overwrites. Returns their numbers too.
    pub fn add(
        &mut self,
        mut kernel: Kernel,
        inputs: Option<&[ValueId]>,
        results: impl IntoIterator<Item = (u64, Option<ValueId>)>,
    ) -> (Option<OpId>, std::iter::Skip<Keys<ValueId>>) {
        let Self { graph, trace, .. } = self;
        let (index, first) = (trace.kernels.len(), graph.values().len());
        let op = inputs.map(|inputs| graph.add_op(inputs, ScopeId::ROOT, kernel.sequence));
        trace.events.push(Event::Begin(index));
        for (bytes, old) in results {
            let value = match op {
                Some(op) => graph.add_output(op, bytes, old),
                None => graph.add_input(bytes),
            };
            kernel.result_bytes =
                kernel.result_bytes.saturating_add(if old.is_some() { 0 } else { bytes });
            trace.events.extend(old.map(|old| Event::LetGo(old, Retention::Drop)));
            trace.events.push(Event::Arrive(value));
        }
        if let Some(op) = op {
            graph.set_cost(op, kernel.cost, kernel.workspace);
            graph.release_op(op, |_| ());
        }
        trace.events.push(Event::End(index));
        trace.kernels.push(Kernel { position: graph.values().len(), ..kernel });
        (op, graph.values().skip(first))
    }

    /// The program has dropped a value.
    pub fn let_go(&mut self, value: ValueId, is_saved: bool) {
        self.trace.events.push(Event::LetGo(value, Retention::by_default(is_saved)));
    }

    /// `saves` has each saved value with the sequence number of its node, in rising order.
    pub fn end_forward(&mut self, saves: Vec<(u64, ValueId)>) {
        saves.iter().for_each(|&(_, value)| self.graph.save(value, ScopeId::ROOT));
        self.trace.saves = saves;
        for value in self.graph.values() {
            if self.graph[value].producer.is_some() {
                self.graph.release(value, |_| ());
            }
        }
    }
}

//! What one call did to memory in forward, and what its backward will need besides values.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::graph::{OpId, ValueId};
use crate::limits::Retention;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// The kernel with this index is about to run.
    Begin(usize),
    Arrive(ValueId),
    LetGo(ValueId, Retention),
    /// A mask has been drawn.
    Draw(Draw),
    /// The kernel with this index has run.
    End(usize),
}

/// One operator of forward, recorded or not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Kernel {
    /// Autograd's next sequence number when it ran, counted from the call's start.
    pub sequence: u64,
    /// The newest value once it had run.
    pub position: usize,
    pub result_bytes: u64,
    /// With whatever else the call was found to have besides its values.
    pub workspace: u64,
    pub cost: u64,
    /// What its backward allocates: its inputs' gradients, and temporaries.
    pub backward_bytes: u64,
}

impl Kernel {
    /// The room that it takes while it runs.
    pub fn needs(&self) -> u64 {
        self.result_bytes.saturating_add(self.workspace)
    }
}

/// A random mask that is held as bits under a budget that has room for them.
#[derive(Clone, Copy, Debug)]
pub struct Draw {
    pub op: OpId,
    pub bits_bytes: u64,
    pub cost_from_bits: u64,
    pub cost_from_generator: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub events: Vec<Event>,
    pub kernels: Vec<Kernel>,
    /// Each saved value, with the sequence number of the node that saves it. These never fall.
    pub saves: Vec<(u64, ValueId)>,
    /// For each value with a gradient: its bytes, and the kernels during whose backward it waits.
    gradients: FxHashMap<ValueId, (u64, Range<usize>)>,
    /// The same for the rest of a large gradient, which a view of one part keeps alive.
    pub remainders: Vec<(u64, Range<usize>)>,
    /// For each weight that has no gradient yet: its bytes, and the first kernel that reads it.
    pub first_gradients: FxHashMap<ValueId, (u64, usize)>,
}

impl Trace {
    /// The kernel `until` reads a value with a gradient, which the kernel `from` will consume.
    /// Returns the kernel whose backward next touches that gradient.
    pub fn note_gradient(
        &mut self,
        value: ValueId,
        bytes: u64,
        from: usize,
        until: usize,
    ) -> usize {
        let (_, kernels) = self.gradients.entry(value).or_insert((bytes, from..from));
        std::mem::replace(&mut kernels.end, until)
    }
}

/// What backward holds besides values, at one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reserve {
    pub position: usize,
    /// Gradients that are waiting when the node asks for its values.
    pub waiting: u64,
    /// The most that comes on top of those, until the next node asks.
    pub coming: u64,
    /// Weights' first gradients, which stay.
    pub stored: u64,
}

impl Reserve {
    /// The most that the node has at once, besides what stays.
    pub fn most(self) -> u64 {
        self.waiting.saturating_add(self.coming)
    }
}

/// By rising sequence number, for each node that saves something.
#[derive(Clone, Debug, Default)]
pub struct Reserves(pub Vec<(u64, Reserve)>);

impl Reserves {
    pub fn new(trace: &Trace) -> Self {
        let mut changes = vec![0_i128; trace.kernels.len() + 1];
        for (bytes, kernels) in trace.gradients.values().chain(&trace.remainders) {
            changes[kernels.start] += i128::from(*bytes);
            changes[kernels.end] -= i128::from(*bytes);
        }
        let mut stores = vec![0; trace.kernels.len()];
        trace
            .first_gradients
            .values()
            .for_each(|&(bytes, kernel)| stores[kernel] += i128::from(bytes));
        let mut nodes: Vec<u64> = trace.saves.iter().map(|&(sequence, _)| sequence).collect();
        nodes.dedup();
        // Nodes that save nothing never call remat, so the one before them answers for them too.
        let (mut kernels, mut waiting) =
            (trace.kernels.iter().zip(changes.into_iter().zip(&stores)).peekable(), 0);
        let (mut reserve, mut all_stored) = (Reserve::default(), stores.iter().sum::<i128>());
        let bytes = |sum: i128| u64::try_from(sum).unwrap_or(u64::MAX);
        let mut reserves = Vec::with_capacity(nodes.len() + 1);
        for node in nodes.into_iter().chain([u64::MAX]) {
            let mut most = 0;
            while let Some((kernel, (change, stored))) =
                kernels.next_if(|(kernel, _)| kernel.sequence <= node.saturating_add(1))
            {
                waiting += change;
                all_stored -= stored;
                most = most.max(bytes(waiting).saturating_add(kernel.backward_bytes));
                reserve.position = kernel.position;
                // Later kernels with this number have no node of their own.
                if kernel.backward_bytes > 0 {
                    reserve.waiting = bytes(waiting);
                }
            }
            let (coming, stored) = (most.saturating_sub(reserve.waiting), bytes(all_stored));
            reserves.push((node, Reserve { coming, stored, ..reserve }));
        }
        Self(reserves)
    }

    pub fn index(&self, sequence: u64) -> usize {
        self.0.partition_point(|&(node, _)| node < sequence)
    }

    /// For the node `sequence`, or with `u64::MAX` for those that run before any asks.
    pub fn at(&self, sequence: u64) -> Reserve {
        self.0.get(self.index(sequence)).map_or_else(Reserve::default, |&(_, reserve)| reserve)
    }
}

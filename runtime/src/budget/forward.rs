//! Writes the trace of a call's forward, and guesses what each operator will need: for its results, its
//! workspace and its gradients.

use std::hash::BuildHasher;

use remat_plan::graph::{
    Family, Graph, Launch, OpId, Operator, Rates, Trait, ValueId, result_elements, workspace,
};
use remat_plan::{Draw, Event, Evictor, Kernel, Trace};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::history::Lookup;
use super::readings::Readings;
use crate::sys::{self, Invocation, TensorFacts, Work};

/// One of an operator's tensors, as its tape knows it.
pub(crate) struct Input {
    pub index: usize,
    pub value: ValueId,
    pub is_parameter: bool,
}

#[derive(Default)]
pub(super) struct Forward {
    pub trace: Trace,
    pub lookup: Lookup,
    /// For each value that the program may still use, the kernel that made it.
    pub born: FxHashMap<ValueId, usize>,
    pub running: Option<Running>,
    /// The region has run backward, and no operator with gradients since.
    pub is_resting: bool,
    /// By a hash of their names and shapes, the bytes that earlier operators have needed.
    needs: FxHashMap<u64, u64>,
}

pub(super) struct Running {
    launch: Launch,
    /// Its key in `needs`.
    key: u64,
    /// The guess at the bytes of its results.
    pub results: u64,
    pub rates: Rates,
}

fn wide_kernels(operator: &Operator, tensors: &[TensorFacts]) -> u64 {
    let (Family::Conv, [image, kernel, ..]) = (operator.family, tensors) else { return 0 };
    let mut sides = image.shape().iter().zip(kernel.shape()).skip(2);
    match sides.any(|(image, kernel)| image < kernel) {
        true => kernel.bytes().saturating_mul(sys::thread_count()),
        false => 0,
    }
}

impl Forward {
    /// Returns the room that it will need. `sequence` is counted from the call's start.
    pub fn begin(
        &mut self,
        (invocation, inputs): (&Invocation<'_>, &[Input]),
        sequence: u64,
        budget: u64,
        readings: &mut Readings,
    ) -> u64 {
        let (operator, tensors) = (invocation.operator(), invocation.inputs());
        let shapes: SmallVec<[&[i64]; 4]> =
            tensors.iter().filter_map(|facts| facts.shape_for(operator)).collect();
        let widths = tensors.iter().filter(|facts| facts.is_data()).map(TensorFacts::item_bytes);
        let item_bytes = widths.chain(operator.is(Trait::Converts).then_some(4)).max().unwrap_or(4);
        let count = result_elements(operator, &shapes, |argument| invocation.number(argument));
        let results = if operator.makes_tensors { count.saturating_mul(item_bytes) } else { 0 };
        let backward_bytes = match operator.has_sparse_gradient(|at| invocation.number(at)) {
            true => results,
            false => self.note_gradients((invocation, inputs), sequence, readings),
        };
        self.trace.events.push(Event::Begin(self.trace.kernels.len()));
        self.trace.kernels.push(Kernel { sequence, backward_bytes, ..Kernel::default() });

        let launch = Launch {
            on_cpu: invocation.device().is_cpu(),
            is_transposed: invocation.is_transposed(),
            inputs: inputs
                .iter()
                .map(|input| tensors[input.index].bytes())
                .fold(0, u64::saturating_add),
            wide_kernels: wide_kernels(operator, tensors),
        };
        let key = FxBuildHasher.hash_one((&operator.name, &shapes, results));
        let guess = results.saturating_add(workspace(operator, launch, results).0);
        let values: SmallVec<[ValueId; 4]> = inputs.iter().map(|input| input.value).collect();
        let wiring = (&operator.name, &values, item_bytes, launch.on_cpu);
        self.running = Some(Running { launch, key, results, rates: Rates::of_cpu(item_bytes) });
        self.lookup.add(wiring, guess, budget).or(self.needs.get(&key).copied()).unwrap_or(guess)
    }

    /// Notes how long the gradients of an operator's inputs will wait. Returns their bytes.
    fn note_gradients(
        &mut self,
        (invocation, inputs): (&Invocation<'_>, &[Input]),
        sequence: u64,
        readings: &mut Readings,
    ) -> u64 {
        let (operator, trace) = (invocation.operator(), &mut self.trace);
        let at = trace.kernels.len();
        let (mut all, mut gradients, mut longest_wait) = (0_u64, 0_u64, (at, 0));
        for &Input { index, value, is_parameter } in inputs {
            let facts = &invocation.inputs()[index];
            let (bytes, whole) = (facts.bytes(), facts.storage_bytes());
            all = all.saturating_add(bytes);
            if operator.reads_only_geometry || !invocation.requires_grad(index) {
                continue;
            }
            // A weight's gradient waits only between the operators that use it.
            let from = self.born.get(&value).copied().unwrap_or(if is_parameter { at } else { 0 });
            let next = trace.note_gradient(value, whole, from, at);
            longest_wait = longest_wait.min((next, bytes));
            gradients = gradients.saturating_add(bytes.max(whole / inputs.len() as u64));
            let Some(weight) = facts.storage().filter(|_| is_parameter) else { continue };
            readings.note_weight(&weight, sequence);
            if invocation.awaits_gradient(index) {
                trace.first_gradients.entry(value).or_insert((whole, at));
            }
            // The sum of a shared weight's gradients is a third tensor of that size.
            if let Some(earlier) = trace.kernels.get_mut(next) {
                earlier.backward_bytes = earlier.backward_bytes.saturating_add(whole);
            }
        }
        if operator.is(Trait::Joins) {
            trace.remainders.push((all - longest_wait.1, longest_wait.0..at));
        }
        gradients
    }

    /// The trace has every mask, since another budget would hold others as bits.
    pub fn note_draw(&mut self, (op, operator): (OpId, &Operator), work: Work, bits_bytes: u64) {
        let Some(Running { rates, .. }) = self.running else { return };
        let [cost_from_bits, cost_from_generator] =
            [false, true].map(|is_random| rates.cost(operator, work.flops, work.bytes, is_random));
        let draw = Draw { op, bits_bytes, cost_from_bits, cost_from_generator };
        self.trace.events.push(Event::Draw(draw));
    }

    /// The operator has run. It has an `op` if it is on the tape.
    pub fn end(
        &mut self,
        (graph, evictor): (&mut Graph, &mut Evictor),
        (op, operator): (Option<OpId>, &Operator),
        work: Work,
        readings: &mut Readings,
    ) {
        let Some(Running { launch, key, rates, .. }) = self.running.take() else { return };
        let index = self.trace.kernels.len() - 1;
        let kernel = &mut self.trace.kernels[index];
        let (guess, backward) = workspace(operator, launch, kernel.result_bytes);
        let workspace = readings.workspace().unwrap_or(guess);
        self.needs.insert(key, kernel.result_bytes + workspace);
        self.lookup.note_need(kernel.result_bytes + workspace);
        (kernel.workspace, kernel.position) = (workspace + readings.stray(), graph.values().len());
        kernel.cost = rates.cost(
            operator,
            work.flops,
            work.bytes.saturating_add(workspace.saturating_mul(2)),
            work.is_random,
        );
        if kernel.backward_bytes > 0 {
            kernel.backward_bytes = kernel.backward_bytes.saturating_add(backward);
        }
        if let Some(op) = op {
            graph.set_cost(op, kernel.cost, workspace);
        }
        self.trace.events.push(Event::End(index));
        evictor.advance(graph, kernel);
    }
}

//! What remat would have recorded of a step. It sees shapes and the allocator's readings, but no time.

use clap::ValueEnum;
use cranelift_entity::PrimaryMap;
use remat_plan::graph::{Determinism, Family, OpId, Operator, Schema, ValueId, elements, flops};
use remat_plan::{Call, Kernel, Reserve};

use crate::card;
use crate::file::{Line, Op, Step, Tensor};
use crate::score::Memory;

/// The region on each block.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Way {
    Plain,
    Checkpoint,
    /// A checkpoint that keeps matmuls and attention.
    Keep,
    Swap,
}

#[derive(Default)]
pub struct Recording {
    pub call: Call,
    /// The graph's number for each of the file's values in forward, and the other way round.
    pub ids: Vec<Option<ValueId>>,
    pub numbers: PrimaryMap<ValueId, usize>,
    /// For each recorded operator, its line of forward.
    pub lines: PrimaryMap<OpId, usize>,
    /// For each line of forward: how many events there are up to its end.
    pub events_until: Vec<usize>,
    /// For each piece of backward: the operator of forward that it answers.
    pub kernels_of_nodes: Vec<u64>,
    /// The inputs of the regions.
    held: Vec<ValueId>,
}

fn operator(op: &Op) -> Operator {
    let (name, overload) = op.name.split_once('.').unwrap_or((&op.name, ""));
    Operator::new(Schema { name: name.into(), overload: overload.into(), ..Schema::default() })
}

fn bytes((_, kind, shape): &Tensor) -> u64 {
    let bits = kind.trim_start_matches(char::is_alphabetic).parse::<u64>().unwrap_or(8);
    elements(shape) * bits.div_ceil(8)
}

fn cost(op: &Op, operator: &Operator) -> u64 {
    let shapes = Vec::from_iter(op.inputs.iter().map(|(_, _, shape)| &shape[..]));
    let (kind, result) =
        op.outputs.first().map_or(("", 0), |(_, kind, shape)| (kind, elements(shape)));
    let flops = flops(operator, &shapes, result, operator.is_transposed(|_| f64::NAN));
    let touched = op.inputs.iter().chain(&op.outputs).map(bytes).sum::<u64>() + 2 * op.workspace;
    card::rates(kind).cost(operator, flops, touched, false)
}

fn may_rerun(op: &Op, operator: &Operator) -> bool {
    let settings = || Determinism {
        algorithms: false,
        scans: false,
        convolutions: false,
        is_single_threaded: false,
    };
    let inputs = op.inputs.iter().map(|(_, kind, shape)| (elements(shape), kind == "bool"));
    operator.refusal.is_none() && !operator.may_vary(false, settings, |_| f64::NAN, inputs)
}

impl Recording {
    /// With no `way`, one region lies around the whole of forward.
    pub fn new(step: &Step, way: Option<Way>) -> Self {
        let mut this = Self { ids: vec![None; step.values.len()], ..Self::default() };
        let mut loads = vec![0; step.values.len()];
        step.nodes().flat_map(|(loaded, _)| loaded).for_each(|value| loads[value] += 1);
        let mut saves = vec![Vec::new(); step.values.len()];
        let (mut depth, mut block_start) = (0_u32, 0);
        for (index, line) in step.forward.iter().enumerate() {
            match *line {
                Line::Op(ref op) => {
                    let operator = operator(op);
                    let is_kept = match way {
                        None => false,
                        Some(Way::Checkpoint) => depth == 0,
                        Some(Way::Keep) => {
                            depth == 0
                                || matches!(operator.family, Family::Matmul | Family::Attention)
                        }
                        Some(Way::Plain | Way::Swap) => true,
                    };
                    this.add_op(step, (index, op), &operator, is_kept);
                }
                Line::Save(value) if loads[value] > 0 => {
                    this.id(step, value);
                    saves[value].push(this.call.trace.kernels.len());
                }
                Line::Free(value) if !step.values[value].outside => {
                    if let Some(id) = this.ids[value] {
                        this.call.let_go(id, loads[value] > 0);
                    }
                }
                Line::Enter | Line::Leave if way.is_some() => {
                    depth = if matches!(line, Line::Enter) {
                        depth + 1
                    } else {
                        depth.saturating_sub(1)
                    };
                    this.hold_inputs(block_start);
                    block_start = this.call.graph.ops().len();
                }
                _ => {}
            }
            this.events_until.push(this.call.trace.events.len());
        }
        this.add_backward(step, saves);
        this
    }

    fn name(&mut self, value: usize, id: ValueId) -> ValueId {
        self.numbers.push(value);
        *self.ids[value].insert(id)
    }

    fn id(&mut self, step: &Step, value: usize) -> ValueId {
        self.ids[value].unwrap_or_else(|| {
            let id = self.call.graph.add_input(step.values[value].bytes);
            self.name(value, id)
        })
    }

    fn add_op(
        &mut self,
        step: &Step,
        (line, op): (usize, &Op),
        operator: &Operator,
        is_kept: bool,
    ) {
        let index = self.call.trace.kernels.len();
        let inputs = Vec::from_iter(op.inputs.iter().map(|tensor| self.id(step, tensor.0)));
        let mut outputs = Vec::from_iter(op.outputs.iter().map(|tensor| tensor.0));
        outputs.retain(|&value| self.ids[value].is_none() && !step.values[value].outside);
        outputs.dedup();
        let old = |value: usize| step.values[value].overwrites.and_then(|old| self.ids[old]);
        let olds = Vec::from_iter(outputs.iter().map(|&value| old(value)));
        let writes_held = olds.iter().flatten().any(|&old| self.call.graph[old].producer.is_none());
        let is_recorded = !is_kept && !writes_held && may_rerun(op, operator);
        let kernel = Kernel {
            sequence: index as u64,
            workspace: op.workspace,
            cost: cost(op, operator),
            ..Kernel::default()
        };
        let results = outputs.iter().map(|&value| step.values[value].bytes).zip(olds);
        let (recorded, ids) = self.call.add(kernel, is_recorded.then_some(&inputs), results);
        if recorded.is_some() {
            self.lines.push(line);
        }
        for (value, id) in outputs.into_iter().zip(ids) {
            self.name(value, id);
        }
    }

    /// A region holds what its operators, from the `first` on, read from outside it.
    fn hold_inputs(&mut self, first: usize) {
        let ops = Vec::from_iter(self.call.graph.ops().skip(first));
        for input in Vec::from_iter(ops.iter().flat_map(|&op| self.call.graph.inputs(op))) {
            if self.call.graph[input].producer.is_some_and(|op| op < ops[0]) {
                self.held.push(input);
            }
        }
    }

    /// Reads what backward holds besides saved values, as a first call does from the allocator.
    fn add_backward(&mut self, step: &Step, mut saves: Vec<Vec<usize>>) {
        let (mut memory, count) = (Memory::new(step), step.nodes().count() as u64);
        let (mut at, mut loaded) = (self.call.trace.kernels.len(), Vec::new());
        for ((loads, lines), node) in step.nodes().zip((0..count).rev()) {
            let saved_at = loads.iter().filter_map(|&value| saves[value].pop()).max();
            at = at.min(saved_at.unwrap_or(at));
            let waiting = memory.reset_peak();
            lines.iter().for_each(|line| memory.take(line));
            let position = self
                .call
                .trace
                .kernels
                .get(at)
                .map_or(self.call.graph.values().len(), |it| it.position);
            let reserve = Reserve { position, waiting, coming: memory.peak - waiting, stored: 0 };
            self.call.reserves.0.push((if loads.is_empty() { u64::MAX } else { node }, reserve));
            loaded.extend(loads.iter().rev().filter_map(|&value| Some((node, self.ids[value]?))));
            self.kernels_of_nodes.push(at as u64);
        }
        self.call.reserves.0.reverse();
        loaded.reverse();
        self.call.end_forward(loaded);
        for &value in &self.held {
            self.call.graph.detach(value, |_| ());
        }
    }
}

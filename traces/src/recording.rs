//! What remat would have recorded of a step. It sees shapes and the allocator's readings, but no time.

use clap::ValueEnum;

use crate::card;
use crate::file::{Line, Op, Step, Tensor};
use crate::graph::{
    Determinism, Family, Graph, OpId, Operator, Schema, ScopeId, Table, ValueId, elements, flops,
};
use crate::plan::{Call, Event, Launched, Reserve, Reserves, Retention, Trace};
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
    pub graph: Graph,
    pub trace: Trace,
    pub reserves: Reserves,
    /// The graph's number for each of the file's values in forward, and the other way round.
    pub ids: Vec<Option<ValueId>>,
    pub numbers: Table<ValueId, usize>,
    /// For each recorded operator, its line of forward.
    pub lines: Table<OpId, usize>,
    /// For each line of forward: how many events there are up to its end.
    pub events_until: Vec<usize>,
    /// For each piece of backward: the operator of forward that it answers.
    pub steps_of_nodes: Vec<u64>,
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
        let (mut saves, mut live) = (vec![Vec::new(); step.values.len()], Vec::new());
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
                    this.add_op(step, (index, op), &operator, is_kept, &mut live);
                }
                Line::Save(value) if loads[value] > 0 => {
                    let id = this.id(step, value);
                    this.graph.save(id, ScopeId::ROOT);
                    saves[value].push(this.trace.steps.len());
                }
                Line::Free(value) if !step.values[value].outside => {
                    if let Some(id) = this.ids[value] {
                        let retention =
                            if loads[value] > 0 { Retention::Saved } else { Retention::Temporary };
                        this.trace.events.push(Event::LetGo(id, retention));
                    }
                }
                Line::Enter | Line::Leave if way.is_some() => {
                    depth = if matches!(line, Line::Enter) {
                        depth + 1
                    } else {
                        depth.saturating_sub(1)
                    };
                    this.hold_inputs(block_start);
                    block_start = this.graph.ops().len();
                }
                _ => {}
            }
            this.events_until.push(this.trace.events.len());
        }
        live.into_iter().for_each(|value| this.graph.release(value, |_| ()));
        this.add_backward(step, saves);
        this
    }

    pub fn call(&self) -> Call<'_> {
        Call { graph: &self.graph, trace: &self.trace, reserves: &self.reserves }
    }

    fn name(&mut self, value: usize, id: ValueId) -> ValueId {
        self.numbers.push(value);
        *self.ids[value].insert(id)
    }

    fn id(&mut self, step: &Step, value: usize) -> ValueId {
        self.ids[value].unwrap_or_else(|| {
            let id = self.graph.add_input(step.values[value].bytes);
            self.name(value, id)
        })
    }

    fn add_op(
        &mut self,
        step: &Step,
        (line, op): (usize, &Op),
        operator: &Operator,
        is_kept: bool,
        live: &mut Vec<ValueId>,
    ) {
        let index = self.trace.steps.len();
        let inputs = Vec::from_iter(op.inputs.iter().map(|tensor| self.id(step, tensor.0)));
        let mut outputs = Vec::from_iter(op.outputs.iter().map(|tensor| tensor.0));
        outputs.retain(|&value| self.ids[value].is_none() && !step.values[value].outside);
        outputs.dedup();
        let old = |value: usize| step.values[value].overwrites.and_then(|old| self.ids[old]);
        let olds = Vec::from_iter(outputs.iter().map(|&value| old(value)));
        let writes_held = olds.iter().flatten().any(|&old| self.graph[old].producer.is_none());
        let cost = cost(op, operator);
        let recorded = (!is_kept && !writes_held && may_rerun(op, operator)).then(|| {
            self.lines.push(line);
            self.graph.add_op(&inputs, ScopeId::ROOT, index as u64)
        });
        let mut result_bytes = 0;
        self.trace.events.push(Event::Begin(index));
        for (value, old) in outputs.into_iter().zip(olds) {
            let bytes = step.values[value].bytes;
            let id = match recorded {
                Some(op) => self.graph.add_output(op, bytes, old),
                None => self.graph.add_input(bytes),
            };
            live.extend(recorded.map(|_| id));
            result_bytes += if old.is_some() { 0 } else { bytes };
            self.trace.events.extend(old.map(|old| Event::LetGo(old, Retention::Drop)));
            self.trace.events.push(Event::Arrive(id));
            self.name(value, id);
        }
        self.trace.events.push(Event::End(index));
        if let Some(recorded) = recorded {
            self.graph.set_cost(recorded, cost);
            self.graph.set_workspace(recorded, op.workspace);
            self.graph.release_op(recorded, |_| ());
        }
        let (position, workspace) = (self.graph.values().len(), op.workspace);
        self.trace.steps.push(Launched {
            position,
            result_bytes,
            workspace,
            cost,
            ..Launched::default()
        });
    }

    /// A region holds what its operators, from the `first` on, read from outside it.
    fn hold_inputs(&mut self, first: usize) {
        let ops = Vec::from_iter(self.graph.ops().skip(first));
        for input in Vec::from_iter(ops.iter().flat_map(|&op| self.graph.inputs(op))) {
            if self.graph[input].producer.is_some_and(|op| op < ops[0]) {
                self.graph.detach(input, |_| ());
            }
        }
    }

    /// Reads what backward holds besides saved values, as a first call does from the allocator.
    fn add_backward(&mut self, step: &Step, mut saves: Vec<Vec<usize>>) {
        let (mut memory, count) = (Memory::new(step), step.nodes().count() as u64);
        let mut at = self.trace.steps.len();
        for ((loads, lines), node) in step.nodes().zip((0..count).rev()) {
            let saved_at = loads.iter().filter_map(|&value| saves[value].pop()).max();
            at = at.min(saved_at.unwrap_or(at));
            let waiting = memory.reset_peak();
            lines.iter().for_each(|line| memory.take(line));
            let position =
                self.trace.steps.get(at).map_or(self.graph.values().len(), |step| step.position);
            let reserve = Reserve { position, waiting, coming: memory.peak - waiting, stored: 0 };
            self.reserves.0.push((if loads.is_empty() { u64::MAX } else { node }, reserve));
            self.trace
                .saves
                .extend(loads.iter().rev().filter_map(|&value| Some((node, self.ids[value]?))));
            self.steps_of_nodes.push(at as u64);
        }
        self.reserves.0.reverse();
        self.trace.saves.reverse();
    }
}

//! Tells the sessions of a profile about one operator, inside a region or not.

use std::sync::Arc;

use smallvec::SmallVec;

use super::work::{Work, is_data};
use crate::graph::{Family, Operator, Rates};
use crate::region::frame;
use crate::report::{Cost, Kernel, RunId, Session};
use crate::sys::{self, Invocation, Node, Outcome, StorageId, TensorFacts, Thread, with_storages};

pub(super) struct Witness {
    session: Arc<Session>,
    operator: &'static Operator,
    written: u64,
    is_random: bool,
    is_transposed: bool,
    may_rerun: bool,
    rates: Rates,
    /// For the session, and for each one around it.
    runs: SmallVec<[Option<RunId>; 1]>,
    /// The inputs that it may resize, with their storages and the sizes of those.
    targets: SmallVec<[(usize, StorageId, u64); 2]>,
}

impl Witness {
    pub fn new(session: Arc<Session>, invocation: &Invocation<'_>, may_rerun: bool) -> Self {
        let (operator, inputs) = (invocation.operator(), invocation.inputs());
        let number = |argument| invocation.number(argument);
        let written = operator.written(number);
        let item_bytes = inputs.iter().find(is_data).map_or(4, TensorFacts::item_bytes);
        // Timing an accelerator would take memory in the step.
        let rates = if invocation.device().is_cpu() { Rates::of_cpu } else { Rates::of_h100 };
        let targets = inputs.iter().enumerate().filter(|(_, facts)| facts.is_among(written));
        let targets = targets.filter_map(|(index, facts)| {
            Some((index, facts.storage()?.id(), facts.storage_bytes()))
        });
        Self {
            session,
            operator,
            written,
            is_random: operator.is_random(number),
            is_transposed: operator.is_transposed(number),
            may_rerun,
            rates: rates(item_bytes),
            runs: SmallVec::new(),
            targets: targets.collect(),
        }
    }

    fn sessions(&self) -> impl Iterator<Item = &Session> {
        std::iter::successors(Some(&*self.session), |session| session.outer.as_deref())
    }

    fn cost(&self, outcome: &Outcome<'_>) -> Cost {
        let work = Work::of(self.operator, outcome, self.is_transposed, self.is_random);
        let own = self.rates.cost(self.operator, work.flops, work.bytes, work.is_random);
        // A product's backward is two products, but the others have kernels of no family.
        let is_hidden = !matches!(self.operator.family, Family::Other | Family::Matmul);
        Cost { own, hidden_backward: if is_hidden { own.saturating_mul(2) } else { 0 } }
    }
}

impl sys::Witness for Witness {
    fn before(&mut self, invocation: &Invocation<'_>) {
        let (inputs, has_gradients) = (invocation.inputs(), sys::grad_is_enabled());
        let kernel = Kernel {
            operator: self.operator,
            inputs,
            is_parameter: &|input| invocation.is_parameter(input),
            written: self.written,
            thread: Thread::current(),
            sequence: invocation.sequence(),
            node: Node::current(),
            has_gradients,
            has_node: has_gradients
                && !self.operator.reads_only_geometry
                && (0..inputs.len()).any(|input| invocation.requires_grad(input)),
            is_taped: frame::has_tape(),
            may_rerun: self.may_rerun,
        };
        self.runs = self.sessions().map(|session| session.begin_run(&kernel)).collect();
    }

    fn after(&mut self, outcome: Option<&Outcome<'_>>) {
        let cost = outcome.map(|outcome| self.cost(outcome)).unwrap_or_default();
        for (session, run) in self.sessions().zip(&self.runs) {
            let Some(run) = *run else { continue };
            if let Some(outcome) = outcome {
                let mut seen = SmallVec::<[StorageId; 4]>::new();
                for (facts, storage) in with_storages(outcome.outputs()) {
                    let id = storage.id();
                    if !outcome.had_input(id) && !facts.is_borrowed() && !seen.contains(&id) {
                        seen.push(id);
                        session.add_result(run, facts);
                    }
                }
                for &(input, id, bytes) in &self.targets {
                    outcome.input(input, |facts| {
                        let is_own = facts.storage().is_some_and(|it| it.id() == id);
                        if is_own && facts.storage_bytes() != bytes {
                            session.add_result(run, facts);
                        }
                    });
                }
            }
            session.end_run(run, cost);
        }
    }
}

//! Tells the sessions of a profile about one operator, inside a region or not.

use std::sync::Arc;

use remat_plan::graph::{Family, Operator, Rates};
use smallvec::SmallVec;

use crate::frame;
use crate::profile::{Cost, Event, Kernel, Session};
use crate::sys::{
    self, Invocation, Node, Outcome, StorageId, TensorFacts, Thread, Work, with_storages,
};

pub(super) struct Observer {
    session: Arc<Session>,
    operator: &'static Operator,
    is_random: bool,
    is_transposed: bool,
    may_rerun: bool,
    rates: Rates,
    /// The inputs that it may resize, with their storages and the sizes of those.
    targets: SmallVec<[(usize, StorageId, u64); 2]>,
}

impl Observer {
    pub fn new(session: Arc<Session>, invocation: &Invocation<'_>, may_rerun: bool) -> Self {
        let (operator, inputs) = (invocation.operator(), invocation.inputs());
        let item_bytes = inputs.iter().find(|it| it.is_data()).map_or(4, TensorFacts::item_bytes);
        // Timing an accelerator would take memory in the step.
        let rates = if invocation.device().is_cpu() { Rates::of_cpu } else { Rates::of_h100 };
        let (rates, written) = (rates(item_bytes), invocation.written());
        let targets = inputs.iter().enumerate().filter(|(_, facts)| facts.is_among(written));
        let targets = targets.filter_map(|(index, facts)| {
            Some((index, facts.storage()?.id(), facts.storage_bytes()))
        });
        let (is_random, is_transposed) = (invocation.is_random(), invocation.is_transposed());
        Self {
            session,
            operator,
            is_random,
            is_transposed,
            may_rerun,
            rates,
            targets: targets.collect(),
        }
    }
}

impl sys::Observer for Observer {
    fn before(&mut self, invocation: &Invocation<'_>) {
        let (inputs, has_gradients) = (invocation.inputs(), sys::grad_is_enabled());
        self.session.tell(Event::Began(&Kernel {
            operator: self.operator,
            inputs,
            is_parameter: &|input| invocation.is_parameter(input),
            written: invocation.written(),
            thread: Thread::current(),
            sequence: invocation.sequence(),
            node: Node::current(),
            has_gradients,
            has_node: has_gradients
                && !self.operator.reads_only_geometry
                && (0..inputs.len()).any(|input| invocation.requires_grad(input)),
            is_taped: frame::has_tape(),
            may_rerun: self.may_rerun,
        }));
    }

    fn after(&mut self, outcome: Option<&Outcome<'_>>) {
        let Some(outcome) = outcome else {
            return self.session.tell(Event::Ended(Cost::default()));
        };
        let mut seen = SmallVec::<[StorageId; 4]>::new();
        for (facts, storage) in with_storages(outcome.outputs()) {
            let id = storage.id();
            if !outcome.had_input(id) && !facts.is_borrowed() && !seen.contains(&id) {
                seen.push(id);
                self.session.tell(Event::Made(facts));
            }
        }
        for &(input, id, bytes) in &self.targets {
            outcome.input(input, |facts| {
                if facts.storage().is_some_and(|it| it.id() == id) && facts.storage_bytes() != bytes
                {
                    self.session.tell(Event::Made(facts));
                }
            });
        }
        let work = Work::of(self.operator, outcome, self.is_transposed, self.is_random);
        let own = self.rates.cost(self.operator, work.flops, work.bytes, work.is_random);
        // A product's backward is two products, but the others have kernels of no family.
        let is_hidden = !matches!(self.operator.family, Family::Other | Family::Matmul);
        let hidden_backward = if is_hidden { own.saturating_mul(2) } else { 0 };
        self.session.tell(Event::Ended(Cost { own, hidden_backward }));
    }
}

//! Tells a budget what each operator will need: for its results, its workspace and its gradients.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use tch::Kind;

use crate::graph::cost::{Launch, result_elements, workspace};
use crate::graph::operators::Operator;
use crate::graph::{OpId, ScopeId, ValueId};
use crate::plan::{Event, Step, Tactics};
use crate::sys::{Invocation, TensorFacts};
use crate::tape::State;
use crate::tape::record::with_storages;
use crate::tape::slots::SlotId;

/// A guess at the size of a result's elements. Masks and indices do not decide it.
fn result_item_bytes(operator: &Operator, inputs: &[TensorFacts]) -> u64 {
    let is_data = |facts: &&TensorFacts| !matches!(facts.kind(), Kind::Bool | Kind::Int64);
    let widest = inputs.iter().filter(is_data).map(TensorFacts::item_bytes).max().unwrap_or(4);
    if operator.name == "aten::_to_copy" { widest.max(4) } else { widest }
}

impl State {
    /// Makes room for an operator's results.
    pub(in crate::tape) fn before_step(&mut self, invocation: &Invocation<'_>, scope: ScopeId) {
        if self.budget.is_none() {
            return;
        }
        self.poll_budget(false);
        let (operator, tensors) = (invocation.operator(), invocation.inputs());
        let slots: SmallVec<[SlotId; 4]> = (tensors.iter().enumerate())
            .filter_map(|(i, facts)| {
                Some(
                    self.slot_of((facts, &*facts.storage()?), scope, || invocation.is_parameter(i)),
                )
            })
            .collect();
        let Some(budget) = &mut self.budget else { return };

        let index = budget.trace.steps.len();
        let mut step = Step {
            sequence: invocation.sequence().saturating_sub(self.first_sequence),
            ..Step::default()
        };
        let (mut inputs, mut longest_wait) = (0, (index, 0));
        for (position, ((facts, _), &slot)) in with_storages(tensors).zip(&slots).enumerate() {
            let bytes = facts.bytes();
            inputs += bytes;

            if invocation.requires_grad(position) && !operator.reads_only_geometry {
                // A weight's gradient waits only between the operators that use it.
                let outside = if self.slots[slot].is_parameter { index } else { 0 };
                let from = budget.born.get(&slot).copied().unwrap_or(outside);
                let next = budget.trace.note_gradient(
                    self.slots[slot].current,
                    facts.storage_bytes(),
                    from,
                    index,
                );
                longest_wait = longest_wait.min((next, bytes));
                if let Some(earlier) =
                    budget.trace.steps.get_mut(next).filter(|_| self.slots[slot].is_parameter)
                {
                    // The sum of a shared weight's gradients is a third tensor of that size.
                    earlier.backward_bytes += facts.storage_bytes();
                }
                step.backward_bytes += bytes.max(facts.storage_bytes() / slots.len() as u64);
            }
        }
        if operator.joins_its_inputs {
            budget.trace.remainders.push((inputs - longest_wait.1, longest_wait.0..index));
        }
        let shapes: SmallVec<[&[i64]; 4]> = tensors.iter().map(|facts| facts.shape()).collect();
        let values: SmallVec<[ValueId; 4]> =
            slots.iter().map(|&slot| self.slots[slot].current).collect();
        let is_transposed = operator.is_transposed(|argument| invocation.number(argument));
        let launch = Launch { on_cpu: invocation.device().is_cpu(), is_transposed, inputs };
        let item_bytes = result_item_bytes(operator, tensors);
        let call = FxBuildHasher.hash_one((&operator.name, &shapes, item_bytes));
        budget.running = (launch, call);
        let room = match budget.follower.step((call, &values)) {
            Some((plan, room)) => {
                budget.memory.tactics.clone_from(&plan.tactics);
                room
            }
            None => {
                budget.memory.tactics = Tactics::default();
                let count =
                    result_elements(operator, &shapes, |argument| invocation.number(argument));

                let guess =
                    if operator.makes_tensors { count.saturating_mul(item_bytes) } else { 0 };
                let results = budget.results.get(&call).copied().unwrap_or(guess);
                results.saturating_add(workspace(operator, launch, results).0)
            }
        };
        budget.trace.steps.push(step);
        budget.trace.events.push(Event::Begin(index));
        budget.memory.make_room(&self.graph, room, &mut self.store);
    }

    pub(in crate::tape) fn after_step(&mut self, operator: &Operator, op: Option<OpId>) {
        let Some(budget) = &mut self.budget else { return };
        let index = budget.trace.steps.len() - 1;
        let (step, (launch, call)) = (&mut budget.trace.steps[index], budget.running);
        budget.results.insert(call, step.result_bytes);
        let (forward, backward) = workspace(operator, launch, step.result_bytes);
        (step.workspace, step.position) = (forward, self.graph.values.len());
        if step.backward_bytes > 0 {
            step.backward_bytes += backward;
        }
        op.into_iter().for_each(|op| self.graph.ops[op].workspace = forward);
        budget.trace.events.push(Event::End(index));
        budget.memory.occupy(&self.graph, forward, &mut self.store);
    }
}

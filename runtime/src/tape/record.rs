//! Puts one operator on the tape, or lets it run unrecorded if it must not run again.

use std::sync::Arc;

use smallvec::SmallVec;

use super::decide::Undecided;
use super::frame::{self, Frame};
use super::slots::{SlotId, describe};
use super::store::{Content, Recipe, Recorded, reason};
use super::{State, Tape, watch};
use crate::graph::cost::{cost, elements, flops};
use crate::graph::operators::{Draws, Family, Operator, refusal};
use crate::graph::{OpId, ValueId};
use crate::spec::Mode;
use crate::sys::{Call, Failure, Invocation, Outcome, Storage, StorageId, StorageRef, TensorFacts};

/// An operator that is on the tape, but has not run.
struct Begun {
    op: OpId,
    /// Each input's slot, with the value that it should still have afterwards.
    inputs: SmallVec<[(SlotId, ValueId); 4]>,
    /// The position of one input for each storage that it writes to, with the value there before.
    writes: SmallVec<[(usize, ValueId); 2]>,
    is_random: bool,
    /// Its result is a mask that is held as bits, so its generator does not matter.
    keeps_bits: bool,
    is_transposed: bool,
}

pub(super) fn with_storages(
    tensors: &[TensorFacts],
) -> impl Iterator<Item = (&TensorFacts, StorageRef<'_>)> {
    tensors.iter().filter_map(|facts| Some((facts, facts.storage()?)))
}

pub(super) fn record(mut invocation: Invocation<'_>) -> Result<(), Failure> {
    // The engine's threads inherit the recorder from a backward inside a region, but no frame.
    let frame = frame::current();
    let Some((frame, tape)) =
        frame.as_deref().and_then(|frame| Some((frame, frame.tape.as_deref()?)))
    else {
        invocation.run();
        return Ok(());
    };
    let operator = invocation.operator();
    let written = operator.written(|argument| invocation.number(argument));
    let targets: SmallVec<[Storage; 2]> = with_storages(invocation.inputs())
        .filter(|(facts, _)| facts.is_among(written))
        .map(|(_, storage)| storage.clone())
        .collect();
    let is_target = |facts: &TensorFacts| {
        facts
            .storage()
            .is_some_and(|storage| targets.iter().any(|target| target.id() == storage.id()))
    };
    let is_usual = invocation.inputs().iter().all(|facts| facts.storage().is_some());
    if is_usual && operator.is_trusted {
        invocation.mute(|facts| !is_target(facts));
    }
    if !operator.makes_tensors && written == 0 {
        invocation.run();
        return Ok(());
    }
    if operator.takes_the_watch {
        for (_, storage) in with_storages(invocation.inputs()) {
            watch::announce_write(&storage, None);
            storage.unwatch();
        }
    }
    frame.settle()?;

    let is_random = operator.is_random(|argument| invocation.number(argument));
    let refusal = match frame.region.spec.mode {
        Mode::Swap => Some(reason::SAVED),
        Mode::Exclude => Some(reason::EXCLUDED),
        _ if !is_usual => Some(refusal::UNUSUAL),
        // Other threads share the CPU's generator, and nothing would show that one had drawn.
        _ if is_random && operator.draws == Draws::Shared && invocation.device().is_cpu() => {
            Some(refusal::SHARED_GENERATOR)
        }
        _ => frame.keeps(operator).then_some(reason::SELECTED).or(operator.refusal),
    };
    let (begun, looks_at_results) = {
        let mut state = tape.lock();
        state.before_step(&invocation, frame.scope);
        let begun =
            refusal.map_or_else(|| state.begin(&invocation, frame, written, is_random), Err);
        (begun, state.describes || state.budget.is_some())
    };
    match begun {
        Ok(begun) => {
            invocation.mute(is_target);
            targets.iter().for_each(|target| watch::announce_write(target, Some(tape)));
            let ran = match begun.keeps_bits {
                true => invocation.run().map(|outcome| (outcome, None)),
                false => {
                    invocation.run_captured(is_random).map(|(outcome, call)| (outcome, Some(call)))
                }
            };
            finish(tape, frame, begun, ran, &targets)
        }
        Err(reason) => {
            let outcome = invocation.run();
            if looks_at_results {
                let mut state = tape.lock();
                outcome.iter().for_each(|outcome| {
                    state.add_unrecorded_results(outcome, operator, reason, frame)
                });
                targets.iter().for_each(|target| state.note_writer(target, operator, Some(reason)));
                state.after_step(operator, None);
            }
            Ok(())
        }
    }
}

fn finish(
    tape: &Tape,
    frame: &Frame,
    begun: Begun,
    ran: Option<(Outcome<'_>, Option<Call>)>,
    targets: &[Storage],
) -> Result<(), Failure> {
    let mut state = tape.lock();
    let operator = state.store.calls[begun.op].operator;
    let (outcome, call) = ran.unzip();
    let recipe = outcome.as_ref().ok_or(reason::POINTER).and_then(|outcome| {
        state.obstacle(&begun, outcome).map_or(Ok(()), Err)?;
        call.flatten()
            .map_or_else(|| state.pack_bits(outcome, frame), |call| Ok(Recipe::Call(call)))
    });
    let mut result = Ok(());
    match (outcome, recipe) {
        (Some(outcome), Ok(recipe)) => {
            let recorded = &mut state.store.calls[begun.op];
            (recorded.recipe, recorded.stream) = (Some(recipe), Some(outcome.stream()));
            state.add_results(&begun, &outcome, frame);
            state.price(&begun, &outcome);
            result = state.note_checksums(begun.op);
        }
        (outcome, recipe) => {
            for target in targets {
                let slot = state.by_storage.get(&target.id()).copied();
                if let Some(slot) = slot.filter(|&slot| state.slots[slot].is_pinned) {
                    state.overwrite(slot, target);
                }
            }
            if let (Some(outcome), Err(reason)) = (outcome, recipe) {
                state.add_unrecorded_results(&outcome, operator, reason, frame);
            }
        }
    }
    state.after_step(operator, Some(begun.op));
    state.release_op(begun.op);
    state.sweep();
    result
}

impl State {
    fn begin(
        &mut self,
        invocation: &Invocation<'_>,
        frame: &Frame,
        written: u64,
        is_random: bool,
    ) -> Result<Begun, &'static str> {
        let operator = invocation.operator();
        let tensors =
            if operator.reads_only_geometry && written == 0 { &[] } else { invocation.inputs() };
        let mut inputs = SmallVec::<[(SlotId, ValueId); 4]>::new();
        for (index, (facts, storage)) in with_storages(tensors).enumerate() {
            inputs.push((
                self.slot_of((facts, &storage), frame.scope, || invocation.is_parameter(index)),
                0,
            ));
        }
        let values: SmallVec<[ValueId; 4]> =
            inputs.iter().map(|&(slot, _)| self.slots[slot].current).collect();
        let mut writes = SmallVec::<[(usize, ValueId); 2]>::new();
        for (index, facts) in tensors.iter().enumerate() {
            if facts.is_among(written) && writes.iter().all(|&(_, value)| value != values[index]) {
                writes.push((index, values[index]));
            }
        }
        let is_held = |state: &Self, value: ValueId| state.graph.values[value].producer.is_none();
        // Its result stays in that storage, so recomputing it would save nothing.
        if !operator.makes_tensors
            && (writes.is_empty() || writes.iter().any(|&(_, old)| is_held(self, old)))
        {
            return Err(refusal::WRITES);
        }

        let op = self.graph.add_op(&values, frame.scope, invocation.sequence());
        let written_values = writes.iter().map(|&(_, old)| old).collect();
        self.store.calls.push(Recorded {
            recipe: None,
            stream: None,
            operator,
            written: written_values,
            flops: 0,
        });
        for (index, (facts, storage)) in with_storages(tensors).enumerate() {
            let (slot, value) = (inputs[index].0, values[index]);
            self.watch(slot, &storage);
            if is_held(self, value) && self.slots[slot].current == value {
                self.hold(slot, &storage);
                // The owner of borrowed memory may reuse it after forward, unless autograd has it.
                let may_vanish = facts.is_borrowed() && self.slots[slot].packs == 0;
                if may_vanish || writes.iter().any(|&(_, old)| old == value) {
                    self.overwrite(slot, &storage);
                }
            }
        }
        inputs.iter_mut().for_each(|(slot, value)| *value = self.slots[*slot].current);
        let is_transposed = operator.is_transposed(|argument| invocation.number(argument));
        let keeps_bits = self.wants_bits(invocation, frame);
        Ok(Begun {
            op,
            inputs,
            writes,
            is_random: is_random && !keeps_bits,
            keeps_bits,
            is_transposed,
        })
    }

    /// Why an operator that has just run cannot run again after all.
    fn obstacle(&mut self, begun: &Begun, outcome: &Outcome<'_>) -> Option<&'static str> {
        let stream = outcome.stream();
        let storage_id = |facts: &TensorFacts| facts.storage().map(|storage| storage.id());
        let id_of_slot =
            |slot: SlotId| self.slots[slot].storage.as_ref().map(|storage| storage.id());
        let has_moved = |&(index, _): &(usize, ValueId)| {
            outcome.input(index, storage_id) != id_of_slot(begun.inputs[index].0)
        };
        let is_remote = |facts: &TensorFacts| facts.device() != stream.device;
        if begun.inputs.iter().any(|&(slot, value)| self.slots[slot].current != value) {
            Some(reason::POINTER)
        } else if outcome.outputs().iter().any(|facts| facts.storage().is_none())
            || begun.writes.iter().any(has_moved)
        {
            Some(refusal::UNUSUAL)
        } else if begun.writes.iter().any(|&(index, _)| outcome.input(index, is_remote))
            || outcome.outputs().iter().any(|facts| {
                is_remote(facts)
                    && !(facts.device().is_cpu()
                        && self.store.calls[begun.op].operator.has_scratch_results)
            })
            || outcome.has_input_on_another_accelerator()
        {
            Some(refusal::OTHER_DEVICE)
        } else if !self.store.homes.accept(stream) {
            Some(refusal::OTHER_STREAM)
        } else {
            None
        }
    }

    fn is_new(&self, storage: StorageId, outcome: &Outcome<'_>) -> bool {
        !self.by_storage.contains_key(&storage) && !outcome.had_input(storage)
    }

    fn add_results(&mut self, begun: &Begun, outcome: &Outcome<'_>, frame: &Frame) {
        let operator = self.store.calls[begun.op].operator;
        let asks = frame.has_callback();
        let add = |state: &mut Self, facts: &TensorFacts, storage: &Storage, content: Content| {
            let value = state.graph.add_output(begun.op, facts.storage_bytes());
            state.store.contents.push(Content { scope: frame.scope, ..content });
            if asks {
                let (storage, info) = (storage.clone(), describe(facts, Some(operator)));
                frame.undecided.borrow_mut().push(Undecided { value, storage, info });
            }
            value
        };
        for &(index, old) in &begun.writes {
            if self.graph.values[old].producer.is_some() {
                outcome.input(index, |facts| {
                    let Some(storage) = facts.storage() else { return };
                    let Content { slot, ref info, has_undefined_bytes, .. } =
                        self.store.contents[old];
                    let content = Content {
                        slot,
                        info: info.clone(),
                        has_undefined_bytes,
                        ..Content::default()
                    };
                    let new = add(self, facts, &storage, content);
                    self.graph.values[new].overwrites = Some(old);
                    self.succeed(slot, new, &storage);
                    self.note_writer(&storage, operator, None);
                });
            }
        }
        for (result, (facts, storage)) in with_storages(outcome.outputs()).enumerate() {
            if self.is_new(storage.id(), outcome) {
                let info = self.describes.then(|| Arc::new(describe(facts, Some(operator))));
                let has_undefined_bytes = (operator.has_scratch_results && result > 0)
                    || elements(facts.shape()).saturating_mul(facts.item_bytes())
                        < facts.storage_bytes();
                let value = add(
                    self,
                    facts,
                    &storage,
                    Content { result, info, has_undefined_bytes, ..Content::default() },
                );
                let slot = self.add_slot(&storage, value);
                self.watch(slot, &storage);
                self.admit_to_budget(slot, &storage);
            }
        }
    }

    fn add_unrecorded_results(
        &mut self,
        outcome: &Outcome<'_>,
        operator: &'static Operator,
        reason: &'static str,
        frame: &Frame,
    ) {
        for (facts, storage) in with_storages(outcome.outputs()) {
            if self.is_new(storage.id(), outcome) {
                let slot =
                    self.add_unrecorded((facts, &storage), Some(operator), reason, frame.scope);
                self.admit_to_budget(slot, &storage);
            }
        }
        self.sweep();
    }

    /// Works out an operator's cost, if a budget or a report will ask.
    fn price(&mut self, begun: &Begun, outcome: &Outcome<'_>) {
        if self.budget.is_none() && !self.describes {
            return;
        }
        let recorded = &mut self.store.calls[begun.op];
        let count = if recorded.operator.family == Family::Other { 0 } else { begun.inputs.len() };
        let shapes: SmallVec<[SmallVec<[i64; 5]>; 3]> =
            (0..count).map(|index| outcome.input(index, |facts| facts.shape().into())).collect();
        let shapes: SmallVec<[&[i64]; 3]> = shapes.iter().map(|shape| &shape[..]).collect();
        let results = || outcome.outputs().iter().map(|facts| elements(facts.shape()));
        let read: u64 = (0..begun.inputs.len())
            .map(|i| outcome.input(i, |facts| elements(facts.shape())))
            .sum();
        recorded.flops = flops(
            recorded.operator.family,
            &shapes,
            results().next().unwrap_or(0),
            begun.is_transposed,
        );
        self.graph.ops[begun.op].cost =
            cost(recorded.flops, read + results().sum::<u64>(), begun.is_random);
    }

    fn note_checksums(&mut self, op: OpId) -> Result<(), Failure> {
        if self.store.verify {
            for value in self.graph.ops[op].outputs.clone() {
                if let Some(storage) = self.original(value) {
                    self.store.contents[value].checksum =
                        self.store.checksum(op, value, &storage)?;
                }
            }
        }
        Ok(())
    }
}

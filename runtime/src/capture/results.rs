//! Runs an operator that is on the tape, and adds its results.

use std::sync::Arc;

use smallvec::SmallVec;

use super::masks::pack_bits;

use super::{budgeted, writes};
use crate::check::{Check, Operands, Rigour};
use crate::frame::decide;
use crate::frame::{Frame, Undecided};
use crate::sys::{
    Invocation, Outcome, Storage, StorageId, TensorFacts, Thread, Work, with_storages,
};
use crate::tape::{Locked, Note, Recipe, SlotId, State, describe};
use remat_plan::graph::Reason;
use remat_plan::graph::{OpId, Operator, Trait, ValueId};

/// An operator that is on the tape, but has not run.
pub(super) struct Begun {
    pub op: OpId,
    /// Each input's slot, with the value that it should still have afterwards.
    pub inputs: SmallVec<[(SlotId, ValueId); 4]>,
    /// The position of one input for each storage that it writes to, with the value there before.
    pub writes: SmallVec<[(usize, ValueId); 2]>,
    pub is_random: bool,
    /// The size of its result as bits, if it draws a mask.
    pub bits_bytes: Option<u64>,
    /// Its result is a mask that is held as bits, so its generator does not matter.
    pub keeps_bits: bool,
    pub is_transposed: bool,
    /// The positions of the held inputs that could change unseen.
    pub held: SmallVec<[u32; 4]>,
    pub reads_undefined_bytes: bool,
    pub rigour: Rigour,
}

impl Begun {
    fn defined_results(&self, operator: &Operator, outcome: &Outcome<'_>) -> usize {
        match self.reads_undefined_bytes {
            true => 0,
            false => operator.defined_results(outcome.outputs().len(), self.rigour == Rigour::Full),
        }
    }

    /// Under `verify`, new memory is filled with zeros, so that all that is made of it can be checked.
    fn clears(&self, operator: &Operator) -> bool {
        self.rigour == Rigour::Full && operator.is(Trait::Uninitialised)
    }
}

/// `None` if the operator threw.
pub(super) type Ran<'a> = Option<(Outcome<'a>, Result<Recipe, Reason>)>;

/// Runs it, and works out how to make its results again. No lock is held.
pub(super) fn run<'a>(invocation: Invocation<'a>, begun: &Begun, frame: &Frame) -> Ran<'a> {
    let operator = invocation.operator();
    if begun.keeps_bits {
        let outcome = invocation.run()?;
        let recipe = pack_bits(operator, &outcome, frame);
        return Some((outcome, recipe));
    }
    let (outcome, call) = invocation.run_captured(begun.is_random)?;
    let (outputs, defined_results) = (outcome.outputs(), begun.defined_results(operator, &outcome));
    // One that makes tensors does not return those that it writes to.
    let are_results_whole = defined_results == outputs.len().max(1)
        && (begun.writes.is_empty() || !operator.makes_tensors);
    let operands = Operands { held: &begun.held, defined_results, are_results_whole };
    let mut cleared = with_storages(if begun.clears(operator) { outputs } else { &[] });
    let check = cleared
        .try_for_each(|(_, storage)| storage.clear())
        .and_then(|()| Check::new((operator, &call), &outcome, operands, begun.rigour));
    drop(cleared);
    Some((outcome, check.map(|check| Recipe::Call(call, check)).or(Err(Reason::Unchecked))))
}

pub(super) fn finish(
    locked: &mut Locked,
    frame: &Frame,
    begun: &Begun,
    ran: Ran<'_>,
    targets: &[Storage],
) {
    let (op, operator) = (begun.op, locked.calls[begun.op].operator);
    let (outcome, recipe) = ran.unzip();
    let obstacle = outcome.as_ref().and_then(|outcome| obstacle(locked, begun, outcome));
    let work = outcome.as_ref().map_or_else(Work::default, |outcome| {
        work(locked, operator, outcome, begun.is_transposed, begun.is_random)
    });
    match (&outcome, obstacle.map(Err).or(recipe)) {
        (Some(outcome), Some(Ok(recipe))) => {
            let state = &mut **locked;
            if matches!(&recipe, Recipe::Call(_, check) if check.is_bound_to_its_thread()) {
                state.bound_to = Some(Thread::current());
            }
            state.calls[op].recipe = Some((recipe, outcome.stream()));
            add_results(state, begun, outcome, frame);
            state.calls[op].flops = work.flops;
            if let Some((bytes, (budget, graph, evictor))) = begun.bits_bytes.zip(state.budgeted())
            {
                budget.note_draw((op, operator), work, bytes);
                if begun.keeps_bits {
                    evictor.set_aside(graph, bytes);
                }
            }
        }
        (outcome, recipe) => {
            for target in targets {
                if let Some(slot) =
                    locked.slots.find(target.id()).filter(|&slot| locked.slots[slot].is_live)
                {
                    writes::overwrite(locked, slot, target, false);
                }
            }
            if let (Some(outcome), Some(Err(reason))) = (outcome, recipe) {
                add_unrecorded_results(locked, outcome, (operator, reason), frame);
            }
        }
    }
    budgeted::after_operator(locked, (Some(op), operator), work);
    locked.edit(|graph, unneeded| graph.release_op(op, unneeded));
    locked.sweep();
}

pub(super) fn finish_unrecorded(
    state: &mut Locked,
    frame: &Frame,
    (operator, reason): (&'static Operator, Reason),
    outcome: Option<Outcome<'_>>,
    targets: &[Storage],
) {
    if state.describes || state.budget.is_some() || reason.is_forced() {
        if let Some(outcome) = &outcome {
            add_unrecorded_results(state, outcome, (operator, reason), frame);
        }
        targets.iter().for_each(|target| note_writer(state, target, operator, Some(reason)));
        let work = outcome
            .map_or_else(Work::default, |outcome| work(state, operator, &outcome, false, false));
        budgeted::after_operator(state, (None, operator), work);
    }
    state.sweep();
}

/// Why an operator that has just run cannot run again after all.
fn obstacle(state: &mut State, begun: &Begun, outcome: &Outcome<'_>) -> Option<Reason> {
    let stream = outcome.stream();
    let storage_id = |facts: &TensorFacts| facts.storage().map(|storage| storage.id());
    let has_moved = |&(index, _): &(usize, ValueId)| {
        outcome.input(index, storage_id) != state.slots[begun.inputs[index].0].id()
    };
    let is_remote = |facts: &TensorFacts| facts.device() != stream.device;
    let is_scratch = |facts: &TensorFacts| {
        facts.device().is_cpu() && state.calls[begun.op].operator.is(Trait::HasScratchResults)
    };
    if begun.inputs.iter().any(|&(slot, value)| state.slots[slot].current != value) {
        Some(Reason::Pointer)
    } else if outcome.outputs().iter().any(|facts| facts.storage().is_none())
        || begun.writes.iter().any(has_moved)
    {
        Some(Reason::Unusual)
    } else if begun.writes.iter().any(|&(index, _)| outcome.input(index, is_remote))
        || outcome.outputs().iter().any(|facts| is_remote(facts) && !is_scratch(facts))
        || outcome.has_input_on_another_accelerator()
    {
        Some(Reason::OtherDevice)
    } else if !state.streams.accept(stream) {
        Some(Reason::OtherStream)
    } else {
        None
    }
}

fn is_new(state: &State, storage: StorageId, outcome: &Outcome<'_>) -> bool {
    state.slots.find(storage).is_none() && !outcome.had_input(storage)
}

fn add_results(state: &mut State, begun: &Begun, outcome: &Outcome<'_>, frame: &Frame) {
    let (operator, asks) = (state.calls[begun.op].operator, decide::has_callback(&frame.choosers));
    let add = |state: &mut State, (facts, storage): (&TensorFacts, &Storage), overwrites, note| {
        let value = state.graph.add_output(begun.op, facts.storage_bytes(), overwrites);
        state.notes.push(Note { operator: Some(operator), ..note });
        if asks {
            let (storage, info) = (storage.clone(), describe(facts, Some(operator)));
            frame.undecided.borrow_mut().push(Undecided { value, storage, info });
        }
        value
    };
    let defined_results = begun.defined_results(operator, outcome);
    for &(index, old) in &begun.writes {
        outcome.input(index, |facts| {
            let Some(storage) = facts.storage().filter(|_| state.graph[old].producer.is_some())
            else {
                return;
            };
            let Note { slot, has_undefined_bytes, entry, .. } = state.notes[old];
            let is_filled =
                operator.is(Trait::Overwrites) && facts.bytes() == facts.storage_bytes();
            let has_undefined_bytes = (has_undefined_bytes && !is_filled)
                || begun.reads_undefined_bytes
                || operator.is(Trait::LeavesGaps);
            let note =
                Note { has_undefined_bytes, entry, ..state.notes[old].successor(frame.scope()) };
            let new = add(state, (facts, &storage), Some(old), note);
            state.succeed(slot, new, &storage);
            note_writer(state, &storage, operator, None);
        });
    }
    for (result, (facts, storage)) in with_storages(outcome.outputs()).enumerate() {
        if is_new(state, storage.id(), outcome) {
            let info = state.describes.then(|| Arc::new(describe(facts, Some(operator))));
            let has_undefined_bytes = (result >= defined_results
                || facts.bytes() < facts.storage_bytes())
                && facts.storage_bytes() > 0
                && !begun.clears(operator);
            let entry = frame.region.account.entry_of(storage.id());
            let note = Note {
                result,
                has_undefined_bytes,
                entry,
                info,
                scope: frame.scope(),
                ..Note::default()
            };
            let value = add(state, (facts, &storage), None, note);
            let slot = state.add_slot(&storage, value);
            state.slots.watch(slot, &storage);
            state.admit(slot, &storage);
        }
    }
}

fn add_unrecorded_results(
    state: &mut State,
    outcome: &Outcome<'_>,
    (operator, reason): (&'static Operator, Reason),
    frame: &Frame,
) {
    let stream = outcome.stream();
    let may_move = state.budget.is_some()
        && !matches!(reason, Reason::Excluded | Reason::Foreign)
        && state.streams.of(stream.device) == Some(stream)
        && stream.device.has_cached_blocks();
    for (facts, storage) in with_storages(outcome.outputs()) {
        if is_new(state, storage.id(), outcome) {
            let slot =
                state.add_unrecorded((facts, &storage), Some(operator), reason, frame.scope());
            state.has_forced_values |= reason.is_forced();
            if may_move {
                state.slots.watch(slot, &storage);
                state.notes[state.slots[slot].current].may_move = true;
            }
            state.admit(slot, &storage);
        }
    }
}

/// Has a report name the operator that filled an empty storage, and why its result is held.
fn note_writer(
    state: &mut State,
    storage: &Storage,
    writer: &'static Operator,
    why: Option<Reason>,
) {
    let Some(slot) = state.slots.find(storage.id()) else { return };
    let note = &mut state.notes[state.slots[slot].current];
    if let Some(info) = &mut note.info
        && info.operator.is_some_and(|maker| maker.is(Trait::Uninitialised))
    {
        Arc::make_mut(info).operator = Some(writer);
    }
    note.reason = why.filter(|_| note.reason == Reason::Pointer).unwrap_or(note.reason);
}

/// What an operator has done, if a budget or a report will ask.
fn work(
    state: &State,
    operator: &Operator,
    outcome: &Outcome<'_>,
    is_transposed: bool,
    is_random: bool,
) -> Work {
    if state.budget.is_none() && !state.describes {
        return Work::default();
    }
    Work::of(operator, outcome, is_transposed, is_random)
}

//! Puts one operator on the tape, or lets it run unrecorded if it must not run again.

use smallvec::SmallVec;

use super::observer::Observer;
use super::results::{self, Begun};
use super::writes::{self, Writer};
use super::{budgeted, close, masks, staging};
use crate::budget;
use crate::check::{self, Rigour, choices_have_differed};
use crate::frame::decide;
use crate::frame::{self, Frame};
use crate::profile::Session;
use crate::replay::Lasting;
use crate::spec::Mode;
use crate::sys::{self, Failure, Invocation, Storage, TensorFacts, with_storages};
use crate::tape::{Locked, Recorded, SlotId};
use remat_plan::graph::Reason;
use remat_plan::graph::{Family, Footprint, Trait, ValueId, elements};

/// A choice among no more bytes than this is held: that costs less than sorting them again.
const SMALL_CHOICE_BYTES: u64 = 4096;
/// Targets up to this size are copied before each operator, in case it has to be tried again.
const MOST_RESTORED_BYTES: u64 = 64 << 10;

pub(super) fn record(mut invocation: Invocation<'_>) -> Result<(), Failure> {
    let operator = invocation.operator();
    let written = invocation.written();
    if let Some(session) = Session::of_operator() {
        let may_rerun = is_usual(&invocation, written)
            && own_refusal(&invocation, invocation.is_random()).is_none();
        invocation.show_to(Box::new(Observer::new(session, &invocation, may_rerun)));
    }
    // A profile must see the copies that the step makes without it.
    if !frame::records_only_for_profile() {
        writes::spare_tapes(&mut invocation, written);
    }
    if written != 0 {
        staging::note_write(&invocation);
    }
    if budget::any() {
        budgeted::review_passed(false);
        invocation.run_under_budget(written, may_retry(&invocation, written));
    }
    // The engine's threads inherit the recorder from a backward inside a region, but no frame.
    let Some((mut tape, frame)) = frame::current().and_then(|frame| Some((frame.tape()?, frame)))
    else {
        invocation.run();
        frame::stop_idle_recorder();
        return Ok(());
    };
    let mut targets = SmallVec::<[Storage; 2]>::new();
    if written != 0 {
        let inputs =
            with_storages(invocation.inputs()).filter(|(facts, _)| facts.is_among(written));
        targets.extend(inputs.map(|(_, storage)| storage.clone()));
    }
    let is_target = |facts: &TensorFacts| {
        facts
            .storage()
            .is_some_and(|storage| targets.iter().any(|target| target.id() == storage.id()))
    };
    let is_usual = is_usual(&invocation, written);
    if is_usual && operator.is_trusted {
        invocation.mute(|facts| !is_target(facts));
    }
    if operator.is(Trait::TakesTheWatch) {
        for (_, storage) in with_storages(invocation.inputs()) {
            writes::announce(&storage, Writer::Operator);
            storage.unwatch();
        }
    }
    if !operator.makes_tensors && written == 0 {
        invocation.run();
        return Ok(());
    }
    close::settle_verdicts(&frame)?;

    let is_random = invocation.is_random();
    let refusal = refusal(&invocation, &frame, is_usual, is_random);
    let mut state = tape.lock();
    if state.budget.as_mut().is_some_and(|budget| budget.is_resting()) {
        drop(state);
        invocation.run();
        return Ok(());
    }
    if close::is_spent(&state, &frame) {
        drop(state);
        close::renew(&frame, &tape)?;
        tape = frame.tape().unwrap_or(tape);
        state = tape.lock();
    }
    if state.slots.take_news_of_freeing() {
        keep_live_values(&mut state);
    }
    budgeted::before_operator(&mut state, &invocation, frame.scope());
    // Autocast keeps its casts of the weights until it ends.
    let is_cast_weight =
        state.budget.is_some() && operator.is(Trait::Converts) && invocation.is_parameter(0);
    let _lasting = is_cast_weight.then(Lasting::expect);
    match refusal.map_or_else(|| begin(&mut state, &invocation, &frame, written, is_random), Err) {
        Ok(begun) => {
            let watcher = (!targets.is_empty()).then(|| state.slots.watcher().clone());
            let ran = state.unlocked(|| {
                if let Some(watcher) = &watcher {
                    invocation.mute(is_target);
                    for target in &targets {
                        writes::announce(target, Writer::Recorded(watcher));
                    }
                }
                results::run(invocation, &begun, &frame)
            });
            results::finish(&mut state, &frame, &begun, ran, &targets);
        }
        Err(reason) => {
            let outcome = state.unlocked(|| invocation.run());
            results::finish_unrecorded(&mut state, &frame, (operator, reason), outcome, &targets);
        }
    }
    Ok(())
}

/// The program has freed an input's memory, as FSDP does after each layer. It will be back only while
/// backward is in that layer, so no later layer's replay may reach into this one.
fn keep_live_values(state: &mut Locked) {
    budgeted::poll(state, true);
    for slot in state.open_slots() {
        let value = state.slots[slot].current;
        let is_intact = |storage: &Storage| !state.is_resized(value, storage);
        if let Some(storage) =
            state.original(value).filter(is_intact).filter(|_| state.slots[slot].is_live)
        {
            state.keep(value, &storage, Reason::InputFreed);
        }
    }
}

fn is_usual(invocation: &Invocation<'_>, written: u64) -> bool {
    let mut inputs = invocation.inputs().iter();
    inputs.all(|facts| facts.storage().is_some() && !(facts.is_part() && written != 0))
}

/// Whether a try that fails can be undone, at little cost.
fn may_retry(invocation: &Invocation<'_>, written: u64) -> bool {
    let operator = invocation.operator();
    let targets = || invocation.inputs().iter().filter(|facts| facts.is_among(written));
    operator.may_be_retried()
        && targets().all(|facts| !facts.is_part() && facts.storage().is_some())
        && (!operator.writes_early()
            || targets().map(TensorFacts::bytes).sum::<u64>() <= MOST_RESTORED_BYTES)
}

/// Why an operator will not run again, as far as that is known before it has run.
fn refusal(
    invocation: &Invocation<'_>,
    frame: &Frame,
    is_usual: bool,
    is_random: bool,
) -> Option<Reason> {
    match frame.region.spec.mode {
        Mode::Swap => Some(Reason::Saved),
        Mode::Exclude => Some(Reason::Excluded),
        _ if !is_usual => Some(Reason::Unusual),
        _ if decide::keeps(&frame.choosers, invocation.operator()) => Some(Reason::Selected),
        _ if check::has_failed(invocation.operator(), invocation.device(), &frame.region.spec) => {
            Some(Reason::FailedCheck)
        }
        _ => own_refusal(invocation, is_random),
    }
}

/// The same, in any region.
fn own_refusal(invocation: &Invocation<'_>, is_random: bool) -> Option<Reason> {
    let (operator, inputs) = (invocation.operator(), invocation.inputs());
    match () {
        _ if operator.refusal.is_some() => operator.refusal,
        // Other threads share the default generator, so it is never rewound.
        _ if is_random && !invocation.takes_a_generator() => Some(Reason::SharedGenerator),
        _ if may_vary(invocation) => Some(Reason::Varies),
        _ if operator.is(Trait::Chooses)
            && inputs.iter().all(|facts| facts.bytes() <= SMALL_CHOICE_BYTES) =>
        {
            Some(Reason::SmallChoice)
        }
        _ => None,
    }
}

fn may_vary(invocation: &Invocation<'_>) -> bool {
    let (operator, on_cpu, inputs) =
        (invocation.operator(), invocation.device().is_cpu(), invocation.inputs());
    let describe = |facts: &TensorFacts| (elements(facts.shape()), facts.kind() == tch::Kind::Bool);
    // cuSPARSE adds in any order, and says nothing of it.
    let is_unsteady = || {
        inputs.iter().any(TensorFacts::is_part)
            || (operator.family == Family::Conv && choices_have_differed())
    };
    (!on_cpu && is_unsteady())
        || operator.may_vary(
            on_cpu,
            || sys::determinism(),
            |at| invocation.number(at),
            inputs.iter().map(describe),
        )
}

fn begin(
    state: &mut Locked,
    invocation: &Invocation<'_>,
    frame: &Frame,
    written: u64,
    is_random: bool,
) -> Result<Begun, Reason> {
    let (operator, scope) = (invocation.operator(), frame.scope());
    let tensors =
        if operator.reads_only_geometry && written == 0 { &[] } else { invocation.inputs() };
    let mut inputs = SmallVec::<[(SlotId, ValueId); 4]>::new();
    let mut values = SmallVec::<[ValueId; 4]>::new();
    let mut writes = SmallVec::<[(usize, ValueId); 2]>::new();
    for (index, (facts, storage)) in with_storages(tensors).enumerate() {
        let slot =
            writes::slot_of(state, (facts, &storage), scope, || invocation.is_parameter(index));
        if written == 0 {
            staging::recognise(state, (slot, facts, &storage), (scope, invocation.sequence()));
        }
        let value = state.slots[slot].current;
        inputs.push((slot, value));
        values.push(value);
        if facts.is_among(written) && writes.iter().all(|&(_, other)| other != value) {
            writes.push((index, value));
        }
    }
    // Its result stays in that storage, so recomputing it would save nothing.
    if !operator.makes_tensors
        && (writes.is_empty() || writes.iter().any(|&(_, old)| state.graph[old].producer.is_none()))
    {
        return Err(Reason::Writes);
    }

    let op = state.graph.add_op(&values, scope, invocation.sequence());
    let written = writes.iter().map(|&(_, old)| old).collect();
    state.calls.push(Recorded { recipe: None, operator, written, flops: 0 });
    let is_written = |value| writes.iter().any(|&(_, old)| old == value);
    let (mut held, mut must_copy, mut reads_undefined_bytes) = (SmallVec::new(), false, false);
    for (((facts, storage), &(slot, value)), index) in with_storages(tensors).zip(&inputs).zip(0..)
    {
        let state = &mut **state;
        state.slots.watch(slot, &storage);
        if state.graph[value].producer.is_some() {
            let is_read = index > 0 || !operator.is(Trait::Overwrites);
            reads_undefined_bytes |= is_read && state.notes[value].has_undefined_bytes;
            held.extend((state.notes[value].is_staged && !is_written(value)).then_some(index));
            continue;
        }
        state.hold(value, &storage);
        state.notes[value].add_reader(facts);
        if is_written(value) || operator.is(Trait::ReadsStorage) {
            state.notes[value].footprint = Footprint::Whole;
        }
        must_copy |= is_written(value) || facts.is_borrowed();
        if !is_written(value) && facts.storage_bytes() > 0 {
            state.slots.note_read(slot);
            let is_saved = state.slots[slot].packs > 0 && facts.bytes() == facts.storage_bytes();
            let is_spared =
                !facts.device().is_cpu() && (is_saved || state.slots[slot].is_parameter);
            held.extend((!is_spared).then_some(index));
        }
    }
    for ((facts, storage), index) in with_storages(tensors).zip(0..).filter(|_| must_copy) {
        let (slot, value) = (inputs[index].0, values[index]);
        // The owner of borrowed memory may reuse it after forward, unless autograd has it.
        let may_vanish = facts.is_borrowed() && state.slots[slot].packs == 0;
        let is_held = state.graph[value].producer.is_none() && state.slots[slot].current == value;
        if is_held && (may_vanish || is_written(value)) {
            writes::overwrite(state, slot, &storage, false);
        }
        inputs[index].1 = state.slots[slot].current;
    }
    let is_transposed = invocation.is_transposed();
    let bits_bytes = masks::bits_bytes(invocation);
    let keeps_bits = bits_bytes.is_some_and(|bytes| masks::affords_bits(state, bytes, frame));
    let rigour = match () {
        () if state.verify => Rigour::Full,
        () if state.budget.is_some() && !state.planner.evictor.progress().is_tight => Rigour::Light,
        () => Rigour::Usual,
    };
    Ok(Begun {
        op,
        inputs,
        writes,
        is_random: is_random && !keeps_bits,
        bits_bytes,
        keeps_bits,
        is_transposed,
        held,
        reads_undefined_bytes,
        rigour,
    })
}

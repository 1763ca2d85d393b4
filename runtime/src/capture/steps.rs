//! Tells a budget's planner what a call does to memory: what each operator will need for its results,
//! its workspace and its gradients, and which values the program has let go of.
//!
//! The tape holds each result at once. When it turns out to be the only owner, the value is the
//! planner's to hold or to evict.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::work::{Work, is_data, shape_for};
use super::{room, writes};
use crate::decision::Decision;
use crate::graph::{
    Family, Launch, OpId, Operator, ScopeId, Trait, ValueId, reason, result_elements, workspace,
};
use crate::plan::{Draw, Event, Launched, Limits, Place, Reserve, Retention, Verdict};
use crate::replay;
use crate::sys::{self, Invocation, TensorFacts, with_storages};
use crate::tape::{Locked, Readings, SlotId, State};

/// Tensors die young, so this many of the newest are looked at before each operator.
const NEWEST: usize = 32;

/// A guess at the size of a result's elements.
fn result_item_bytes(operator: &Operator, inputs: &[TensorFacts]) -> u64 {
    let widest = inputs.iter().filter(is_data).map(TensorFacts::item_bytes).max().unwrap_or(4);
    if operator.is(Trait::Converts) { widest.max(4) } else { widest }
}

/// Makes room for an operator's results.
pub(super) fn before_operator(locked: &mut Locked, invocation: &Invocation<'_>, scope: ScopeId) {
    if locked.usage.is_none() {
        return;
    }
    room::settle_on(locked, invocation.device());
    room::check(locked);
    poll(locked, false);
    let (operator, tensors) = (invocation.operator(), invocation.inputs());
    let mut slots = SmallVec::<[SlotId; 4]>::new();
    for (index, facts) in tensors.iter().enumerate() {
        let slot = |storage: &_| {
            writes::slot_of(locked, (facts, storage), scope, || invocation.is_parameter(index))
        };
        slots.extend(facts.storage().as_deref().map(slot));
    }
    let state = &mut **locked;
    let Some(usage) = &mut state.usage else { return };

    let index = usage.trace.steps.len();
    let sequence = invocation.sequence().saturating_sub(state.first_sequence);
    let mut step = Launched { sequence, ..Launched::default() };
    let (mut inputs, mut longest_wait) = (0, (index, 0));
    let shapes: SmallVec<[&[i64]; 4]> =
        tensors.iter().filter_map(|facts| shape_for(operator, facts)).collect();
    let item_bytes = result_item_bytes(operator, tensors);
    let count = result_elements(operator, &shapes, |argument| invocation.number(argument));
    let results = if operator.makes_tensors { count.saturating_mul(item_bytes) } else { 0 };
    for (position, ((facts, _), &slot)) in with_storages(tensors).zip(&slots).enumerate() {
        let (bytes, is_parameter) = (facts.bytes(), state.slots[slot].is_parameter);
        inputs += bytes;
        if operator.has_sparse_gradient(|argument| invocation.number(argument)) {
            step.backward_bytes = results;
        } else if invocation.requires_grad(position) && !operator.reads_only_geometry {
            if let (true, Some(readings), Some(id)) =
                (is_parameter, &mut usage.readings, state.slots[slot].id())
            {
                readings.weights.entry(id).or_insert((facts.storage_bytes(), sequence));
            }
            if is_parameter && invocation.awaits_gradient(position) {
                let first = usage.trace.first_gradients.entry(state.slots[slot].current);
                first.or_insert((facts.storage_bytes(), index));
            }
            // A weight's gradient waits only between the operators that use it.
            let from =
                usage.born.get(&slot).copied().unwrap_or(if is_parameter { index } else { 0 });
            let next = usage.trace.note_gradient(
                state.slots[slot].current,
                facts.storage_bytes(),
                from,
                index,
            );
            longest_wait = longest_wait.min((next, bytes));
            if let Some(earlier) = usage.trace.steps.get_mut(next).filter(|_| is_parameter) {
                // The sum of a shared weight's gradients is a third tensor of that size.
                earlier.backward_bytes += facts.storage_bytes();
            }
            step.backward_bytes += bytes.max(facts.storage_bytes() / slots.len() as u64);
        }
    }
    if operator.is(Trait::Joins) {
        usage.trace.remainders.push((inputs - longest_wait.1, longest_wait.0..index));
    }
    let values: SmallVec<[ValueId; 4]> =
        slots.iter().map(|&slot| state.slots[slot].current).collect();
    let is_transposed = operator.is_transposed(|argument| invocation.number(argument));
    let launch = Launch { on_cpu: invocation.device().is_cpu(), is_transposed, inputs };
    let call = FxBuildHasher.hash_one((&operator.name, &shapes, results));
    let guess = results.saturating_add(workspace(operator, launch, results).0);
    let budget = state.planner.limits.budget.unwrap_or(u64::MAX);
    let taught =
        usage.follower.step((&operator.name, &values, item_bytes, launch.on_cpu), guess, budget);
    let room = taught.or(usage.needs.get(&call).copied()).unwrap_or(guess);
    state.planner.set_weights(usage.follower.weights());
    (usage.running, usage.is_running) = ((launch, call, taught), true);
    usage.trace.steps.push(step);
    usage.trace.events.push(Event::Begin(index));
    let stray = usage.readings.as_mut().map_or(0, |readings| {
        readings.between_operators(state.planner.used());
        readings.stray
    });
    state.planner.before_operator(&state.graph, room.saturating_add(stray));
    replay::settle(locked);
    find_rates(locked, invocation, results);
}

/// An accelerator may have to be timed, in the room that has been made for the operator's `results`.
fn find_rates(locked: &mut Locked, invocation: &Invocation<'_>, results: u64) {
    let (device, swaps) = (invocation.device(), locked.planner.limits.may_offload);
    let (data, multiplies) =
        (invocation.inputs().iter().find(is_data), invocation.operator().family != Family::Other);
    let level = |state: &State| {
        state.usage.as_ref()?.readings.as_ref().filter(|it| it.devices.contains(&device))?.level()
    };
    let find = || device.rates(data, results, multiplies, swaps);
    // Reading also restarts the gauge's peak, so that what was just evicted is not taken for a workspace.
    let before = level(locked).filter(|_| !device.is_cpu());
    let rates = if device.is_cpu() { find() } else { locked.unlocked(find) };
    let state = &mut **locked;
    let Some(usage) = &mut state.usage else { return };
    usage.rates = rates;
    if let Some(readings) = usage.readings.as_mut().filter(|it| it.devices.contains(&device)) {
        before.into_iter().for_each(|before| readings.return_to(before));
        state.planner.set_limits(Limits { link: rates.link(), ..state.planner.limits });
    }
}

pub(super) fn after_operator(
    locked: &mut Locked,
    operator: &Operator,
    op: Option<OpId>,
    work: Work,
) {
    let state = &mut **locked;
    let Some(usage) = state.usage.as_deref_mut() else { return };
    let index = usage.trace.steps.len() - 1;
    let (step, (launch, call, taught)) = (&mut usage.trace.steps[index], usage.running);
    let (forward, backward) = workspace(operator, launch, step.result_bytes);
    let stray = usage.readings.as_ref().map_or(0, |readings| readings.stray);
    let forward =
        usage.readings.as_mut().and_then(|readings| readings.workspace()).unwrap_or(forward);
    let needed = step.result_bytes + forward;
    usage.needs.insert(call, needed);
    usage.follower.note_need(needed);
    usage.is_surprised |= taught.is_some_and(|it| {
        Some(it.abs_diff(needed).saturating_mul(8)) > state.planner.limits.budget
    });
    (step.workspace, step.position) = (forward + stray, state.graph.values().len());
    step.cost = usage.rates.cost(operator, work.flops, work.bytes + 2 * forward, work.is_random);
    if step.backward_bytes > 0 {
        step.backward_bytes += backward;
    }
    if let Some(op) = op {
        state.graph.set_workspace(op, forward);
        state.graph.set_cost(op, step.cost);
    }
    usage.is_running = false;
    usage.trace.events.push(Event::End(index));
    state.planner.after_operator(&state.graph, step);
    replay::settle(locked);
}

/// The trace has every mask, since another budget would hold others as bits.
pub(super) fn note_draw(
    state: &mut State,
    (op, operator): (OpId, &Operator),
    work: Work,
    bits_bytes: u64,
    keeps_bits: bool,
) {
    let Some(usage) = &mut state.usage else { return };
    let [cost_from_bits, cost_from_generator] = [false, true]
        .map(|is_random| usage.rates.cost(operator, work.flops, work.bytes, is_random));
    usage.trace.events.push(Event::Draw(usage.trace.draws.len()));
    usage.trace.draws.push(Draw { op, bits_bytes, cost_from_bits, cost_from_generator });
    if keeps_bits {
        state.planner.set_aside(&state.graph, bits_bytes);
    }
}

/// Finds the values that the program has let go of: among the newest, and now and then among all.
pub(super) fn poll(locked: &mut Locked, at_all: bool) {
    let state = &mut **locked;
    let Some(usage) = &mut state.usage else { return };
    usage.polls += NEWEST;
    let mut first = usage.in_use.len().saturating_sub(NEWEST);
    if at_all || usage.polls >= usage.in_use.len() {
        (first, usage.polls) = (0, 0);
    }
    let is_let_go = |slot: &mut SlotId| {
        let slot = &state.slots[*slot];
        slot.owners() <= u32::from(state.residency.place(slot.current) != Place::Absent)
    };
    let let_go: SmallVec<[SlotId; 4]> = usage.in_use.extract_if(first.., is_let_go).collect();
    for &slot in &let_go {
        let value = state.slots[slot].current;
        state.end_life(slot);
        state.slots.forget(slot);
        let retention = match (state.notes[value].verdict, state.graph[value].saved_in) {
            (Some(Verdict::Decided(Decision::Recompute)), _) => Retention::Drop,
            (Some(Verdict::Decided(Decision::Keep)), _) => Retention::Stay,
            _ if state.slots[slot].is_stray => Retention::Stay,
            (Some(Verdict::Decided(Decision::Swap)), _) => Retention::Leave,
            (_, Some(_)) => Retention::Saved,
            (_, None) => Retention::Temporary,
        };
        let Some(usage) = &mut state.usage else { return };
        usage.born.remove(&slot);
        usage.let_go(&state.graph, &mut state.planner, value, retention);
    }
    replay::settle(locked);
    for slot in let_go.into_iter().take(if locked.describes { usize::MAX } else { 0 }) {
        let value = locked.slots[slot].current;
        if let Some(storage) = locked
            .residency
            .resident(value)
            .filter(|_| locked.graph[value].producer.is_some())
            .cloned()
        {
            locked.notes[value].reason = reason::PLANNED;
            let charge = locked.charge(value, &storage);
            locked.residency.put(value, storage, charge);
        }
    }
}

/// What backward holds besides values, at the node `sequence`.
pub(super) fn before_node(locked: &mut Locked, sequence: u64) -> Reserve {
    poll(locked, false);
    let state = &mut **locked;
    let Some(usage) = state.usage.as_deref_mut() else { return Reserve::default() };
    if state.is_open {
        let waiting = usage.readings.as_mut().map_or(0, |readings| {
            readings.between_operators(state.planner.used());
            readings.stray
        });
        return Reserve { position: state.graph.values().len(), waiting, ..Reserve::default() };
    }
    let sequence = sequence.saturating_sub(state.first_sequence);
    let (index, reserve) = (usage.reserves.index(sequence), usage.reserves.at(sequence));
    usage.is_visited = true;
    let read = |readings: &mut Readings| {
        readings.before_node(sys::current_pass(), index, reserve, state.planner.used())
    };
    let waiting = usage.readings.as_mut().and_then(read).unwrap_or(reserve.waiting);
    // Fewer gradients than expected may only mean that the others are still to come.
    Reserve { waiting, coming: reserve.coming + reserve.waiting.saturating_sub(waiting), ..reserve }
}

/// The node has been given a value.
pub(super) fn after_replay(state: &mut State) {
    if let Some(readings) = state.usage.as_mut().and_then(|usage| usage.readings.as_mut()) {
        readings.after_replay(state.planner.used());
    }
}

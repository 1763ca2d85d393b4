//! Follows the writes that a tape cannot repeat.

use std::sync::Arc;

use super::staging;
use crate::frame;
use crate::{budget, replay};
use remat_plan::graph::{Footprint, Reason, ScopeId, ValueId};

use crate::spec::Mode;
use crate::sys::{Failure, Invocation, Placed, Storage, Stream, TensorFacts, Thread};
use crate::tape::watch::{self, Watcher};
use crate::tape::{Locked, SlotId, State, Tape, tape_of};
use remat_syntax::size::show;

/// Less than this is not worth a warning.
const NEGLIGIBLE_BYTES: u64 = 64 << 10;

/// With more tapes than this on one storage, each copies its part rather than be asked at each write.
const MOST_WATCHERS: usize = 256;

/// Keeps the watch quiet about an operator that writes only to bytes which no tape reads.
pub(super) fn spare_tapes(invocation: &mut Invocation<'_>, written: u64) {
    let operator = invocation.operator();
    // Any other argument that is written, such as `out`, may be resized.
    let is_bounded = written == 1 && operator.is_trusted && !operator.makes_tensors;
    let Some(target) = invocation
        .inputs()
        .first()
        .filter(|facts| is_bounded && facts.bytes() < facts.storage_bytes())
    else {
        return;
    };
    let Some((id, view)) = target.storage().map(|storage| storage.id()).zip(target.view()) else {
        return;
    };
    let is_spared = |tape: Arc<Tape>| {
        let state = tape.lock();
        state
            .slots
            .find(id)
            .is_none_or(|slot| !state.notes[state.slots[slot].current].footprint.may_overlap(&view))
    };
    if !target.is_part()
        && watch::all(id, MOST_WATCHERS)
            .is_some_and(|all| all.iter().filter_map(tape_of).all(is_spared))
    {
        invocation.mute(|facts| facts.storage().is_some_and(|storage| storage.id() == id));
    }
}

/// What is about to write to a storage.
#[derive(Clone, Copy)]
pub(super) enum Writer<'a> {
    /// An operator on this tape, which knows already.
    Recorded(&'a Watcher),
    /// Another operator, whose work comes after all that is on the current stream.
    Operator,
    /// Anything with a pointer. It may use any stream, which may have done its waiting already.
    Unknown,
}

/// Tells the tapes that watch a storage, which then stop watching.
pub(super) fn announce(storage: &Storage, writer: Writer<'_>) {
    let own = if let Writer::Recorded(tape) = writer { Some(tape) } else { None };
    for tape in watch::take(storage.id(), own).iter().filter_map(tape_of) {
        let mut state = tape.lock();
        let Some(slot) = state.slots.find(storage.id()) else { continue };
        state.slots.note_fired(slot);
        let is_read = overwrite(&mut state, slot, storage, true);
        if let Some(compute) = state.streams.of(storage.device()).filter(|_| is_read) {
            if matches!(writer, Writer::Unknown) && !compute.device.is_cpu() {
                // If it is an operator, the recorder will see the next one, and spare the host its wait.
                frame::record_everywhere(&mut state);
            }
            drop(state);
            come_after(compute, writer);
        }
    }
}

/// Makes a write wait for the copies and replays that are queued on `compute`, and still read its target.
fn come_after(compute: Stream, writer: Writer<'_>) {
    // This fails only on a device that has failed already, which the next operator reports.
    let _ = match writer {
        _ if compute.device.is_cpu() => Ok(()),
        Writer::Unknown => compute.synchronize(),
        _ => Stream::current(compute.device).and_then(|current| current.follow(compute)),
    };
}

/// A slot's storage is about to change. When this returns, no further kernel is issued that reads it for
/// its old value. Returns whether any has just been.
pub(super) fn overwrite(
    state: &mut Locked,
    slot: SlotId,
    storage: &Storage,
    may_replay: bool,
) -> bool {
    // A storage that was freed and has grown again has nothing to rescue. If this write puts the old
    // contents back, as FSDP's does, replays can go on reading it, and their checks will tell.
    let current = state.slots[slot].current;
    let is_emptied = state.is_emptied(current, storage);
    if is_emptied && !state.notes[current].has_unchecked_readers {
        // It may take several writes, so the hook is left for the next reader to set.
        state.slots.follow(slot, storage);
        return false;
    }
    let old = state.overwrite(slot, storage);
    if let Some(old) = old.filter(|_| is_emptied) {
        state.put_copy(old, Err(replay::FREED.into()));
    } else if let Some(old) = old {
        // The watch cannot tell which bytes a write changes, or where they come from, but the recorder can.
        if state.notes[old].footprint != Footprint::Whole
            || (may_replay && staging::note_overwritten(storage))
        {
            frame::record_everywhere(state);
        }
        replay::rescue(state, old, storage, may_replay);
        if !state.is_open && state.graph[old].is_needed() {
            weigh(state, Some(old));
        }
    }
    replay::settle(state);
    let mut is_read = old.is_some();
    while state.turn.reading.contains(&storage.id()) && state.turn.owner != Some(Thread::current())
    {
        state.wait();
        is_read = true;
    }
    is_read
}

/// A saved value has been fetched for code that may write to it, or that may save it again. The plain
/// program has one storage for it. So this returns one, which every tape that knew the value watches.
pub(super) fn one_storage(tape: &Tape, slot: SlotId, placed: Placed) -> Result<Storage, Failure> {
    let mut state = tape.lock();
    if let Some(original) = state.original(state.slots[slot].current) {
        state.slots.watch(slot, &original);
        return Ok(original);
    }
    let before = state.slots[slot].id();
    let bytes = state.graph[state.slots[slot].current].bytes;
    let storage = state.unlocked(|| budget::with_room(&[], || placed.widen(bytes)))?;
    state.adopt(slot, &storage);
    drop(state);
    let Some(before) = before else { return Ok(storage) };
    for other in watch::all(before, usize::MAX).iter().flatten().filter_map(tape_of) {
        let mut other = other.lock();
        if let Some(slot) = other.slots.find(before) {
            other.adopt(slot, &storage);
        }
    }
    Ok(storage)
}

/// The slot of a tensor that is being read or saved.
pub(crate) fn slot_of(
    state: &mut Locked,
    (facts, storage): (&TensorFacts, &Storage),
    scope: ScopeId,
    is_parameter: impl FnOnce() -> bool,
) -> SlotId {
    let Some(slot) = state.slots.find(storage.id()) else {
        let slot = state.add_unrecorded((facts, storage), None, Reason::Input, scope);
        state.slots[slot].is_parameter = is_parameter();
        return slot;
    };
    // A resize takes no mutable pointer.
    if state.graph[state.slots[slot].current].bytes != facts.storage_bytes() {
        overwrite(state, slot, storage, false);
    }
    slot
}

/// Warns if a checkpoint that has ended is forced to hold more than it has dropped. `copy` is a value
/// that has been copied since the last call.
pub(super) fn weigh(state: &mut State, copy: Option<ValueId>) {
    if !state.has_forced_values
        || state.budget.is_some()
        || state.root().spec.mode != Mode::Checkpoint
    {
        return;
    }
    let (graph, notes) = (&state.graph, &state.notes);
    let held = |value| state.places.resident(value).map_or(0, Storage::bytes);
    let (forced, dropped) = match (state.balance, copy) {
        (Some((forced, dropped)), Some(copy)) => (forced + held(copy), dropped),
        _ => {
            let is_forced = |&value: &ValueId| {
                graph[value].producer.is_none() && notes[value].reason.is_forced()
            };
            let is_dropped = |&value: &ValueId| {
                graph[value].producer.is_some() && graph[value].saved_in.is_some()
            };
            let dropped = graph.values().filter(is_dropped).map(|value| graph[value].bytes).sum();
            (graph.values().filter(is_forced).map(held).sum(), dropped)
        }
    };
    if forced > dropped.max(NEGLIGIBLE_BYTES)
        && state.balance.is_none_or(|(before, _)| before <= dropped.max(NEGLIGIBLE_BYTES))
    {
        state.root().warn("outweighs", |spec| {
            let forced_values =
                graph.values().filter(|&value| notes[value].reason.is_forced());
            let why = forced_values
                .max_by_key(|&value| held(value))
                .map(|value| notes[value].reason).unwrap_or_default();
            let (forced, dropped) = (show(forced), show(dropped));
            format!(
                "{spec} has to hold {forced} and saves only {dropped}; its largest such value is held because {why}"
            )
        });
    }
    state.balance = Some((forced, dropped));
}

//! Takes the steps of a schedule. The tape's lock is let go for any step that computes or waits.

use std::ops::RangeInclusive;

use super::rerun::{Stop, rerun};
use crate::graph::{Footprint, ValueId, reason};
use crate::plan::{Place, Step};
use crate::swap::{Stash, Ticket};
use crate::sys::{Excerpt, Failure, Storage, Stream};
use crate::tape::{Locked, State, watch};

/// What a schedule is for.
#[derive(Clone, Copy)]
pub(super) struct Occasion<'a> {
    /// The node that backward is running.
    pub sequence: u64,
    pub written: Option<Written<'a>>,
}

/// A storage that is about to be written.
#[derive(Clone, Copy)]
pub(super) struct Written<'a> {
    pub storage: &'a Storage,
    /// Makes room for another try at copying it, or returns the error to give.
    pub after_failure: &'a dyn Fn(Failure) -> Result<(), Failure>,
}

/// Takes the steps that have been planned outside a replay, none of which can fail.
#[inline]
pub(crate) fn settle(state: &mut Locked) {
    while state.planner.has_steps() {
        let _ = execute(state, Occasion { sequence: u64::MAX, written: None });
    }
}

/// Takes the planner's steps. After one that fails, it takes only those that let go or rescue.
pub(super) fn execute(state: &mut Locked, occasion: Occasion<'_>) -> Result<(), Stop> {
    let mut result = Ok(());
    for step in state.planner.take_schedule().0 {
        match step {
            Step::Hold(value) => hold(state, value),
            Step::Keep(value, reason) => {
                let storage =
                    state.original(value).or_else(|| state.residency.resident(value).cloned());
                storage.inspect(|storage| state.keep(value, storage, reason));
            }
            Step::Copy(value) => {
                occasion.written.into_iter().for_each(|written| copy(state, value, written))
            }
            Step::Free(value) if state.graph[value].producer.is_some() => {
                state.residency.release(value);
                state.note_dropped(value);
            }
            Step::Stash(value) => {
                stash(state, value, false);
            }
            Step::Offload(value) => {
                stash(state, value, true);
                result = result.and(move_out(state, value, Stash::send));
            }
            Step::Await(value) => {
                result = result.and(move_out(state, value, Stash::finish_leaving))
            }
            Step::Prefetch(value) if result.is_ok() => {
                state
                    .residency
                    .stash_of(value)
                    .inspect(|stash| state.unlocked(|| stash.prefetch()));
            }
            Step::Fetch(value) if result.is_ok() => result = fetch(state, value, occasion.sequence),
            Step::Run { op, consumes } if result.is_ok() => {
                result = rerun(state, op, consumes, occasion.sequence)
            }
            Step::Free(_) | Step::Prefetch(_) | Step::Fetch(_) | Step::Run { .. } => {}
        }
    }
    if result.is_err() {
        let State { planner, graph, residency, .. } = &mut **state;
        planner.correct(graph, &mut |value| Some(residency.place(value)));
    }
    result
}

fn hold(state: &mut State, value: ValueId) {
    if let Some(storage) = state.original(value).filter(|_| state.graph[value].is_needed()) {
        state.residency.put(value, storage, None);
    }
}

fn copy(state: &mut Locked, value: ValueId, Written { storage, after_failure }: Written<'_>) {
    if !state.graph[value].is_needed() {
        return;
    }
    let views = state.notes[value].footprint.if_small(storage.bytes()).map(<[_]>::to_vec);
    let streams = state.streams.clone();
    let take = || -> Result<_, Failure> {
        // An accelerator may still be filling it.
        if storage.is_pinned() {
            streams.synchronize()?;
        }
        let device = storage.device();
        let (compute, current) = (streams.or_current(device)?, Stream::current(device)?);
        current.follow(compute)?;
        let (copy, excerpt) = match &views {
            Some(views) => {
                Excerpt::take(storage, views).map(|(copy, excerpt)| (copy, Some(excerpt)))?
            }
            None => (storage.duplicate(0..storage.bytes())?, None),
        };
        compute.follow(current)?;
        copy.note_use_on(compute).map(|()| (copy, excerpt))
    };
    let copy = state.unlocked(|| {
        loop {
            match take() {
                Err(cause) => after_failure(cause)?,
                done => break done,
            }
        }
    });
    if state.graph[value].is_needed() {
        (state.notes[value].reason, state.has_forced_values) = (reason::OVERWRITTEN, true);
        let charge = copy.as_ref().ok().and_then(|(copy, _)| state.charge(value, copy));
        state.residency.replace(value, copy, charge);
    }
}

/// The nodes that may need a held value. Any of them may start a replay that reads it.
fn needed_by(state: &State, value: ValueId) -> RangeInclusive<u64> {
    match state.graph.is_only_saved(value) {
        true => state.slots[state.notes[value].slot].savers.clone(),
        false => state.first_sequence..=state.last_saver,
    }
}

/// A value that `is_scheduled` moves only when a step says so.
fn stash(state: &mut State, value: ValueId, is_scheduled: bool) {
    // Once it is back, a write finds every tape that knows it by the watch, and they may need all of it.
    let is_shared = state.original(value).is_some_and(|storage| {
        state.slots.watch(state.notes[value].slot, &storage);
        watch::all(storage.id(), 1).is_none()
    });
    if let (Some(route), Some(storage)) = (&state.route, state.residency.resident(value))
        && let Ok(stream) = state.streams.or_current(storage.device())
    {
        let (sequences, footprint) = match is_scheduled {
            true => (0..=u64::MAX, Footprint::Whole),
            false if is_shared => (needed_by(state, value), Footprint::Whole),
            false => (needed_by(state, value), state.notes[value].footprint.clone()),
        };
        let account = state.account(value).cloned();
        let ticket = Ticket { stream, sequences, footprint, is_scheduled, account, charge: None };
        state.residency.stash(value, &route.group, ticket);
    }
}

/// Takes a value one stage further on its way out, and tells the planner if it has stayed instead.
fn move_out(locked: &mut Locked, value: ValueId, stage: fn(&Stash)) -> Result<(), Stop> {
    let Some(stash) = locked.residency.stash_of(value) else { return Ok(()) };
    locked.unlocked(move || stage(&stash));
    let state = &mut **locked;
    if !state.residency.take_back_if_refused(value) {
        return Ok(());
    }
    state.planner.refuse(&state.graph, value);
    Err(Stop::Stale)
}

fn fetch(state: &mut Locked, value: ValueId, sequence: u64) -> Result<(), Stop> {
    let Some(source) = state.residency.source(value) else { return Ok(()) };
    let placed = state.unlocked(|| source.fetch(sequence)).map_err(Stop::Failed)?;
    // A part of a storage stays in its group, which knows where in the whole it belongs.
    let is_whole = placed.shift == 0 && placed.storage.bytes() >= state.graph[value].bytes;
    if is_whole && state.residency.place(value) == Place::Offloaded {
        let charge = state.residency.charge(value).cloned();
        state.residency.put(value, placed.storage, charge);
    }
    Ok(())
}

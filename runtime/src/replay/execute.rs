//! Takes the actions of a schedule. The tape's lock is let go for any action that computes or waits.

use super::rerun::{Stop, rerun};
use crate::budget::{self, Holder};
use crate::swap::Stash;
use crate::sys::{Device, Excerpt, Storage, Stream, Thread};
use crate::tape::{Locked, State, Tape, holdings};
use remat_plan::graph::{Reason, ValueId};
use remat_plan::{Action, Evictor};

/// What a schedule is for.
#[derive(Clone, Copy)]
pub(super) struct Occasion<'a> {
    /// The node that backward is running.
    pub sequence: u64,
    /// The storage that is about to be written.
    pub written: Option<&'a Storage>,
}

/// Takes the actions that have been planned outside a replay, none of which can fail.
#[inline]
pub(crate) fn settle(state: &mut Locked) {
    while state.planner.has_actions() {
        let _ = execute(state, Occasion { sequence: u64::MAX, written: None });
    }
}

/// The same, for a budget that has made way in the middle of an operator.
pub(super) fn settle_evictions(state: &mut Locked) {
    if state.planner.has_actions() {
        settle(state);
        if let Some((budget, _, evictor)) = state.budgeted() {
            budget.note_values(evictor);
        }
    }
}

/// Takes the planner's actions. After one that fails, it takes only those that let go or rescue.
pub(super) fn execute(state: &mut Locked, occasion: Occasion<'_>) -> Result<(), Stop> {
    let mut result = Ok(());
    for action in state.planner.take_schedule() {
        match action {
            Action::Hold(value) => {
                if let Some(storage) = state.original(value) {
                    state.share(value, storage);
                }
            }
            Action::Keep(value, reason) => {
                if let Some(storage) =
                    state.original(value).or_else(|| state.places.resident(value).cloned())
                {
                    state.keep(value, &storage, reason);
                }
            }
            Action::Copy(value) => {
                if let Some(storage) = occasion.written {
                    copy(state, value, storage);
                }
            }
            Action::Free(value) => {
                state.free(value);
                state.note_dropped(value);
            }
            Action::Stash(value) => state.stash(value, false),
            Action::Offload(value) => {
                state.stash(value, true);
                result = result.and(move_out(state, value, Stash::send));
            }
            Action::Await(value) => {
                result = result.and(move_out(state, value, Stash::finish_leaving))
            }
            _ if result.is_err() => {}
            Action::Prefetch(value) => prefetch(state, value),
            Action::Fetch(value) => result = fetch(state, value, occasion.sequence),
            Action::Run { op, consumes } => result = rerun(state, op, consumes, occasion.sequence),
        }
    }
    if result.is_err() {
        let State { planner, graph, places, .. } = &mut **state;
        planner.correct(graph, |value| places.of(value));
    }
    result
}

fn copy(state: &mut Locked, value: ValueId, storage: &Storage) {
    if !state.graph[value].is_needed() {
        return;
    }
    let views = state.notes[value].footprint.if_small(storage.bytes()).map(<[_]>::to_vec);
    let streams = state.streams.clone();
    let take = || {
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
    let copy = state.unlocked(|| budget::with_room(&[storage.device()], take));
    if state.graph[value].is_needed() {
        (state.notes[value].reason, state.has_forced_values) = (Reason::Overwritten, true);
        state.put_copy(value, copy);
    }
}

/// Takes a value one stage further on its way out, and tells the planner if it has stayed instead.
fn move_out(locked: &mut Locked, value: ValueId, stage: fn(&Stash)) -> Result<(), Stop> {
    let Some(stash) = locked.places.stash(value) else { return Ok(()) };
    let stayed = locked.unlocked(move || {
        stage(&stash);
        stash.if_stayed()
    });
    let (Some(storage), state) = (stayed, &mut **locked) else { return Ok(()) };
    state.put_back(value, storage);
    state.planner.evictor.refuse(&state.graph, value);
    Err(Stop::Stale)
}

fn prefetch(state: &mut Locked, value: ValueId) {
    let Some(stash) = state.places.stash(value) else { return };
    let stream = state.streams.accelerator().and_then(|device| state.streams.of(device));
    let bytes = state.graph[value].bytes;
    state.unlocked(|| {
        // A lane allocates under its lock, where no value can be moved out of its way.
        if let Some(stream) = stream.filter(|_| stash.if_stayed().is_none()) {
            stream.cache_block(bytes);
        }
        stash.prefetch();
    });
}

fn fetch(state: &mut Locked, value: ValueId, sequence: u64) -> Result<(), Stop> {
    let Some(source) = state.places.source(value) else { return Ok(()) };
    let placed = state.unlocked(|| source.fetch(sequence)).map_err(Stop::Failed)?;
    // A part of a storage stays in its group, which knows where in the whole it belongs.
    if placed.shift == 0 && placed.storage.bytes() >= state.graph[value].bytes {
        state.put_back(value, placed.storage);
    }
    Ok(())
}

impl Holder for Tape {
    fn give_way(&self, should: &mut dyn FnMut(&[Device], &Evictor, bool) -> bool) -> Option<u64> {
        let mut state = self.lock();
        let (turn, is_open) = (state.turn.owner, state.is_open);
        let (budget, graph, evictor) = state.budgeted()?;
        // Another thread's replay has been planned on the values that are there.
        let is_free = turn.is_none_or(|owner| owner == Thread::current());
        let is_waiting = turn.is_none() && !is_open;
        if !is_free || !should(budget.devices(), evictor, is_waiting) {
            return None;
        }
        let freed = evictor.shrink(graph);
        settle_evictions(&mut state);
        Some(freed)
    }

    fn leave_more_room(&self, device: Device) {
        let mut state = self.lock();
        let is_free = state.turn.owner.is_none();
        if let Some((budget, graph, evictor)) = state.budgeted().filter(|_| is_free) {
            budget.leave_more_room(device, (graph, evictor));
            settle(&mut state);
        }
    }

    fn describe(&self) -> (u64, String) {
        let state = self.lock();
        let (graph, evictor) = (&state.graph, &state.planner.evictor);
        let (region, used) = (&state.root().spec, evictor.used());
        let held = holdings(&state, &evictor.residents(graph), used);
        let needs = state.budget.as_ref().map(|it| format!(", and {}", it.needs(graph, evictor)));
        (used, format!("{region} has {held}{}", needs.unwrap_or_default()))
    }
}

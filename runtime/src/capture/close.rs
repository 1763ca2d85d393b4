//! The end of a tape: lets go of what only forward needed, and offers the rest to its group.

use super::{budgeted, writes};
use crate::frame::{self, Frame, Undecided};
use crate::frame::{decide, tags};
use crate::profile::Change;
use crate::replay;
use crate::selector::ValueInfo;
use crate::spec::Mode;
use crate::sys::{self, Failure};
use crate::tape::{State, Tape};
use remat_plan::Verdict;
use remat_plan::graph::{ScopeId, ValueId};

/// Asks `keep` and `decide` about the results that have waited for a chance to be tagged.
pub(crate) fn settle_verdicts(frame: &Frame) -> Result<(), Failure> {
    if frame.undecided.borrow().is_empty() {
        return Ok(());
    }
    let Some(tape) = frame.tape() else { return Ok(()) };
    for Undecided { value, storage, mut info } in frame.undecided.take() {
        info.tags = tags::of(storage.id());
        let verdict = decide::judge(&frame.choosers, &info)?;
        let mut locked = tape.lock();
        let state = &mut *locked;
        let current = state.slot(value).current;
        state.notes[current].verdict = Some(verdict);
        state.planner.constrain(&state.graph, current, verdict);
        replay::settle(&mut locked);
    }
    Ok(())
}

/// Fails only if a `decide` callback panics. The values that are left then stay.
pub(crate) fn close(tape: &Tape) -> Result<(), Failure> {
    let mut state = tape.lock();
    budgeted::poll(&mut state, true);
    state.end_forward();
    budgeted::end_forward(&mut state);
    if state.root().account.is_profiled() {
        for value in state.graph.values() {
            if let Some(charge) = state.places.charge(value) {
                charge.emit(Change::Confirmed);
            }
            state.note_dropped(value);
        }
    }
    writes::weigh(&mut state, None);
    let Some(route) = state.route.clone() else { return Ok(()) };
    for (value, verdict, info) in candidates(&state, !route.filters.is_empty()) {
        if state.unlocked(|| decide::is_swapped(&route, verdict, info.as_ref()))?
            && let Some(bytes) = state.places.resident(value).map(sys::Storage::bytes)
        {
            state.planner.offer_to_group(value, bytes);
            replay::settle(&mut state);
        }
    }
    Ok(())
}

/// The held values that could go to a group, described if anything `asks`.
fn candidates(state: &State, asks: bool) -> Vec<(ValueId, Option<Verdict>, Option<ValueInfo>)> {
    let held = state.graph.values().filter(|&value| state.graph[value].producer.is_none());
    let candidates = held.filter_map(|value| {
        let (note, storage) = (&state.notes[value], state.places.resident(value)?);
        let slot = &state.slots[note.slot];
        let tagged = |info: &ValueInfo| ValueInfo {
            tags: tags::of(slot.id().unwrap_or(storage.id())),
            ..info.clone()
        };
        let info = note.info.as_deref().filter(|_| asks).map(tagged);
        (!slot.is_parameter && !slot.is_stray).then_some((value, note.verdict, info))
    });
    candidates.collect()
}

/// Whether little on a tape is still of use, as after a step of a training loop inside one region.
pub(super) fn is_spent(state: &State, frame: &Frame) -> bool {
    let values = state.graph.values().len();
    let has_trained =
        state.packs == 0 && state.saves > 0 && replay::passes_ended() != frame.passes_before.get();
    (has_trained || (values >= 4096 && 4 * state.packs <= state.saves.max(values / 16)))
        && sys::current_pass().is_none()
}

/// Ends a frame's tape, and gives a new one to all the frames that had it.
pub(super) fn renew(frame: &Frame, old: &Tape) -> Result<(), Failure> {
    let (root, limits, route, verify) = {
        let old = old.lock();
        (old.root().clone(), old.planner.evictor.limits(), old.route.clone(), old.verify)
    };
    let new = State::new_tape(root, limits, route, verify);
    let frames =
        Vec::from_iter(std::iter::successors(Some(frame), |frame| frame.shares.as_deref()));
    let mut scope = ScopeId::ROOT;
    for frame in frames.into_iter().rev() {
        if frame.shares.is_some() && frame.region.spec.mode == Mode::Checkpoint {
            scope = new.lock().add_scope(scope, frame.region.clone());
        }
        frame.set_tape(new.clone(), scope);
        frame.passes_before.set(replay::passes_ended());
    }
    frame::suspended(|| close(old))
}

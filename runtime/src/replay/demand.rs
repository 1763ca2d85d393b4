//! The two occasions for a replay: backward asks for a value, or an input is about to change.

use smallvec::SmallVec;

use super::execute::{Occasion, execute, settle};
use super::rerun::Stop;
use crate::budget;
use crate::sys::{self, Device, Failure, Storage, Thread, Tries};
use crate::tape::Source;
use crate::tape::{Locked, State};
use remat_plan::graph::{Graph, ValueId};
use remat_plan::{Demand, Observe, Place, Planner};

/// Each new plan answers a failed move or another thread's edit, so a few are plenty.
const MOST_PLANS: usize = 128;

/// Holds a tape's turn to replay, and the values that the program has lent for the length of that.
struct Replay<'s, 'l> {
    state: &'s mut Locked<'l>,
    lent: SmallVec<[ValueId; 4]>,
}

impl<'s, 'l> Replay<'s, 'l> {
    fn begin(state: &'s mut Locked<'l>) -> Self {
        while state.turn.owner.is_some() {
            state.wait();
        }
        state.turn.owner = Some(Thread::current());
        Self { state, lent: SmallVec::new() }
    }

    /// Lets the planner see where values are. A budget holds all that the program has anyway.
    fn plan(
        &mut self,
        plan: impl FnOnce(&mut Planner, &Graph, &dyn Fn(ValueId) -> bool, Observe<'_>),
    ) {
        let State { planner, graph, places, slots, notes, budget, turn, .. } = &mut **self.state;
        let slot = |value: ValueId| &slots[notes[value].slot];
        let is_live = |value| slot(value).is_live && slot(value).current == value;
        let mut lent = SmallVec::<[_; 4]>::new();
        plan(planner, graph, &is_live, &mut |value| {
            if budget.is_none()
                && places.of(value) == Place::Absent
                && let Some(original) = slot(value).original(value)
                && !slot(value).is_resized(&original, graph[value].bytes)
            {
                lent.push((value, original));
                return Some(Place::Resident);
            }
            Some(places.of(value))
        });
        if budget.is_some() {
            turn.schedule.clone_from(planner.schedule());
        }
        for (value, original) in lent {
            self.state.share(value, original);
            self.lent.push(value);
        }
    }
}

impl Drop for Replay<'_, '_> {
    fn drop(&mut self) {
        self.lent.drain(..).for_each(|value| self.state.free(value));
        self.state.turn = Default::default();
        self.state.notify();
    }
}

/// Makes a saved value ready to be fetched. `None` if it has been overwritten meanwhile.
pub(crate) fn produce(state: &mut Locked, demand: Demand) -> Result<Option<Source>, Failure> {
    let value = demand.value;
    if let Some(source) = state.budget.is_none().then(|| state.places.source(value)).flatten() {
        return Ok(Some(source));
    }
    let mut replay = Replay::begin(state);
    let State { planner, graph, .. } = &mut **replay.state;
    planner.ask(graph, demand);
    let (mut tries, mut failed_limit) = (Tries::default(), u64::MAX);
    for _ in 0..MOST_PLANS {
        settle(replay.state);
        if !replay.state.graph[value].is_needed() {
            return Ok(None);
        }
        replay.plan(|planner, graph, _, observe| planner.provide(graph, demand, observe));
        match execute(replay.state, Occasion { sequence: demand.sequence, written: None }) {
            Err(Stop::Failed(cause)) => {
                // A new plan frees what the last one made. That is of no use if it needs as much again.
                let limit = replay.state.planner.evictor.progress().limit;
                let is_no_smaller = limit >= std::mem::replace(&mut failed_limit, limit);
                tries.futile += u32::from(is_no_smaller && replay.state.budget.is_some());
                let device = replay.state.streams.accelerator().unwrap_or(Device::CPU);
                replay.state.unlocked(|| budget::after_failure(cause, &[device], &mut tries))?
            }
            Ok(()) if replay.state.places.of(value) != Place::Absent => {
                return Ok(replay.state.places.source(value));
            }
            Ok(()) | Err(Stop::Stale) => {}
        }
    }
    Err("internal error: a needed value is missing".into())
}

/// Makes the tape independent of `storage`, which has the held `value` and is about to change.
pub(crate) fn rescue(state: &mut Locked, value: ValueId, storage: &Storage, may_replay: bool) {
    settle(state);
    let occasion = Occasion { sequence: u64::MAX, written: Some(storage) };
    let footprint = &state.notes[value].footprint;
    let whole = storage.bytes();
    let copy_bytes = footprint.if_small(whole).map_or(whole, |_| footprint.bytes(whole));
    // An operator inside a parallel loop would run on one thread, and could give other bits.
    if may_replay && state.turn.owner.is_none() && !sys::is_inside_parallel_loop() {
        let mut replay = Replay::begin(state);
        replay.plan(|planner, graph, is_live, observe| {
            planner.before_write(graph, value, copy_bytes, Some(is_live), observe)
        });
        // If the replay fails, the value is still needed, and so is copied.
        let _ = execute(replay.state, occasion);
    } else {
        let State { planner, graph, .. } = &mut **state;
        planner.before_write(graph, value, copy_bytes, None, &mut |_| None);
        let _ = execute(state, occasion);
    }
}

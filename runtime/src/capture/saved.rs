//! What autograd holds in place of a saved tensor.

use std::cell::Cell;
use std::sync::Arc;

use super::{budgeted, close, rivals, writes};
use crate::error::backward_failed;
use crate::frame;
use crate::profile::Event;
use crate::sys::{self, Failure, Placed, Saved, Storage, Thread, Unpacking};
use crate::tape::Source;
use crate::tape::{Locked, SlotId, State, Tape, tape_of, watch};
use crate::{budget, replay};
use remat_plan::graph::{Footprint, Reason, ScopeId};
use remat_plan::{Demand, Place, Reserve};

const CHANGED: &str = "one of the variables needed for gradient computation has been modified by an inplace operation";

// The last run of backward in which this thread has built a graph on a replayed value.
thread_local!(static REVIVING: Cell<Option<u64>> = const { Cell::new(None) });

pub(crate) enum Pack {
    Taped(Taped),
    /// Saved outside any region, beside a replayed value. The shim holds an unusual tensor itself.
    Plain(Option<Storage>),
}

pub(crate) struct Taped {
    tape: Arc<Tape>,
    /// `None` for an unusual tensor.
    slot: Option<SlotId>,
    scope: ScopeId,
    sequence: u64,
    /// Saved by a graph of higher order, outside the tape's region.
    is_late: bool,
}

pub(super) fn is_wanted() -> bool {
    frame::has_tape() || REVIVING.get().is_some_and(|pass| sys::current_pass() == Some(pass))
}

pub(super) fn pack(saved: &Saved) -> Result<Pack, Failure> {
    let (facts, sequence) = (saved.facts(), saved.sequence());
    // A swap region may record no operator.
    if let Some(frame) = frame::current().filter(|frame| !frame.observes)
        && let Some(tape) = frame.tape().filter(|tape| close::is_spent(&tape.lock(), &frame))
    {
        close::renew(&frame, &tape)?;
    }
    let Some((scope, tape)) =
        frame::current().and_then(|frame| Some((frame.scope(), frame.tape()?)))
    else {
        return Ok(pack_late(saved)
            .map_or_else(|| Pack::Plain(facts.storage().as_deref().cloned()), Pack::Taped));
    };
    let slot = facts.storage().map(|storage| {
        let mut locked = tape.lock();
        let slot = writes::slot_of(&mut locked, (facts, &storage), scope, || saved.is_parameter());
        let state = &mut *locked;
        let value = state.slots[slot].current;
        if !state.streams.accept(saved.stream()) {
            state.keep(value, &storage, Reason::OtherStream);
            state.slots[slot].is_stray = true;
        }
        add_pack(state, slot, scope);
        state.root().account.emit(Event::Packed(storage.id(), sequence));
        state.notes[value].add_reader(facts);
        if saved.may_read_storage() {
            state.notes[value].footprint = Footprint::Whole;
        }
        state.hold(value, &storage);
        let savers = &mut state.slots[slot].savers;
        *savers = Some(savers.as_ref().map_or(sequence, |it| sequence.min(*it.start()))..=sequence);
        state.last_saver = sequence;
        if let Some(budget) = &mut state.budget {
            budget.note_save(sequence, value);
        }
        slot
    });
    Ok(Pack::Taped(Taped { tape, slot, scope, sequence, is_late: false }))
}

fn add_pack(state: &mut State, slot: SlotId, scope: ScopeId) {
    state.graph.save(state.slots[slot].current, scope);
    state.slots[slot].packs += 1;
    (state.saves, state.packs) = (state.saves + 1, state.packs + 1);
}

/// Saves a value on the tape that can make it again, if there is one.
fn pack_late(saved: &Saved) -> Option<Taped> {
    let storage = saved.facts().storage()?;
    let tape = watch::all(storage.id(), usize::MAX)?.first().and_then(tape_of)?;
    let mut state = tape.lock();
    let slot = state.slots.find(storage.id())?;
    let (value, scope) = (state.slots[slot].current, state.notes[state.slots[slot].current].scope);
    let facts = &state.graph[value];
    if facts.producer.is_none() || !facts.is_needed() || facts.bytes != storage.bytes() {
        return None;
    }
    add_pack(&mut state, slot, scope);
    drop(state);
    Some(Taped { tape, slot: Some(slot), scope, sequence: saved.sequence(), is_late: true })
}

impl Pack {
    pub fn unpack(&self, unpacking: Unpacking<'_>) -> Result<Placed, Failure> {
        let Unpacking { is_changed, present, .. } = unpacking;
        budgeted::review_passed(false);
        match self {
            Self::Plain(storage) => {
                let storage = present.or(storage.as_ref()).filter(|_| !is_changed);
                Ok(storage.ok_or(CHANGED)?.clone().into())
            }
            Self::Taped(pack) => {
                if unpacking.may_write {
                    rivals::check_unpacking(|| pack.tape.lock().scopes[pack.scope].clone());
                }
                let result = pack.slot.filter(|_| !is_changed).ok_or_else(|| CHANGED.into());
                result.and_then(|slot| pack.fetch(slot, unpacking)).map_err(|cause| {
                    let spec = pack.tape.lock().scopes[pack.scope].spec.clone();
                    cause.explain(|cause| backward_failed(spec, cause))
                })
            }
        }
    }
}

impl Taped {
    fn fetch(&self, slot: SlotId, unpacking: Unpacking<'_>) -> Result<Placed, Failure> {
        let Unpacking { present, may_write, .. } = unpacking;
        let mut state = self.tape.lock();
        if let Some(present) =
            present.filter(|present| state.slots[slot].id() != Some(present.id()))
        {
            return Ok(present.clone().into());
        }
        state.is_revisited = self.is_late;
        let source = if state.places.of(state.slots[slot].current) == Place::Absent {
            let thread = state.bound_to.unwrap_or_else(Thread::current);
            state.unlocked(|| {
                replay::before_replay(&self.tape, self.position());
                thread.run_if_waiting(|| self.produce(&mut self.tape.lock(), slot))
            })?
        } else {
            self.produce(&mut state, slot)?
        };
        let is_made_here = state.graph[state.slots[slot].current].producer.is_some();
        let streams = state.streams.clone();
        drop(state);

        let is_private = source.is_private;
        let Placed { storage, shift } = match source.is_ready() {
            true => source.fetch(self.sequence)?,
            false => budget::with_room(&[], move || source.clone().fetch(self.sequence))?,
        };
        if let Some(stream) = streams.of(storage.device()).filter(|_| is_made_here) {
            stream.hand_over(&storage)?;
        }
        // Some of libtorch's backward kernels take mutable pointers to what they read, which would cost
        // a copy. But a graph that is being built must see the storage itself, to notice later writes.
        if !may_write && !sys::grad_is_enabled() && !frame::is_active() {
            return Ok(Placed {
                storage: if is_private { storage } else { storage.unwatched()? },
                shift,
            });
        }
        if is_made_here {
            REVIVING.set(sys::current_pass().filter(|_| sys::grad_is_enabled()));
        }
        writes::one_storage(&self.tape, slot, Placed { storage, shift }).map(Placed::from)
    }

    /// Its node's place in the order of the tape's own nodes.
    fn position(&self) -> u64 {
        if self.is_late { u64::MAX } else { self.sequence }
    }

    fn produce(&self, state: &mut Locked, slot: SlotId) -> Result<Source, Failure> {
        loop {
            budgeted::begin_backward(state);
            budgeted::poll(state, false);
            let reserve =
                state.budgeted().map_or_else(Reserve::default, |(budget, graph, evictor)| {
                    budget.before_node((graph, evictor), self.position())
                });
            let demand = Demand {
                value: state.slots[slot].current,
                scope: self.scope,
                node: self.sequence,
                sequence: self.position(),
                reserve,
            };
            if let Some(source) = replay::produce(state, demand)? {
                if let Some((budget, _, evictor)) = state.budgeted() {
                    budget.note_values(evictor);
                }
                return Ok(source);
            }
        }
    }
}

impl Drop for Taped {
    fn drop(&mut self) {
        let Some(slot) = self.slot else { return };
        let mut locked = self.tape.lock();
        let state = &mut *locked;
        state.packs -= 1;
        state.slots[slot].packs -= 1;
        if state.slots[slot].packs == 0 {
            let value = state.slots[slot].current;
            state.edit(|graph, unneeded| graph.unsave(value, unneeded));
        }
        state.planner.end_node(&state.graph, self.sequence);
        replay::settle(&mut locked);
        if locked.packs == 0 {
            budgeted::end_saving(&self.tape, &mut locked);
        }
    }
}

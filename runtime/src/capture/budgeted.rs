//! Tells a tape's budget what its call does, and has the executor take the actions that follow.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use remat_plan::Limits;
use remat_plan::graph::{OpId, Operator, ScopeId};
use smallvec::SmallVec;

use super::writes;
use crate::budget::{self, Input};
use crate::lock::lock;
use crate::sys::{self, Invocation, Node, Pass, Segments, Thread, Work};
use crate::tape::{Locked, State, Tape, holdings, with_budgets};
use crate::{frame, replay};

/// A run of backward, and a call that it has taken all saved values from, with its first sequence number.
type Ending = (u64, u64, Arc<Tape>);

/// Their last nodes and the sums of their gradients still count.
static ENDING: Mutex<Vec<Ending>> = Mutex::new(Vec::new());
static IS_ANY_ENDING: AtomicBool = AtomicBool::new(false);

/// Hands the planner the results that the program has let go of.
pub(super) fn poll(locked: &mut Locked, at_all: bool) {
    if locked.budget.is_some() {
        let dropped = locked.poll(at_all);
        replay::settle(locked);
        if locked.describes {
            dropped.into_iter().for_each(|value| locked.take_over(value));
        }
    }
}

/// Makes room for an operator's results. Whatever asks a device runs unlocked.
pub(super) fn before_operator(
    locked: &mut Locked,
    invocation: &Invocation<'_>,
    scope: ScopeId,
) -> Option<()> {
    let device = invocation.device();
    if let Some(asked) = locked.budget.as_ref()?.wants_room_on(device) {
        let route = locked.route.clone();
        let capacity = || route.and_then(|route| route.group.capacity(device));
        let (room, host_bytes) = locked.unlocked(|| (budget::find_room(device, asked), capacity()));
        let (budget, _, evictor) = locked.budgeted()?;
        evictor.set_limits(Limits { host_bytes, ..evictor.limits() });
        if let Some(arena) = budget.settle_on(evictor, room) {
            locked.unlocked(|| arena.make());
        }
    }
    let (budget, _, evictor) = locked.budgeted()?;
    if let Some(device) = budget.has_become_crowded(evictor) {
        locked.unlocked(|| Segments::expand(device));
    }
    poll(locked, false);

    let mut slots = SmallVec::<[_; 4]>::new();
    for (index, facts) in invocation.inputs().iter().enumerate() {
        let Some(storage) = facts.storage() else { continue };
        let is_parameter = || invocation.is_parameter(index);
        slots.push((index, writes::slot_of(locked, (facts, &storage), scope, is_parameter)));
    }
    let slots = slots.into_iter().map(|(index, slot)| (index, &locked.slots[slot]));
    let inputs: SmallVec<[Input; 4]> = slots
        .map(|(index, slot)| Input { index, value: slot.current, is_parameter: slot.is_parameter })
        .collect();
    let (budget, graph, evictor) = locked.budgeted()?;
    budget.before_operator((graph, evictor), (invocation, &inputs));
    replay::settle(locked);

    let (budget, _, evictor) = locked.budgeted()?;
    let probe = budget.probe(evictor, invocation)?;
    let rates = if device.is_cpu() { probe() } else { locked.unlocked(probe) };
    locked.budgeted().map(|(budget, _, evictor)| budget.set_rates(evictor, device, rates))
}

pub(super) fn after_operator(locked: &mut Locked, operator: (Option<OpId>, &Operator), work: Work) {
    if let Some((budget, graph, evictor)) = locked.budgeted() {
        budget.after_operator((graph, evictor), operator, work);
        replay::settle(locked);
    }
}

pub(super) fn end_forward(locked: &mut Locked) {
    let State { budget: Some(budget), graph, planner, slots, notes, .. } = &mut **locked else {
        return;
    };
    budget.end_forward((graph, &mut planner.evictor), |value| {
        Some(&slots[notes[value].slot]).filter(|slot| slot.packs > 0).map(|slot| slot.current)
    });
    replay::settle(locked);
    match locked.packs {
        0 => review(locked, None),
        // So that an allocation that fails in backward, or before it, can be tried again.
        _ => frame::record_everywhere(locked),
    }
}

pub(super) fn begin_pass(pass: &Pass) {
    if !budget::any() {
        return;
    }
    // A weight's own node has the last sequence number, and belongs to whichever thread came first.
    let own = pass.nodes().into_iter().filter(|&(_, sequence)| sequence < u64::MAX);
    let (threads, bare) = (BTreeSet::from_iter(own.map(|(thread, _)| thread)), pass.bare_weights());
    let optimised = LazyCell::new(|| pass.optimised_nodes());
    for (thread, tape) in
        threads.into_iter().flat_map(|it| with_budgets(Some(it)).map(move |tape| (it, tape)))
    {
        let mut state = tape.lock();
        let own = (thread, state.first_sequence)..=(thread, state.last_saver);
        let Some((budget, _, evictor)) = state.budgeted() else { continue };
        budget.begin_pass(&bare);
        // This comes before backward, which the host may not survive. Turning the optimiser off would
        // change bits.
        if evictor.progress().is_tight && optimised.iter().any(|node| own.contains(node)) {
            state.root().warn("optimiser", |spec| {
                format!(
                    "{spec} may not meet its budget, because TorchScript's optimiser has joined its \
                     operators into nodes that need all their saved values at once; call \
                     `tch::jit::set_graph_executor_optimize(false)` before the module's first call"
                )
            });
        }
    }
}

/// A node asks for a value. What was offered to a group at the end of forward and is still here could neither
/// move nor be evicted there, so the first node takes it back.
pub(super) fn begin_backward(state: &mut State) {
    if state.budget.as_ref().is_some_and(|it| !it.has_begun_backward()) && !state.is_open {
        for value in state.graph.values() {
            let is_here = state.planner.evictor.is_resident(value);
            let stayed =
                state.places.stash(value).filter(|_| is_here).and_then(|it| it.if_stayed());
            if let Some(storage) = stayed {
                state.put_back(value, storage);
            }
        }
    }
}

/// Autograd has let go of the last value that a tape has saved.
pub(super) fn end_saving(tape: &Arc<Tape>, locked: &mut Locked) {
    let has_run = locked.budget.as_ref().is_some_and(|it| it.has_begun_backward());
    match sys::current_pass().filter(|_| has_run) {
        None => review(locked, None),
        Some(pass) => {
            lock(&ENDING).push((pass, locked.first_sequence, tape.clone()));
            IS_ANY_ENDING.store(true, Ordering::Relaxed);
        }
    }
}

/// Reviews the calls that backward has left. With `is_all`, or outside backward, that is all that are ending.
#[inline]
pub(super) fn review_passed(is_all: bool) {
    if !IS_ANY_ENDING.load(Ordering::Relaxed) {
        return;
    }
    let now = sys::current_pass().zip(Node::current()).filter(|_| !is_all);
    let is_passed = |(pass, first, _): &mut Ending| {
        now.is_none_or(|(current, node)| {
            current != *pass || node.sequence.is_some_and(|it| it < *first)
        })
    };
    let passed = {
        let mut ending = lock(&ENDING);
        let passed = Vec::from_iter(ending.extract_if(.., is_passed));
        IS_ANY_ENDING.store(!ending.is_empty(), Ordering::Relaxed);
        passed
    };
    for (pass, _, tape) in passed {
        review(&mut tape.lock(), Some(pass));
    }
}

pub(super) fn end_pass() {
    review_passed(true);
    for tape in with_budgets(Some(Thread::current())) {
        let mut state = tape.lock();
        if state.budget.as_ref().is_some_and(|budget| budget.has_begun_backward()) {
            review(&mut state, None);
        }
    }
}

/// `pass` is the run of backward that has just run the tape's last node, if one has.
fn review(locked: &mut Locked, pass: Option<u64>) {
    let Some(mut budget) = locked.budget.take() else { return };
    let describe = |values: &[_], total| holdings(locked, values, total);
    let work = budget.review(&locked.planner.evictor, pass, &describe);
    locked.budget = Some(budget);
    if let Some(work) = work {
        locked.unlocked(work);
    }
}

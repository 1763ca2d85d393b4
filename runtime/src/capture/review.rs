//! The end of a budget's forward, and then of its backward, where the call becomes a lesson for later ones.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

use crate::graph::PER_SECOND;
use crate::plan::{Call, Limits, Plan, Reserves, choose, is_above, least_limit};
use crate::region::frame;
use crate::replay;
use crate::report::{Event, warn_once};
use crate::size::{round_up, show};
use crate::spec::Budget;
use crate::sys::{Pass, Thread};
use crate::tape::budgets;
use crate::tape::{Entered, Locked, Pending, State, holdings, tape_of};

/// A call that keeps surprising its plan is planned again only so often.
const MOST_REVISIONS: u8 = 2;
/// Each call that does not run out tries for this share of what has been withheld.
const RECOVERY: u64 = 16;

/// Gets ready for backward.
pub(super) fn end_forward(locked: &mut Locked) {
    let state = &mut **locked;
    let Some(usage) = state.usage.as_deref_mut() else { return };
    let mut trace = std::mem::take(&mut usage.trace);
    let saves = usage.saves.drain(..).filter(|&(_, slot)| state.slots[slot].packs > 0);
    trace.saves = saves.map(|(sequence, slot)| (sequence, state.slots[slot].current)).collect();
    for slot in &usage.in_use {
        let value = state.slots[*slot].current;
        trace.note_gradient(value, state.graph[value].bytes, usage.born[slot], trace.steps.len());
    }
    let (expected, found) = (Reserves::new(&trace), usage.follower.finish());
    usage.reserves = expected.clone();
    found.iter().for_each(|(lesson, _)| lesson.correct(&mut usage.reserves));
    usage.readings.iter_mut().for_each(|readings| readings.reserves = usage.reserves.clone());

    let limits = Limits { budget: Some(state.planner.limit()), ..state.planner.limits };
    let limits =
        if limits.budget < state.planner.limits.budget { limits } else { state.planner.limits };
    let served = found
        .as_ref()
        .filter(|(lesson, is_near)| *is_near && !lesson.is_doubted.load(Ordering::Relaxed));
    let plan = served.and_then(|(lesson, _)| lesson.plan.as_ref());
    let most = usage
        .reserves
        .0
        .iter()
        .map(|(_, it)| it.waiting + it.coming + it.stored)
        .max()
        .unwrap_or(0);
    let may_miss =
        state.planner.is_tight() || Some(state.planner.used().saturating_add(most)) > limits.budget;
    // A plan that fits needs no higher limit, and one for this very size knows which it needs.
    let is_same = served.is_some_and(|(lesson, _)| usage.follower.has_size_of(lesson));
    let least = match plan.filter(|_| limits == state.planner.limits) {
        Some(plan) if plan.fits => 0,
        Some(plan) if is_same => plan.smallest_budget.unwrap_or(0),
        _ if may_miss && state.packs > 0 => least_limit(
            &Call { graph: &state.graph, trace: &trace, reserves: &usage.reserves },
            limits,
        ),
        _ => 0,
    };

    // A tape that has been renewed for its length has little left that backward could reach.
    let is_alive = 16 * state.packs > state.saves;
    let study = (plan.is_none() && is_alive).then(|| (state.graph.clone(), trace));
    usage.pending = Some(Pending { study, expected, found });
    state.planner.begin_backward(&state.graph, least, usage.reserves.at(u64::MAX));
    replay::settle(locked);
    match locked.packs {
        0 => review(locked, None),
        // So that an allocation that fails in backward, or before it, can be tried again.
        _ => frame::record_everywhere(locked),
    }
}

pub(super) fn begin_pass(pass: &Pass) {
    if !budgets::any() {
        return;
    }
    // A weight's own node has the last sequence number, and belongs to whichever thread came first.
    let own = pass.nodes().into_iter().filter(|&(_, sequence)| sequence < u64::MAX);
    let (threads, bare) = (BTreeSet::from_iter(own.map(|(thread, _)| thread)), pass.bare_weights());
    let optimised = LazyCell::new(|| pass.optimised_nodes());
    for thread in threads {
        for tape in budgets::of(Some(thread)).iter().filter_map(tape_of) {
            let mut state = tape.lock();
            let readings = state.usage.iter_mut().flat_map(|usage| &mut usage.readings);
            readings.for_each(|it| it.expect_gradients(&bare));
            let own = (thread, state.first_sequence)..=(thread, state.last_saver);
            if state.planner.is_tight() && optimised.iter().any(|node| own.contains(node)) {
                warn_of_optimiser(state.root());
            }
        }
    }
}

/// It comes before backward, which the host may not survive. Turning the optimiser off would change bits.
fn warn_of_optimiser(Entered { spec, account }: &Entered) {
    warn_once(("optimiser", spec.location), account.as_ref(), || {
        format!(
            "{spec} may not meet its budget, because TorchScript's optimiser has joined its operators \
             into nodes that need all their saved values at once; call \
             `tch::jit::set_graph_executor_optimize(false)` before the module's first call"
        )
    });
}

/// A run of backward has ended.
pub(super) fn end_pass() {
    for tape in budgets::of(Some(Thread::current())).iter().filter_map(tape_of) {
        let mut state = tape.lock();
        if state.usage.as_ref().is_some_and(|usage| usage.is_visited) {
            review(&mut state, None);
        }
    }
}

/// Learns from a call, once. `pass` is the run of backward that has just run its last node, if one has.
pub(super) fn review(locked: &mut Locked, pass: Option<u64>) {
    let state = &mut **locked;
    let Some(usage) = state.usage.as_deref_mut() else { return };
    let (Some(Pending { study, expected, found }), Some(readings)) =
        (usage.pending.take(), &mut usage.readings)
    else {
        return;
    };
    pass.into_iter().for_each(|pass| readings.end_backward(pass));
    let (peak, mut real) = (readings.peak, readings.reserves.clone());
    let (follower, promised) = (std::mem::take(&mut usage.follower), usage.promised);
    // With no backward there is nothing to plan for.
    let is_visited = usage.is_visited;
    let (limits, is_tight) = (state.planner.limits, state.planner.is_tight());
    let budget = limits.budget.unwrap_or(u64::MAX);
    let is_surprised =
        usage.is_surprised || is_above(peak, budget) || (is_tight && peak < budget / 8 * 7);

    let (lesson, is_near) = found.unzip();
    let mut plan = lesson.as_ref().and_then(|lesson| lesson.plan.clone());
    let is_first = plan.is_none() || is_near != Some(true);
    match study.filter(|_| is_visited) {
        Some((graph, trace)) if is_tight || lesson.is_none() => locked.unlocked(|| {
            // Later calls are likely to find the weights' gradients there.
            real.0.iter_mut().for_each(|(_, reserve)| reserve.stored = 0);
            plan = is_tight
                .then(|| choose(&Call { graph: &graph, trace: &trace, reserves: &real }, limits));
            follower.teach(plan.clone(), (expected, real), lesson.as_ref().filter(|_| !is_first));
        }),
        _ => lesson
            .filter(|lesson| is_surprised && lesson.revisions < MOST_REVISIONS)
            .iter()
            .for_each(|lesson| lesson.is_doubted.store(true, Ordering::Relaxed)),
    }
    remember(locked, peak);
    if is_above(peak, promised) {
        warn(locked, (peak, promised), &plan.unwrap_or_default(), is_first);
    }
}

/// Notes what the region's next call should know before it has run an operator.
fn remember(state: &State, peak: u64) {
    let Entered { spec, account } = state.root();
    let added = state.planner.outcome().1 as f64 / PER_SECOND;
    account.iter().for_each(|account| account.emit(Event::Planned { seconds: added }));
    let (budget, limit) = (state.planner.limits.budget.unwrap_or(0), state.planner.limit());
    let usable = state.planner.limits.usable();
    let withheld = budgets::withheld(spec.location);
    // A failure far below the room had some other cause, which may well have passed.
    let withheld = match limit < budget && peak > usable / 2 {
        true => withheld.saturating_add(usable - limit),
        false => withheld - withheld.div_ceil(RECOVERY),
    };
    budgets::set_withheld(spec.location, withheld);
}

fn warn(state: &State, (peak, promised): (u64, u64), plan: &Plan, is_first: bool) {
    let Entered { spec, account } = state.root();
    warn_once(("budget", spec.location, spec.options.budget), account.as_ref(), || {
        let when = if plan.fits && is_first { " in its first call with these shapes" } else { "" };
        let needed =
            plan.smallest_budget.filter(|&size| !is_above(peak, size)).unwrap_or(round_up(peak));
        let origin = if spec.options.budget == Some(Budget::Auto) {
            " (all that the device had left)"
        } else {
            ""
        };
        let (floor, values) = state.planner.floor();
        format!(
            "{spec} cannot meet its budget of {}{origin}{when}: it took {}, and needs at once {}; the smallest budget that would work is {}",
            show(promised),
            show(peak),
            holdings(state, values, floor.max(peak)),
            show(needed),
        )
    });
}

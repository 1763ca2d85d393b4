//! Searches for the tactics that recompute least within a budget.

use std::sync::Arc;

use super::memory::Limits;
use super::simulate::{Call, Outcome, simulate};
use super::trace::{Reserves, Trace};
use super::victims::Tactics;
use crate::graph::Graph;
use crate::size::round_up;

/// The search simulates at most this many operators, and at most so many for each in the trace.
const MAX_WORK: usize = 60_000;
const MAX_WORK_PER_STEP: usize = 600;
/// A first call may be above its budget by this share of it with no warning, if later ones are not.
const TOLERANCE: u64 = 20;
/// Spreads and latenesses to try besides the default. A long trace has time for only the first few.
const STARTS: [(f64, f64); 7] =
    [(0.01, 0.25), (1.0, 0.5), (0.003, 0.5), (0.003, 0.0), (1.0, 1.0), (0.3, 0.25), (0.03, 1.0)];

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub tactics: Tactics,
    /// Whether a call that follows the tactics meets the budget.
    pub fits: bool,
    /// If a first call, which has no plan to follow, misses the budget: the smallest that it meets.
    pub smallest_budget: Option<u64>,
}

pub(crate) fn choose(graph: &Graph, trace: &Trace, reserves: &Reserves, limits: Limits) -> Plan {
    let call = Call { graph, trace, reserves };
    let first = simulate(&call, limits, &Tactics::default());
    let (tactics, outcome) = search(&call, limits, first);
    let fits = outcome.peak <= limits.budget;
    let misses = !fits || first.peak > limits.budget.saturating_add(limits.budget / TOLERANCE);
    Plan {
        tactics,
        fits,
        smallest_budget: misses.then(|| smallest_budget(&call, limits, first.peak)),
    }
}

/// A larger budget can fail where a smaller one works, so the very size that the user will type is
/// tried.
fn smallest_budget(call: &Call, limits: Limits, guess: u64) -> u64 {
    let peak = |budget| simulate(call, Limits { budget, ..limits }, &Tactics::default()).peak;
    let (mut fails, mut works) = (limits.budget, round_up(guess));
    while peak(works) > works {
        (fails, works) = (works, round_up(works.saturating_mul(2)));
    }
    while works - fails > 1 + works / 64 {
        let middle = round_up(fails + (works - fails) / 2);
        if middle == works {
            break;
        }
        *if peak(middle) <= middle { &mut works } else { &mut fails } = middle;
    }
    works
}

/// `first` is the outcome of the default tactics.
fn search(call: &Call, limits: Limits, first: Outcome) -> (Tactics, Outcome) {
    let rank = |outcome: &Outcome| (outcome.peak.max(limits.budget), outcome.added_cost);
    let mut best = (Tactics::default(), first);
    let mut work_left = MAX_WORK.min(MAX_WORK_PER_STEP * call.trace.steps.len());
    // Returns whether they are better, or `None` when the search is over.
    let mut attempt = |best: &mut (Tactics, Outcome), tactics: Tactics| {
        if work_left == 0 || rank(&best.1) == (limits.budget, 0) {
            return None;
        }
        let outcome = simulate(call, limits, &tactics);
        work_left = work_left.saturating_sub(outcome.work + best.1.work / 8);
        let is_better = rank(&outcome) < rank(&best.1);
        if is_better {
            *best = (tactics, outcome);
        }
        Some(is_better)
    };
    for (spread, lateness) in STARTS {
        attempt(&mut best, Tactics { spread, lateness, ..Tactics::default() });
    }

    // Then one value at a time, largest first, for as long as that helps.
    let values = &call.graph.values;
    let mut order: Vec<usize> = (0..values.len())
        .filter(|&v| values[v].producer.is_some() && values[v].needs > 0)
        .collect();
    order.sort_by_key(|&value| std::cmp::Reverse(values[value].bytes));
    let changes = order.iter().flat_map(|&value| [(value, 1), (value, -1), (value, 0)]);
    let mut since_better = 0;
    for (value, bias) in changes.cycle() {
        since_better += 1;
        if since_better > 3 * order.len() {
            break;
        }
        if best.0.bias(value) != bias {
            let mut tactics = best.0.clone();
            let biases = Arc::make_mut(&mut tactics.biases);
            biases.resize(values.len(), 0);
            biases[value] = bias;
            match attempt(&mut best, tactics) {
                None => break,
                Some(true) => since_better = 0,
                Some(false) => {}
            }
        }
    }
    best
}

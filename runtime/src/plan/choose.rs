//! Makes the plan that later calls follow, and finds the smallest budget that would work.

use super::limits::Limits;
use super::search::search;
use super::simulate::{Call, simulate};
use super::victims::Weights;
use crate::size::round_up;

/// A call may be above its budget by this share of it with no warning.
const TOLERANCE: u64 = 20;

pub(crate) fn is_above(bytes: u64, limit: u64) -> bool {
    bytes > limit.saturating_add(limit / TOLERANCE)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    pub weights: Weights,
    /// What the call would take with no limit.
    pub plain_peak: u64,
    /// Whether a call that follows the weights meets the budget.
    pub fits: bool,
    /// If a first call, which has no plan to follow, misses the budget: the smallest that it meets.
    pub smallest_budget: Option<u64>,
}

pub(crate) fn choose(call: &Call, limits: Limits) -> Plan {
    let budget = limits.budget.unwrap_or(u64::MAX);
    let first = simulate(call, limits, &Weights::default());
    let plain = simulate(call, Limits { budget: Some(u64::MAX), ..limits }, &Weights::default());
    let (weights, outcome) = search(call, limits, first, plain.peak);
    Plan {
        weights,
        plain_peak: plain.peak,
        fits: outcome.peak <= budget,
        smallest_budget: (first.peak > budget).then(|| smallest_budget(call, limits, first.peak)),
    }
}

/// For a call with no plan: the limit below which its backward would recompute without end.
pub(crate) fn least_limit(call: &Call, limits: Limits) -> u64 {
    let (budget, peak) =
        (limits.budget.unwrap_or(u64::MAX), simulate(call, limits, &Weights::default()).peak);
    if is_above(peak, budget) { smallest_budget(call, limits, peak) } else { 0 }
}

/// A larger budget can fail where a smaller one works, so the very size that the user will type is
/// tried.
pub(super) fn smallest_budget(call: &Call, limits: Limits, guess: u64) -> u64 {
    let peak = |budget| {
        simulate(call, Limits { budget: Some(budget), ..limits }, &Weights::default()).peak
    };
    let (mut fails, mut works) = (limits.budget.unwrap_or(0), round_up(guess));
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

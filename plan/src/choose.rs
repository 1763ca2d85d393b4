//! Makes the plan that later calls follow, and finds the smallest budget that would work.

use std::sync::Arc;

use remat_syntax::size::round_up;

use crate::call::Call;
use crate::limits::Limits;
use crate::play::simulate;
use crate::search::search;
use crate::victims::Weights;

/// A call may be above its budget by this share of it with no warning.
const TOLERANCE: u64 = 20;
/// A plan must save this share of what a first call adds. Costs are estimates, so one that seems to
/// save less is as likely to lose.
const LEAST_GAIN: u64 = 16;

pub fn is_above(bytes: u64, limit: u64) -> bool {
    bytes > limit.saturating_add(limit / TOLERANCE)
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub weights: Arc<Weights>,
    /// What the call would take with no limit.
    pub plain_peak: u64,
    /// Whether a call that follows the weights meets the budget.
    pub fits: bool,
    /// If a first call, which has no plan to follow, misses the budget: the smallest that it meets.
    pub smallest_budget: Option<u64>,
}

/// The peak of a first call.
fn peak(call: &Call, limits: Limits) -> u64 {
    simulate(call, limits, &Arc::default(), |_, _| ()).peak
}

pub fn choose(call: &Call, limits: Limits) -> Plan {
    let (budget, plain_peak) = (limits.most(), peak(call, limits.with_budget(u64::MAX)));
    let weights = search(call, limits, plain_peak);
    let [first, best] = [&Arc::default(), &weights].map(|it| simulate(call, limits, it, |_, _| ()));
    let to_beat = (first.peak.max(budget), first.added_cost - first.added_cost / LEAST_GAIN);
    let is_better = (best.peak.max(budget), best.added_cost) < to_beat;
    Plan {
        weights: if is_better { weights } else { Arc::default() },
        plain_peak,
        fits: first.peak.min(best.peak) <= budget,
        smallest_budget: (first.peak > budget).then(|| smallest_budget(call, limits, first.peak)),
    }
}

/// For a call with no plan: the limit below which its backward would recompute without end.
pub fn least_limit(call: &Call, limits: Limits) -> u64 {
    let first = peak(call, limits);
    if is_above(first, limits.most()) { smallest_budget(call, limits, first) } else { 0 }
}

/// The smallest budget with no group that a first call meets, looking down from `guess`.
pub fn floor(call: &Call, guess: u64) -> u64 {
    smallest_budget(call, Limits::default().with_budget(0), guess.max(1))
}

/// A larger budget can fail by a hair where a far smaller one works. So the very size that the user
/// will type is tried, and so is one well below the first answer.
fn smallest_budget(call: &Call, limits: Limits, guess: u64) -> u64 {
    let is_met = |budget| peak(call, limits.with_budget(budget)) <= budget;
    let (mut fails, mut works) = (limits.most(), round_up(guess));
    while !is_met(works) {
        (fails, works) = (works, round_up(works.saturating_mul(2)));
    }
    while let middle = round_up(fails.midpoint(works))
        && middle < works
        && works - fails > 1 + works / 64
    {
        *if is_met(middle) { &mut works } else { &mut fails } = middle;
    }
    match round_up(works / 4 * 3) {
        lower if lower > limits.most() && lower < works && is_met(lower) => {
            smallest_budget(call, limits, lower)
        }
        _ => works,
    }
}

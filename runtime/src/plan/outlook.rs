//! What budgets would do to a call that has run without one.

use super::choose::smallest_budget;
use super::limits::Limits;
use super::simulate::{Call, play, simulate};
use super::victims::Weights;
use crate::graph::{OpId, ValueId};

fn within(budget: u64) -> Limits {
    Limits { budget: Some(budget), ..Limits::default() }
}

impl Call<'_> {
    /// What it takes with no limit.
    pub fn plain_peak(&self) -> u64 {
        simulate(self, within(u64::MAX), &Weights::default()).peak
    }

    /// The smallest budget that a first call meets.
    pub fn floor(&self, plain_peak: u64) -> u64 {
        let mut floor = smallest_budget(self, within(0), plain_peak.max(1));
        // A budget can fail by a hair where a far smaller one works.
        while floor >= 4 && self.added_time(floor / 4 * 3, |_, _| 0.0).is_some() {
            let lower = smallest_budget(self, within(0), floor / 4 * 3);
            if lower >= floor {
                break;
            }
            floor = lower;
        }
        floor
    }

    /// The bytes that a budget below the floor cannot avoid, and the values among them.
    pub fn unavoidable(&self, floor: u64) -> (u64, Vec<ValueId>) {
        let (_, planner) = play(self, within(floor - floor / 8), &Weights::default(), |_, _| ());
        (planner.floor().0, planner.floor().1.to_vec())
    }

    /// Sums `time` over all that a first call runs again, if it meets the budget. `time` is told each
    /// operator's cost too.
    pub fn added_time(&self, budget: u64, time: impl Fn(OpId, u64) -> f64) -> Option<f64> {
        let mut sum = 0.0;
        let (outcome, _) =
            play(self, within(budget), &Weights::default(), |op, cost| sum += time(op, cost));
        (outcome.peak <= budget).then_some(sum)
    }
}

//! Searches for the weights that add the least time within a budget. A simulation judges each try.

use std::sync::Arc;

use cranelift_entity::EntitySet;

use crate::call::Call;
use crate::cuts::Cuts;
use crate::graph::ValueId;
use crate::limits::{Limits, Retention};
use crate::play::simulate;
use crate::trace::Event;
use crate::victims::Weights;

/// Each stage simulates at most this many operators, and at most so many for each in the trace.
const MAX_WORK: usize = 60_000;
const MAX_WORK_PER_KERNEL: usize = 600;
/// The time for a minimum cut grows faster than the graph.
const MOST_KERNELS_TO_CUT: usize = 10_000;
/// Spreads and latenesses to try besides the default.
const STARTS: [(f64, f64); 4] = [(0.01, 0.25), (1.0, 0.5), (0.003, 0.5), (0.03, 1.0)];

/// The peak, if it is above the budget, and then the time.
type Rank = (u64, u64);

struct Search<'a> {
    call: &'a Call,
    limits: Limits,
    best: (Arc<Weights>, Rank),
    work_left: usize,
}

/// `plain_peak` is the call's peak with no limit.
pub fn search(call: &Call, limits: Limits, plain_peak: u64) -> Arc<Weights> {
    let best = (Arc::default(), (u64::MAX, u64::MAX));
    let mut search = Search { call, limits, best, work_left: 0 };
    let mut cuts =
        (call.trace.kernels.len() <= MOST_KERNELS_TO_CUT).then(|| Cuts::new(call)).flatten();
    // All that a budget with no group would try comes first, so that a group can only improve on it.
    search.begin_stage(2);
    search.attempt(Weights::planned());
    cuts.as_mut().and_then(|cuts| search.try_cuts(cuts, plain_peak, false));
    search.begin_stage(1);
    for (spread, lateness) in STARTS {
        search.attempt(Weights { spread, lateness, ..Weights::planned() });
    }
    search.try_single_values();
    if limits.may_offload {
        search.begin_stage(1);
        cuts.as_mut().and_then(|cuts| search.try_cuts(cuts, plain_peak, true));
    }
    search.best.0
}

impl Search<'_> {
    fn begin_stage(&mut self, times: usize) {
        let kernels = self.call.trace.kernels.len().max(1);
        self.work_left = times * MAX_WORK.min(MAX_WORK_PER_KERNEL * kernels);
    }

    /// `None` once the stage is over.
    fn attempt(&mut self, weights: Weights) -> Option<Rank> {
        if self.work_left == 0 || self.best.1 == (self.limits.most(), 0) {
            return None;
        }
        let (weights, mut work) = (Arc::new(weights), self.call.trace.kernels.len().max(1));
        let outcome = simulate(self.call, self.limits, &weights, |_, _| work += 1);
        self.work_left = self.work_left.saturating_sub(work);
        let rank = (outcome.peak.max(self.limits.most()), outcome.added_cost);
        if rank < self.best.1 {
            self.best = (weights, rank);
        }
        Some(rank)
    }

    /// Looks for the best number of bytes to hold, since replays need some room too.
    fn try_cuts(&mut self, cuts: &mut Cuts, plain_peak: u64, swaps: bool) -> Option<()> {
        let (budget, most) = (self.limits.most(), cuts.most_bytes());
        let room = budget.saturating_sub(plain_peak.saturating_sub(most));
        let swaps_of =
            |this: &Self, held: &[_]| if swaps { this.swaps(held) } else { Default::default() };
        let (_, swapped) = swaps_of(self, &cuts.hold(room.saturating_add(budget / 4)));
        let mut rank_of = |bytes: u64| {
            let held = cuts.hold(bytes);
            let biases = held.iter().map(|&value| (value, 1)).collect();
            let weights = Weights { biases, swaps: swaps_of(self, &held).0, ..Weights::planned() };
            Some((self.attempt(weights)?, bytes))
        };
        let (mut best, mut stride) = (rank_of(most.min(room.saturating_add(swapped)))?, budget / 8);
        while stride > budget / 256 {
            let (before, from) = best;
            for bytes in [from.saturating_sub(stride), most.min(from.saturating_add(stride))] {
                if bytes != from && best.0 == before {
                    best = Some(rank_of(bytes)?).filter(|tried| tried.0 < before).unwrap_or(best);
                }
            }
            if best.0 == before {
                stride /= 2;
            }
        }
        Some(())
    }

    /// The first of the held values, as many as the link can take during forward, and their bytes.
    fn swaps(&self, held: &[ValueId]) -> (EntitySet<ValueId>, u64) {
        let Call { graph, trace, .. } = self.call;
        let end = trace.kernels.iter().map(|kernel| kernel.cost).fold(0, u64::saturating_add);
        let (mut swaps, mut total, mut now, mut free_at) = (EntitySet::new(), 0_u64, 0_u64, 0);
        for &event in &trace.events {
            match event {
                Event::End(at) => now = now.saturating_add(trace.kernels[at].cost),
                Event::LetGo(value, Retention::Saved | Retention::Temporary | Retention::Leave) => {
                    let (facts, bytes) = (&graph[value], graph[value].bytes);
                    let is_held = held.binary_search(&value).is_ok()
                        || (facts.producer.is_none() && facts.is_needed());
                    let done = now.max(free_at).saturating_add(self.limits.link.time(bytes));
                    if is_held && done <= end && self.limits.swap_from.is_some_and(|it| bytes >= it)
                    {
                        swaps.insert(value);
                        (total, free_at) = (total.saturating_add(bytes), done);
                    }
                }
                _ => {}
            }
        }
        (swaps, total)
    }

    /// One value at a time, largest first, for as long as that helps. It does on small graphs.
    fn try_single_values(&mut self) -> Option<()> {
        let graph = &self.call.graph;
        let is_choice =
            |&value: &ValueId| graph[value].producer.is_some() && graph[value].is_needed();
        let mut order = Vec::from_iter(graph.values().filter(is_choice));
        order.sort_by_key(|&value| std::cmp::Reverse(graph[value].bytes));
        let mut changes = order.iter().flat_map(|&it| [(it, 1), (it, -1), (it, 0)]).cycle();
        let mut since_better = 0;
        while since_better < 3 * order.len() {
            let (value, bias) = changes.next()?;
            since_better += 1;
            if self.best.0.biases[value] != bias {
                let (mut weights, before) = (Weights::clone(&self.best.0), self.best.1);
                weights.biases[value] = bias;
                if self.attempt(weights)? < before {
                    since_better = 0;
                }
            }
        }
        Some(())
    }
}

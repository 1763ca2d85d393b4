//! Gets a call ready for backward, and afterwards leaves what it has shown for later calls.

use std::sync::Arc;

use remat_plan::graph::Graph;
use remat_plan::{Call, Evictor, Limits, Plan, Reserves, Trace, choose, is_above, least_limit};

use super::history::{Lookup, PastCall};

/// What a call keeps from the end of its forward until its backward has run.
pub(super) struct Review {
    lookup: Lookup,
    /// There if no plan serves this call.
    call: Option<Call>,
    /// Backward's reserves, from shapes alone.
    expected: Reserves,
    /// The nearest earlier call, and whether it is near enough.
    past: Option<(Arc<PastCall>, bool)>,
}

impl Review {
    /// Ends forward for the planner. Also returns what backward is likely to hold besides values.
    /// Unless the call `is_worth_a_plan`, backward can reach little of it.
    pub fn new(
        (graph, evictor): (&Graph, &mut Evictor),
        (trace, lookup): (Trace, Lookup),
        is_worth_a_plan: bool,
    ) -> (Self, Reserves) {
        let (expected, past) = (Reserves::new(&trace), lookup.finish());
        let reserves = past.as_ref().map_or_else(|| expected.clone(), |it| it.0.correct(&expected));
        let served = past.as_ref().filter(|(past, is_near)| *is_near && !past.is_doubted());
        let plan = served.and_then(|(past, _)| past.plan.as_ref());
        let is_same = served.is_some_and(|(past, _)| lookup.has_size_of(past));

        let (asked, progress) = (evictor.limits(), evictor.progress());
        let limits = asked.with_budget(asked.most().min(progress.limit));
        let most =
            reserves.0.iter().map(|(_, it)| it.most().saturating_add(it.stored)).max().unwrap_or(0);
        let may_miss = !trace.saves.is_empty()
            && (progress.is_tight || evictor.used().saturating_add(most) > limits.most());
        // A plan that fits needs no higher limit, and one for this very size knows which it needs.
        let known = plan.filter(|plan| limits == asked && (plan.fits || is_same));
        let known = known.map(|plan| plan.smallest_budget.filter(|_| !plan.fits).unwrap_or(0));
        let needs_plan = plan.is_none() && is_worth_a_plan;
        let call = (needs_plan || (known.is_none() && may_miss)).then(|| Call {
            graph: graph.clone(),
            trace,
            reserves: reserves.clone(),
        });
        let least =
            known.or_else(|| Some(least_limit(call.as_ref().filter(|_| may_miss)?, limits)));
        evictor.begin_backward(graph, least.unwrap_or(0), reserves.at(u64::MAX));
        (Self { lookup, call: call.filter(|_| needs_plan), expected, past }, reserves)
    }

    /// The whole call, unless a plan serves it.
    pub fn call(&self) -> Option<&Call> {
        self.call.as_ref()
    }

    /// `real` is what backward has held besides values, if it has run. Planning takes long, so no lock
    /// may be held. Returns the call's plan, and whether that is new.
    pub fn finish(
        self,
        limits: Limits,
        (peak, is_tight): (u64, bool),
        real: Option<Reserves>,
    ) -> (Option<Plan>, bool) {
        let (past, is_near) = self.past.unzip();
        let plan = past.as_ref().and_then(|past| past.plan.clone());
        let is_first = plan.is_none() || is_near != Some(true);
        if let Some((call, mut reserves)) = self.call.zip(real)
            && (is_tight || past.is_none())
        {
            // Later calls are likely to find the weights' gradients there.
            reserves.0.iter_mut().for_each(|(_, reserve)| reserve.stored = 0);
            let call = Call { reserves, ..call };
            let plan = is_tight.then(|| choose(&call, limits));
            let replaces = past.filter(|_| !is_first);
            self.lookup.store(plan.clone(), (self.expected, call.reserves), replaces);
            return (plan, is_first);
        }
        let is_far_off =
            is_above(peak, limits.most()) || (is_tight && peak < limits.most() / 8 * 7);
        if let Some(past) = past.filter(|_| is_far_off || self.lookup.is_surprised) {
            past.doubt();
        }
        (plan, is_first)
    }
}

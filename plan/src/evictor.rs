//! Keeps a forecast within a budget, by evicting the values that are cheapest to have again.

use std::sync::Arc;

use cranelift_entity::{EntityRef, EntitySet};

use crate::forecast::Forecast;
use crate::graph::{Graph, OpId, ValueId};
use crate::limits::{Limits, Retention};
use crate::schedule::{Action, Place};
use crate::trace::{Kernel, Reserve};
use crate::transfers::Transfers;
use crate::victims::{BIAS, Victims, Weights};

/// Once backward has run this many forwards again, the limit gives way a little with each further one.
const MAX_FORWARDS: u64 = 10;
/// At most this share of the budget is for masks held as bits, which cannot be dropped.
const ASIDE_SHARE: u64 = 32;
/// With nested checkpoints, other values than their inputs get this share of the host.
const SPARED_SHARE: u64 = 16;
/// Each allocation that fails costs this share of what is in use.
const SHRINK_SHARE: u64 = 8;

/// How a budget has fared so far.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// The budget, or more once that has proved too small, or less once memory has run out.
    pub limit: u64,
    pub peak: u64,
    /// The most that could not be avoided, if that is above the budget, and the values in it.
    pub floor: (u64, Vec<ValueId>),
    /// The time of what has run again, been swapped or been waited for.
    pub added_cost: u64,
    /// It has had to make room.
    pub is_tight: bool,
}

/// With no budget, it never evicts.
#[derive(Default)]
pub struct Evictor {
    pub(crate) forecast: Forecast,
    limits: Limits,
    progress: Progress,
    weights: Arc<Weights>,
    /// Bytes besides values: gradients, and what cannot be dropped, such as masks held as bits.
    reserve: u64,
    aside: u64,
    /// The room that was last asked for.
    request: u64,
    recompute_limit: u64,
    forward_cost: u64,
    /// The bytes that have been sent off with no plan, only to spare their own recomputation.
    spared: u64,
    /// The newest value in forward, then the newest that backward has not passed.
    position: usize,
    /// Those that may not be swapped.
    staying: EntitySet<ValueId>,
    victims: Victims,
    pub(crate) transfers: Transfers,
}

impl Evictor {
    pub(crate) fn new(limits: Limits) -> Self {
        let mut evictor = Self { recompute_limit: u64::MAX, ..Self::default() };
        evictor.progress.limit = u64::MAX;
        evictor.forecast.evicted = limits.budget.map(|_| Default::default());
        evictor.set_limits(limits);
        evictor
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The call's device, or what it has left, has become known.
    pub fn set_limits(&mut self, limits: Limits) {
        if self.limits.budget != limits.budget {
            self.progress.limit = limits.most();
            self.transfers.least_bytes = limits.swap_from.filter(|_| limits.may_offload);
        }
        (self.limits, self.transfers.link) = (limits, limits.link);
    }

    pub fn progress(&self) -> &Progress {
        &self.progress
    }

    /// The bytes that it counts as in use, besides backward's own.
    pub fn used(&self) -> u64 {
        self.forecast.used().saturating_add(self.aside)
    }

    fn total(&self, extra: u64) -> u64 {
        self.used().saturating_add(self.reserve).saturating_add(extra)
    }

    /// What it has, with the room that was last asked for.
    pub fn least_now(&self) -> u64 {
        self.total(self.request)
    }

    pub fn is_resident(&self, value: ValueId) -> bool {
        self.forecast.place(value) == Place::Resident
    }

    pub fn residents(&self, graph: &Graph) -> Vec<ValueId> {
        graph.values().filter(|&value| self.is_resident(value)).collect()
    }

    /// With `None`, it follows the weights for a first call.
    pub fn follow(&mut self, weights: Option<&Arc<Weights>>) {
        match weights {
            Some(weights) => self.weights.clone_from(weights),
            None if self.weights.is_planned => self.weights = Arc::default(),
            None => {}
        }
    }

    /// An operator has made a value, and the program has it.
    pub fn arrive(&mut self, graph: &Graph, value: ValueId) {
        self.position = self.position.max(value.index());
        self.transfers.arrive(value);
        self.forecast.expect(graph, value, Place::Resident);
        self.forecast.users[value] += 1;
        self.forecast.schedule.extend(graph[value].producer.map(|_| Action::Hold(value)));
    }

    /// A resident value has lost its last user.
    pub(crate) fn hold_or_free(&mut self, graph: &Graph, value: ValueId, retention: Retention) {
        let is_held = graph[value].producer.is_none();
        let is_wanted = match (retention, self.weights.biases[value]) {
            (Retention::Drop, _) => false,
            (Retention::Temporary, 0) => is_held || self.progress.is_tight,
            (Retention::Temporary, bias) => is_held || bias > 0,
            _ => true,
        };
        self.transfers.let_go(value);
        if !graph[value].is_needed() || (!is_held && !is_wanted) {
            return self.forecast.take(graph, Action::Free(value));
        }
        if retention == Retention::Stay {
            self.staying.insert(value);
        }
        let may_leave = is_wanted && self.may_leave(graph, value);
        if may_leave && self.transfers.is_forward() {
            let is_vital = self.is_vital(graph, value) && self.progress.is_tight;
            if is_vital || retention == Retention::Leave || self.weights.swaps.contains(value) {
                return self.transfer(graph, Action::Offload(value));
            }
            self.transfers.candidates.push_back(value);
        }
        if may_leave || !is_held {
            self.victims.push(value);
        }
    }

    /// Whether the group would take a value, and nothing keeps it on its device.
    fn may_leave(&self, graph: &Graph, value: ValueId) -> bool {
        !self.staying.contains(value) && self.transfers.takes(graph[value].bytes)
    }

    /// With a group and no plan, a nested checkpoint's input goes to the host and is not dropped. All that
    /// comes later may hang on it, however cheap it is itself.
    fn is_vital(&self, graph: &Graph, value: ValueId) -> bool {
        self.limits.may_offload && !self.weights.is_planned && graph[value].anchor.is_some()
    }

    fn transfer(&mut self, graph: &Graph, action: Action) {
        self.forecast.take(graph, action);
        let cost = self.transfers.time(graph, action);
        self.progress.added_cost = self.progress.added_cost.saturating_add(cost);
    }

    /// Ends the copies of values that are on their way out or back, although nothing needs that yet. Unless it
    /// `may_wait`, only those that are over.
    pub fn finish_transfers(&mut self, graph: &Graph, may_wait: bool) {
        while let Some((value, wait)) = self.transfers.next_to_leave(&self.forecast)
            && (may_wait || wait == 0)
        {
            self.transfer(graph, Action::Await(value));
        }
        while let Some((value, wait)) = self.transfers.next_to_return(&self.forecast)
            && (may_wait || wait == 0)
        {
            self.land(graph, value);
        }
    }

    /// A value that is on its way back early has to arrive before it can move, or go again.
    fn land(&mut self, graph: &Graph, value: ValueId) {
        self.transfer(graph, Action::Fetch(value));
        self.victims.push(value);
    }

    /// What dropping a value would cost, as its victims are ranked. `None` if it may not be dropped.
    pub fn price(&self, graph: &Graph, value: ValueId) -> Option<f64> {
        let may_go = graph[value].producer.is_some() && self.forecast.is_idle(value);
        let evicted = self.forecast.evicted.as_ref().filter(|_| may_go)?;
        let bias = i32::from(self.weights.biases[value]) + i32::from(self.is_vital(graph, value));
        Some(evicted.cost(graph, value, &self.weights) * BIAS.powi(bias))
    }

    /// Drops a value that has a price, although the budget has room for it.
    pub fn drop_value(&mut self, graph: &Graph, value: ValueId) {
        if self.price(graph, value).is_some() {
            self.forecast.take(graph, Action::Free(value));
        }
    }

    /// The group has refused a value, which is resident after all.
    pub fn refuse(&mut self, graph: &Graph, value: ValueId) {
        self.forecast.expect(graph, value, Place::Resident);
        self.transfers.refuse();
        self.victims.push(value);
        self.make_room(graph, self.request);
    }

    /// Whether the budget has room for a mask of `bytes` as bits.
    pub fn can_set_aside(&self, bytes: u64) -> bool {
        let is_of_use =
            !self.limits.is_automatic || self.progress.is_tight || self.weights.is_planned;
        is_of_use && self.aside.saturating_add(bytes) <= self.limits.most() / ASIDE_SHARE
    }

    pub fn set_aside(&mut self, graph: &Graph, bytes: u64) {
        self.make_room(graph, bytes);
        self.aside = self.aside.saturating_add(bytes);
    }

    /// The next value to evict, with the time that this will add. One with no producer is swapped.
    fn victim(&mut self, graph: &Graph) -> Option<(ValueId, f64)> {
        let evicted = self.forecast.evicted.as_ref()?;
        let mut victims = std::mem::take(&mut self.victims);
        let Self { forecast, transfers, weights, position, .. } = &*self;
        let cost = |value: ValueId| match graph[value].producer {
            Some(_) => Some(evicted.added_cost(graph, value)),
            None => self
                .may_leave(graph, value)
                .then(|| transfers.link.round_trip(graph[value].bytes) as f64),
        };
        let victim = victims.pop(|value| {
            if !forecast.is_idle(value) || graph[value].bytes == 0 {
                return None;
            }
            let cost = match graph[value].producer {
                None => cost(value)? * BIAS,
                Some(_) => self.price(graph, value)?,
            };
            let distance = position.saturating_sub(value.index()) + 1;
            Some(cost / graph[value].bytes as f64 / (distance as f64).powf(weights.lateness))
        });
        let found = victim.and_then(|victim| Some((victim, cost(victim)?)));
        self.victims = victims;
        found
    }

    /// Evicts values until `bytes` more fit, or none is left to evict.
    pub fn make_room(&mut self, graph: &Graph, bytes: u64) {
        self.request = bytes;
        while self.total(bytes) > self.progress.limit {
            self.progress.is_tight = true;
            let leaving = self.transfers.next_to_leave(&self.forecast);
            let victim = if matches!(leaving, Some((_, 0))) { None } else { self.victim(graph) };
            let is_dear = victim.is_none_or(|(value, cost)| {
                cost > self.transfers.link.round_trip(graph[value].bytes) as f64
            });
            let must_leave = victim.is_some_and(|(value, _)| {
                graph[value].producer.is_none()
                    || (self.may_leave(graph, value) && (is_dear || self.is_vital(graph, value)))
            });
            let is_wait_cheaper = |&(leaving, wait): &(ValueId, u64)| {
                let per_byte = |cost: f64, value: ValueId| cost / graph[value].bytes as f64;
                victim.is_none_or(|(victim, cost)| {
                    must_leave || per_byte(wait as f64, leaving) < per_byte(cost, victim)
                })
            };
            let leaving = leaving.filter(is_wait_cheaper);
            let may_land = is_dear && !must_leave;
            let early = may_land.then(|| self.transfers.next_to_return(&self.forecast)).flatten();
            if let Some((spared, _)) = victim.filter(|_| leaving.or(early).is_some()) {
                self.victims.push(spared);
            }
            match (leaving, early, victim) {
                (Some((value, _)), ..) => self.transfer(graph, Action::Await(value)),
                (_, Some((value, _)), _) => self.land(graph, value),
                (.., Some((value, _))) if must_leave => {
                    self.transfer(graph, Action::Offload(value))
                }
                (.., Some((value, _))) => self.forecast.take(graph, Action::Free(value)),
                (.., None) => return,
            }
        }
    }

    /// Notes that `extra` bytes are, or have just been, in use besides the values.
    fn occupy(&mut self, graph: &Graph, extra: u64) {
        self.progress.peak = self.progress.peak.max(self.total(extra));
        self.make_room(graph, extra);
        let (total, floor) = (self.total(extra), self.progress.floor.0);
        if total > self.progress.limit.max(floor.saturating_add(floor / 16)) {
            self.progress.floor = (total, self.residents(graph));
        }
        // What could not be avoided once need not be fought again.
        self.progress.limit = self.progress.limit.max(total);
    }

    fn allocate(&mut self, graph: &Graph, bytes: u64) {
        self.make_room(graph, bytes);
        self.occupy(graph, bytes);
    }

    /// An operator of forward has run.
    pub fn advance(&mut self, graph: &Graph, kernel: &Kernel) {
        self.transfers.pass_time(kernel.cost);
        self.occupy(graph, kernel.workspace);
        // With no plan, the link takes the oldest of the values that have proved too dear to drop.
        while self.progress.is_tight
            && !self.weights.is_planned
            && self.transfers.is_link_idle()
            && let Some(value) = self.transfers.candidates.pop_front()
            && let Some(evicted) = &self.forecast.evicted
        {
            let facts = &graph[value];
            // Most of the host is kept for what must leave, since the rest of the call is unknown.
            let is_vital = facts.producer.is_none() || facts.anchor.is_some();
            let host_bytes = self.limits.host_bytes.filter(|_| graph.scopes.are_nested());
            let is_dear = || {
                evicted.added_cost(graph, value) > self.transfers.link.overhead(facts.bytes) as f64
                    && host_bytes.is_none_or(|all| self.spared < all / SPARED_SHARE)
            };
            if (is_vital || is_dear())
                && self.forecast.is_idle(value)
                && self.transfers.takes(facts.bytes)
            {
                self.spared = self.spared.saturating_add(if is_vital { 0 } else { facts.bytes });
                self.transfer(graph, Action::Offload(value));
            }
        }
    }

    /// An allocation has failed, so the budget is too large. Returns the bytes that it has given up.
    pub fn shrink(&mut self, graph: &Graph) -> u64 {
        let (before, total) = (self.used(), self.total(self.request).min(self.progress.limit));
        self.progress.limit = total - total.div_ceil(SHRINK_SHARE);
        self.make_room(graph, self.request);
        before.saturating_sub(self.used())
    }

    /// Forward is over. `least_limit` is the smallest that backward is known to manage with.
    pub fn begin_backward(&mut self, graph: &Graph, least_limit: u64, first: Reserve) {
        self.progress.limit = self.progress.limit.max(least_limit);
        self.forward_cost = graph.ops().map(|op| graph[op].cost).fold(0, u64::saturating_add);
        self.begin_pass();
        self.allocate(graph, first.most());
        self.transfers.begin_backward(graph, &self.forecast);
    }

    /// Starts the count of what one run of backward recomputes.
    pub(crate) fn begin_pass(&mut self) {
        self.recompute_limit =
            self.progress.added_cost.saturating_add(self.forward_cost.saturating_mul(MAX_FORWARDS));
    }

    pub(crate) fn reach(&mut self, reserve: Reserve) {
        self.position = reserve.position;
        self.reserve =
            reserve.waiting.saturating_add(reserve.stored.saturating_sub(self.limits.slack));
        self.transfers.reach(reserve.position);
    }

    /// Makes room for what a node will allocate, and starts the copies that later nodes will wait for.
    pub(crate) fn before_node(&mut self, graph: &Graph, coming: u64) {
        while let Some(value) = self.transfers.due(&self.forecast) {
            let bytes = coming.saturating_add(graph[value].bytes);
            self.make_room(graph, bytes);
            if self.total(bytes) > self.progress.limit {
                break;
            }
            self.transfer(graph, Action::Prefetch(value));
        }
        self.allocate(graph, coming);
    }

    /// Makes a value resident if it has been sent off.
    pub(crate) fn fetch(&mut self, graph: &Graph, value: ValueId) {
        if self.forecast.place(value) == Place::Offloaded {
            self.allocate(graph, graph[value].bytes);
            self.transfer(graph, Action::Prefetch(value));
        }
        if self.forecast.place(value) == Place::Moving {
            self.transfer(graph, Action::Fetch(value));
        }
    }

    /// An operator is about to run again, and to allocate `bytes` for its results.
    pub(crate) fn before_rerun(&mut self, graph: &Graph, op: OpId, bytes: u64) {
        self.allocate(graph, bytes.saturating_add(graph[op].workspace));
        self.progress.added_cost = self.progress.added_cost.saturating_add(graph[op].cost);
        self.transfers.pass_time(graph[op].cost);
        if self.progress.added_cost > self.recompute_limit {
            self.progress.limit = self.progress.limit.saturating_add(self.progress.limit / 4 + 1);
            self.recompute_limit = self.recompute_limit.saturating_add(self.forward_cost);
        }
    }
}

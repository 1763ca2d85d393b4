//! One call with a budget, from its first operator until its backward has been reviewed.

use std::sync::Weak;

use remat_plan::graph::{Family, Graph, OpId, Operator, PER_SECOND, Rates, ValueId};
use remat_plan::{
    Call, Event, Evictor, Limits, Planner, Reserve, Reserves, Retention, is_above, least_limit,
};
use remat_syntax::size::{round_up, show};
use rustc_hash::FxHashSet;

use super::arena::{self, Arena, Reservation};
use super::forward::{Forward, Input};
use super::history::Lookup;
use super::readings::Readings;
use super::registry::{Holder, Listed};
use super::review::Review;
use super::room;
use crate::profile::{self, Entered};
use crate::spec::Budget;
use crate::sys::{self, Device, Invocation, StorageId, Work};

pub(crate) struct Budgeted {
    region: Entered,
    asked: Budget,
    /// The budget that was asked for, or all that the device had.
    promised: u64,
    /// Autograd's next sequence number when the call began.
    first_sequence: u64,
    readings: Readings,
    phase: Phase,
    is_crowded: bool,
    /// What its first device had left, and the most that an operator has returned there.
    room: u64,
    largest: u64,
    /// How often its first device had emptied its cache before it.
    flushes: u64,
    _listed: Listed,
}

enum Phase {
    Forward(Forward),
    /// `has_begun` once a node has asked for a value. The review is there until it has been taken.
    Backward {
        reserves: Reserves,
        has_begun: bool,
        review: Option<Review>,
    },
}

impl Budgeted {
    pub fn new(region: Entered, asked: Budget, limits: Limits, holder: Weak<dyn Holder>) -> Self {
        let mut forward = Forward::default();
        forward.lookup = Lookup::new((asked, limits.swap_from, limits.may_offload));
        Self {
            region,
            asked,
            promised: u64::MAX,
            first_sequence: sys::next_sequence(),
            readings: Readings::default(),
            phase: Phase::Forward(forward),
            is_crowded: false,
            room: 0,
            largest: 0,
            flushes: 0,
            _listed: Listed::new(holder),
        }
    }

    fn forward(&mut self) -> Option<(&mut Forward, &mut Readings)> {
        let Phase::Forward(forward) = &mut self.phase else { return None };
        Some((forward, &mut self.readings))
    }

    /// The devices that it is for, as far as its operators have shown.
    pub fn devices(&self) -> &[Device] {
        self.readings.devices()
    }

    /// A call is on the CPU until it has an operator on an accelerator. If this device is news, returns
    /// the most room that the call could want there.
    pub fn wants_room_on(&self, device: Device) -> Option<u64> {
        let known = self.devices();
        let is_news = known.is_empty() || !(device.is_cpu() || known.contains(&device));
        is_news.then(|| self.asked.bytes().unwrap_or(u64::MAX))
    }

    /// On several accelerators, all its values together must fit the one with the least room, since any
    /// of them may be the ones to stay.
    pub fn settle_on(
        &mut self,
        evictor: &mut Evictor,
        (device, room): (Device, u64),
    ) -> Option<Arena> {
        let most = self.wants_room_on(device)?;
        let (mut usable, mut all) =
            (room::usable(self.region.spec.location, (device, room), 0), room);
        if self.readings.add_device(device) {
            usable = usable.min(evictor.limits().usable());
            all = all.saturating_add(self.promised);
        }
        self.promised = self.asked.bytes().unwrap_or(all);
        let budget = most.min(usable);
        evictor
            .set_limits(Limits { slack: usable - budget, ..evictor.limits().with_budget(budget) });
        if self.asked == Budget::Auto {
            self.region.account.emit(profile::Event::Budgeted(budget));
        }
        if device.is_cpu() || self.devices() != [device] {
            return None;
        }
        (self.room, self.flushes) = (room, device.flushes());
        (budget <= usable / 2).then(|| Arena::wanted(self.region.spec.location, device, budget))?
    }

    /// `None` unless it is on this accelerator.
    pub fn reservation(&self, device: Device, evictor: &Evictor) -> Option<Reservation> {
        let most =
            self.devices().contains(&device).then(|| arena::with_holes(evictor.limits().most()))?;
        let reserved = self.readings.on_accelerators() + device.cached_bytes();
        let will_fill = evictor.progress().is_tight || arena::has_filled(self.region.spec.location);
        Some(Reservation { most, reserved, will_fill, largest: self.largest })
    }

    /// Work that cannot be tried again has run out. Later calls stay below what this one can give up now.
    pub fn leave_more_room(&mut self, device: Device, (graph, evictor): (&Graph, &mut Evictor)) {
        if self.devices().contains(&device) && evictor.shrink(graph) > 0 {
            let limit = evictor.progress().limit;
            room::withhold(
                self.region.spec.location,
                evictor.limits().usable().saturating_sub(limit),
            );
        }
    }

    /// It has run out. Says what it needs.
    pub fn needs(&self, graph: &Graph, evictor: &Evictor) -> String {
        let least = self.least_size(graph, evictor);
        let device = self.devices().first().copied().unwrap_or(Device::CPU);
        let [least, room] = [least, round_up(room::needed(device, least, self.largest))].map(show);
        let so_far = if matches!(self.phase, Phase::Forward(_)) { " so far" } else { "" };
        format!("needs {least} at the least{so_far}, or {room} free with its margin")
    }

    /// The smallest budget for as much of the call as is known.
    fn least_size(&self, graph: &Graph, evictor: &Evictor) -> u64 {
        let now = evictor.least_now().max(self.readings.with_refused());
        let call = match &self.phase {
            Phase::Forward(Forward { trace, .. }) => {
                &Call { graph: graph.clone(), trace: trace.clone(), reserves: Reserves::new(trace) }
            }
            Phase::Backward { review, .. } => match review.as_ref().and_then(Review::call) {
                Some(call) => call,
                None => return round_up(now),
            },
        };
        round_up(now.max(least_limit(call, evictor.limits().with_budget(now))))
    }

    /// Notices that it is running short of its accelerators' room, and not only of its own size.
    /// Returns the first of them, once.
    pub fn has_become_crowded(&mut self, evictor: &Evictor) -> Option<Device> {
        if let [first, second, ..] = *self.devices()
            && evictor.progress().is_tight
            && evictor.limits().slack == 0
        {
            self.region.warn("devices", |spec| {
                format!(
                    "{spec} runs on {first} and {second}, and holds no more on all its devices \
                     together than fits the fullest; give each device's layers a budget of their own"
                )
            });
        }
        let device = *self.devices().first().filter(|it| !it.is_cpu() && !self.is_crowded)?;
        // Gaps can take nearly as much again as the values, and more beside a large one.
        let usable = evictor.limits().usable();
        self.is_crowded = evictor.used() > usable / 2 || self.largest > usable / 16;
        self.is_crowded.then_some(device)
    }

    /// Whether an operator is to be left alone: an optimiser's step makes nothing that backward could need.
    pub fn is_resting(&mut self) -> bool {
        let Some((forward, _)) = self.forward().filter(|it| it.0.is_resting) else { return false };
        forward.is_resting = !sys::grad_is_enabled();
        forward.is_resting
    }

    /// The region has run backward, which has not reached `held` bytes of its earlier call.
    pub fn rest(&mut self, graph: &Graph, evictor: &mut Evictor, held: u64) {
        if let Some((forward, _)) = self.forward() {
            forward.is_resting = true;
        }
        // The device's room leaves it out already.
        if self.asked != Budget::Auto {
            evictor.set_aside(graph, held);
        }
    }

    pub fn is_between_operators(&self) -> bool {
        matches!(&self.phase, Phase::Forward(forward) if forward.running.is_none())
    }

    /// Makes room for an operator's results.
    pub fn before_operator(
        &mut self,
        (graph, evictor): (&Graph, &mut Evictor),
        operator: (&Invocation<'_>, &[Input]),
    ) {
        let sequence = operator.0.sequence().saturating_sub(self.first_sequence);
        let Some((forward, readings)) = self.forward() else { return };
        let room = forward.begin(operator, sequence, evictor.limits().most(), readings);
        evictor.follow(forward.lookup.weights());
        let stray = readings.between_operators(evictor.used());
        evictor.make_room(graph, room.saturating_add(stray));
    }

    /// Room has been made. Returns the work of finding the device's rates there, which may time it.
    pub fn probe<'a>(
        &mut self,
        evictor: &Evictor,
        invocation: &'a Invocation<'_>,
    ) -> Option<impl FnOnce() -> Rates + use<'a>> {
        let (forward, readings) = self.forward()?;
        let (room, swaps) = (forward.running.as_ref()?.results, evictor.limits().may_offload);
        let (device, multiplies) =
            (invocation.device(), invocation.operator().family != Family::Other);
        let data = invocation.inputs().iter().find(|facts| facts.is_data());
        readings.pause();
        Some(move || device.rates(data, room, multiplies, swaps))
    }

    pub fn set_rates(&mut self, evictor: &mut Evictor, device: Device, rates: Rates) {
        self.readings.resume();
        if self.devices().contains(&device) {
            evictor.set_limits(Limits { link: rates.link(), ..evictor.limits() });
        }
        if let Some(running) = self.forward().and_then(|it| it.0.running.as_mut()) {
            running.rates = rates;
        }
    }

    /// The operator has drawn a mask, which is this large as bits.
    pub fn note_draw(&mut self, operator: (OpId, &Operator), work: Work, bits_bytes: u64) {
        if let Some((forward, _)) = self.forward() {
            forward.note_draw(operator, work, bits_bytes);
        }
    }

    pub fn after_operator(
        &mut self,
        (graph, evictor): (&mut Graph, &mut Evictor),
        operator: (Option<OpId>, &Operator),
        work: Work,
    ) {
        let Some((forward, readings)) = self.forward() else { return };
        let results = forward.trace.kernels.last().map_or(0, |kernel| kernel.result_bytes);
        forward.end((graph, evictor), operator, work, readings);
        if let [device] = *self.devices()
            && !device.is_cpu()
            && results > self.largest
        {
            self.largest = results;
            let (limits, usable) = (
                evictor.limits(),
                room::usable(self.region.spec.location, (device, self.room), results),
            );
            if usable < limits.most().min(evictor.progress().limit) {
                evictor.set_limits(Limits { slack: 0, ..limits.with_budget(usable) });
            }
        }
    }

    /// The program has a new value, for which `new_bytes` have been allocated.
    pub fn arrive(&mut self, graph: &Graph, evictor: &mut Evictor, value: ValueId, new_bytes: u64) {
        if let Phase::Forward(Forward { trace, born, .. }) = &mut self.phase {
            born.insert(value, trace.kernels.len().saturating_sub(1));
            trace.events.push(Event::Arrive(value));
            if let Some(kernel) = trace.kernels.last_mut() {
                kernel.result_bytes += new_bytes;
            }
        }
        evictor.arrive(graph, value);
    }

    /// The program has let go of a value, which is now the planner's to hold or to evict.
    pub fn let_go(&mut self, graph: &Graph, planner: &mut Planner, value: ValueId, how: Retention) {
        if let Phase::Forward(Forward { trace, born, .. }) = &mut self.phase {
            born.remove(&value);
            trace.events.push(Event::LetGo(value, how));
        }
        planner.let_go(graph, value, how);
    }

    pub fn note_save(&mut self, node: u64, value: ValueId) {
        if let Phase::Forward(forward) = &mut self.phase {
            forward.trace.saves.push((node.saturating_sub(self.first_sequence), value));
        }
    }

    /// `saved_as` gives what a saved value has become, if autograd still has it.
    pub fn end_forward(
        &mut self,
        (graph, evictor): (&Graph, &mut Evictor),
        saved_as: impl Fn(ValueId) -> Option<ValueId>,
    ) {
        let Some((forward, readings)) = self.forward() else { return };
        let Forward { mut trace, lookup, born, .. } = std::mem::take(forward);
        let saves = std::mem::take(&mut trace.saves);
        trace.saves.extend(saves.iter().filter_map(|&(node, it)| Some((node, saved_as(it)?))));
        for (value, kernel) in born {
            trace.note_gradient(value, graph[value].bytes, kernel, trace.kernels.len());
        }
        // A tape that has been renewed for its length has little left that backward could reach.
        let is_worth_a_plan = 16 * trace.saves.len() > saves.len();
        let (review, reserves) = Review::new((graph, evictor), (trace, lookup), is_worth_a_plan);
        readings.expect(reserves.clone());
        room::note_largest(self.region.spec.location, self.largest);
        self.phase = Phase::Backward { reserves, has_begun: false, review: Some(review) };
    }

    /// A run of backward is about to give the `bare` weights a gradient.
    pub fn begin_pass(&mut self, bare: &FxHashSet<StorageId>) {
        self.readings.expect_gradients(bare);
    }

    /// What backward holds besides values, at the node `sequence`.
    pub fn before_node(&mut self, (graph, evictor): (&Graph, &Evictor), sequence: u64) -> Reserve {
        let Phase::Backward { reserves, has_begun, .. } = &mut self.phase else {
            let waiting = self.readings.between_operators(evictor.used());
            return Reserve { position: graph.values().len(), waiting, ..Reserve::default() };
        };
        *has_begun = true;
        let sequence = sequence.saturating_sub(self.first_sequence);
        let (index, reserve) = (reserves.index(sequence), reserves.at(sequence));
        let read = self.readings.before_node(sys::current_pass(), index, reserve, evictor.used());
        let waiting = read.unwrap_or(reserve.waiting);
        // Fewer gradients than expected may only mean that the others are still to come.
        let coming = reserve.coming.saturating_add(reserve.waiting.saturating_sub(waiting));
        Reserve { waiting, coming, ..reserve }
    }

    /// The node has been given a value, or values have had to make way for an allocation.
    pub fn note_values(&mut self, evictor: &Evictor) {
        // Until backward asks, the gauge shows the program's own work.
        if !matches!(self.phase, Phase::Backward { has_begun: false, .. }) {
            self.readings.note_values(evictor.used());
        }
    }

    pub fn has_begun_backward(&self) -> bool {
        matches!(self.phase, Phase::Backward { has_begun: true, .. })
    }

    /// Learns from the call, once. `pass` is the run of backward that has just run its last node, if one
    /// has, and `describe` names some values as parts of so many bytes. Returns work that needs no lock.
    pub fn review(
        &mut self,
        evictor: &Evictor,
        pass: Option<u64>,
        describe: &dyn Fn(&[ValueId], u64) -> String,
    ) -> Option<impl FnOnce() + use<>> {
        let Phase::Backward { review, has_begun, .. } = &mut self.phase else { return None };
        let review = review.take().filter(|_| !self.readings.devices().is_empty())?;
        let (peak, real) = self.readings.end_backward(pass);
        let (limits, progress, real) =
            (evictor.limits(), evictor.progress(), has_begun.then_some(real));
        let (region, asked, promised) = (self.region.clone(), self.asked, self.promised);
        region.account.emit(profile::Event::Planned(progress.added_cost as f64 / PER_SECOND));
        room::note_end(region.spec.location, limits, progress.limit, peak);
        let ((floor, values), is_tight) = (&progress.floor, progress.is_tight);
        arena::note_end(region.spec.location, is_tight);
        let has_flushed = self.is_crowded && self.readings.devices()[0].flushes() > self.flushes;
        let holdings = is_above(peak, promised).then(|| describe(values, peak.max(*floor)));
        Some(move || {
            let (plan, is_first) = review.finish(limits, (peak, is_tight), real);
            if has_flushed && !is_first {
                room::note_flush(region.spec.location, limits);
            }
            let (Some(holdings), plan) = (holdings, plan.unwrap_or_default()) else { return };
            let origin = if asked == Budget::Auto { " (all that the device had left)" } else { "" };
            let is_passing = plan.fits && is_first;
            let when = " in its first call with these shapes, though later ones should";
            let when = if is_passing { when } else { "" };
            let needed = plan.smallest_budget.filter(|&size| !is_above(peak, size));
            // A first call that only a wrong guess has spoilt would miss any size that it can fill.
            let was_guess = is_passing && plan.smallest_budget.is_none();
            let safe = if was_guess { peak.max(plan.plain_peak) } else { peak };
            let [promised, peak, needed] =
                [promised, peak, needed.unwrap_or(round_up(safe))].map(show);
            region.warn(("budget", asked), |spec| {
                format!(
                    "{spec} cannot meet its budget of {promised}{origin}{when}: it took {peak}, and \
                     needs at once {holdings}; the smallest budget that would work is {needed}"
                )
            });
        })
    }
}

//! How one region behaves inside another, and the limits that it sets.

use std::rc::Rc;

use crate::frame::{self, Frame};
use crate::policy::Policy;
use crate::profile::{Entered, Event, Traffic};
use crate::spec::{Budget, DEFAULT_GROUP, Mode, Spec};
use crate::swap::GroupHandle;
use crate::tape::{Route, State};
use crate::{capture, replay};
use remat_plan::Limits;
use remat_plan::graph::ScopeId;

/// A region that is being entered, as the policy has left it.
pub(crate) struct Request {
    pub region: Entered,
    pub policy: Option<Policy>,
}

/// Keeps a frame current. Activations must be dropped in the reverse of their order.
pub(crate) struct Activation {
    frame: Rc<Frame>,
    outer: Option<Rc<Frame>>,
    owns_tape: bool,
}

impl Activation {
    /// `None` if the region has no effect where it is.
    pub fn new(request: Request) -> Option<Self> {
        if capture::cuda_graphs::turns_off(&request.region) {
            return None;
        }
        let outer = frame::current();
        if let Some(outer) = &outer {
            capture::settle_verdicts(outer).unwrap_or_else(|failure| panic!("{failure}"));
            request.check_overlap(&outer.region.spec);
        }
        let outer_mode = outer.as_ref().map(|outer| outer.region.spec.mode);
        let (frame, owns_tape) = match (request.region.spec.mode, outer_mode, outer.as_ref()) {
            (Mode::Checkpoint, Some(Mode::Checkpoint), Some(outer)) => (request.nest(outer), false),
            (Mode::Checkpoint, Some(Mode::Swap), Some(around)) => {
                (request.start(Some(around)), true)
            }
            (Mode::Swap, Some(Mode::Checkpoint), _) => {
                request.region.account.emit(Event::Overruled);
                return None;
            }
            (Mode::Checkpoint | Mode::Swap, ..) => (request.start(None), true),
            (Mode::Exclude, Some(Mode::Checkpoint), Some(outer)) => {
                (Frame::inside(request.region.clone(), outer), false)
            }
            (Mode::Exclude, Some(Mode::Swap), _) => (Frame::new(request.region.clone()), false),
            (Mode::Exclude | Mode::Named, ..) => return None,
        };
        let frame = Rc::new(frame);
        frame::replace(Some(frame.clone()));
        Some(Self { frame, outer, owns_tape })
    }
}

impl Drop for Activation {
    fn drop(&mut self) {
        let settled = capture::settle_verdicts(&self.frame);
        frame::replace(self.outer.take());
        let closed = self
            .frame
            .tape()
            .filter(|_| self.owns_tape)
            .map_or(Ok(()), |tape| capture::close(&tape));
        if let Err(failure) = settled.and(closed)
            && !std::thread::panicking()
        {
            panic!("{failure}");
        }
    }
}

impl Request {
    fn budget(&self) -> Option<Budget> {
        self.region.spec.options.budget.filter(|_| self.region.spec.mode == Mode::Checkpoint)
    }

    fn add_chooser(&self, frame: &mut Frame) {
        let options = &self.region.spec.options;
        if self.region.spec.mode == Mode::Checkpoint
            && (options.keep.is_some() || options.decide.is_some())
        {
            frame.choosers.insert(0, self.region.clone());
        }
    }

    fn route_to(&self, group: &str, takes_all: bool) -> Route {
        let settings = self.policy.as_ref().and_then(|policy| policy.0.groups.get(group));
        let settings = settings.cloned().unwrap_or_default();
        Route { group: GroupHandle::new(group, settings), takes_all, filters: Vec::new() }
    }

    /// Where the values that this region holds go. `around` is the swap that it is in.
    fn route(&self, around: Option<&Frame>) -> Option<Route> {
        let options = &self.region.spec.options;
        let is_swap = self.region.spec.mode == Mode::Swap;
        let inherited = around.and_then(|swap| swap.tape()?.lock().route.clone());
        let mut route = match (&options.group, inherited) {
            (Some(name), _) => self.route_to(name, true),
            (None, Some(route)) => route,
            (None, None) if is_swap || options.decide.is_some() => {
                self.route_to(DEFAULT_GROUP, is_swap)
            }
            (None, None) => return None,
        };
        if options.decide.is_some() || (is_swap && options.only.is_some()) {
            route.filters.insert(0, self.region.clone());
        }
        Some(route)
    }

    fn start(&self, around: Option<&Frame>) -> Frame {
        capture::install();
        capture::rivals::check_around(&self.region);
        let route = self.route(around);
        if let Some(route) = &route {
            route.group.call_begins();
            if route.takes_all {
                self.region.account.emit(Event::Swapped(route.group.name(), Traffic::Chosen));
            }
        }
        // A checkpoint's `decide` has been asked about each value by then, but a swap's filters have not.
        let is_checkpoint = |filter: &Entered| filter.spec.mode == Mode::Checkpoint;
        let limits = Limits {
            budget: self.budget().map(|budget| budget.bytes().unwrap_or(u64::MAX)),
            is_automatic: self.budget() == Some(Budget::Auto),
            swap_from: route.as_ref().map(|route| route.group.min_size()),
            may_offload: route
                .as_ref()
                .is_some_and(|route| route.takes_all && route.filters.iter().all(is_checkpoint)),
            ..Limits::default()
        };
        let verify = self.policy.as_ref().is_some_and(|policy| policy.0.verify);
        let tape = State::new_tape(self.region.clone(), limits, route, verify);
        let mut frame = Frame::new(self.region.clone());
        frame.observes = self.region.spec.mode == Mode::Checkpoint || tape.lock().describes;
        frame.passes_before.set(replay::passes_ended());
        frame.set_tape(tape, ScopeId::ROOT);
        self.add_chooser(&mut frame);
        frame
    }

    fn nest(&self, outer: &Rc<Frame>) -> Frame {
        let options = &self.region.spec.options;
        for (key, is_set) in
            [("budget", options.budget.is_some()), ("swap", options.group.is_some())]
        {
            if is_set {
                let outer = &outer.region.spec;
                self.region.warn(key, |spec| {
                    format!("`{key}` has no effect in {spec}, because {outer} around it decides")
                });
            }
        }
        let mut frame = Frame::inside(self.region.clone(), outer);
        if let Some(tape) = outer.tape() {
            let scope = tape.lock().add_scope(outer.scope(), self.region.clone());
            if options.decide.is_some() && tape.lock().route.is_none() {
                let route = self.route_to(DEFAULT_GROUP, false);
                route.group.call_begins();
                let mut state = tape.lock();
                let (evictor, swap_from) =
                    (&mut state.planner.evictor, Some(route.group.min_size()));
                evictor.set_limits(Limits { swap_from, ..evictor.limits() });
                state.route = Some(route);
            }
            frame.set_tape(tape, scope);
        }
        self.add_chooser(&mut frame);
        frame
    }

    fn check_overlap(&self, outer: &Spec) {
        let inner = &*self.region.spec;
        let outcome = match (outer.mode, inner.mode) {
            _ if outer.allow_nested => return,
            // The budget decides for both, so nothing need run three times.
            (Mode::Checkpoint, Mode::Checkpoint) if outer.options.budget.is_some() => return,
            (Mode::Checkpoint, Mode::Checkpoint) => "some operators run three times",
            (Mode::Checkpoint, Mode::Swap) => "the swap does nothing",
            (Mode::Swap, Mode::Swap) => "the inner group takes the inner values",
            _ => return,
        };
        let message = || {
            format!(
                "overlapping regions: {inner} runs inside {outer}, so {outcome}; \
                 remove one, or write `allow_nested` on the outer one"
            )
        };
        self.region.account.emit(Event::Overlapped { outer, inner });
        let is_fatal = self.policy.as_ref().is_some_and(|policy| policy.0.panics_on_overlap);
        assert!(!is_fatal, "remat: {}", message());
        self.region.warn(outer.location, |_| message());
    }
}

//! A budget's copies to the host and back, timed so that computation need not wait for them.
//!
//! The clock is the sum of the costs that have been planned, so it is the same in every run.

use std::collections::VecDeque;

use cranelift_entity::{EntityRef, SecondaryMap};

use crate::forecast::Forecast;
use crate::graph::{Graph, Link, ValueId};
use crate::schedule::{Action, Place};

/// A part of backward is taken to last this many times as long as its part of forward. Too low a
/// guess brings values back early, and too high a one stalls.
const BACKWARD_PACE: f64 = 1.5;

#[derive(Clone, Copy, Default)]
struct Times {
    /// On forward's clock: when it was made, and when the program let go of it.
    made: u64,
    let_go: u64,
    /// When its latest copy is over, if it has ever been sent.
    copied: Option<u64>,
    is_leaving: bool,
}

#[derive(Default)]
pub(crate) struct Transfers {
    pub link: Link,
    /// The smallest value that may leave. `None` with no group, or one that has failed.
    pub least_bytes: Option<u64>,
    /// Once the group has been full: the bytes that have come back since, and that it can take again.
    room: Option<u64>,
    now: u64,
    /// When the link will have done all that it has been given.
    free_at: u64,
    times: SecondaryMap<ValueId, Times>,
    leaving: VecDeque<ValueId>,
    returning: Vec<ValueId>,
    /// Values that could leave, oldest first.
    pub candidates: VecDeque<ValueId>,
    /// The values to bring back, the next one last, each with the moment of forward that backward
    /// must not pass before its copy starts.
    returns: Vec<(u64, ValueId)>,
    /// The moment of forward that backward has come back to.
    reached: Option<u64>,
}

impl Transfers {
    pub fn pass_time(&mut self, time: u64) {
        self.now = self.now.saturating_add(time);
    }

    pub fn arrive(&mut self, value: ValueId) {
        if self.least_bytes.is_some() {
            self.times[value].made = self.now;
        }
    }

    pub fn let_go(&mut self, value: ValueId) {
        if self.least_bytes.is_some() && self.is_forward() {
            self.times[value].let_go = self.now;
        }
    }

    pub fn is_forward(&self) -> bool {
        self.reached.is_none()
    }

    pub fn is_link_idle(&self) -> bool {
        self.free_at <= self.now
    }

    pub fn takes(&self, bytes: u64) -> bool {
        self.least_bytes.is_some_and(|least| bytes >= least)
            && self.room.is_none_or(|room| bytes <= room)
    }

    /// The group has refused a value. It is taken to be full, and the second time to have failed.
    pub fn refuse(&mut self) {
        if self.room.replace(0).is_some_and(|_| !self.is_forward()) {
            self.least_bytes = None;
        }
    }

    pub fn has_sent(&self, value: ValueId) -> bool {
        self.times[value].copied.is_some()
    }

    fn wait_for(&self, value: ValueId) -> u64 {
        self.times[value].copied.unwrap_or(0).saturating_sub(self.now)
    }

    fn start(&mut self, value: ValueId, bytes: u64, is_leaving: bool) {
        self.free_at = self.free_at.max(self.now).saturating_add(self.link.time(bytes));
        self.times[value] = Times { copied: Some(self.free_at), is_leaving, ..self.times[value] };
    }

    /// Puts an action on the clock. Returns the time that it adds to the step.
    pub fn time(&mut self, graph: &Graph, action: Action) -> u64 {
        if let (Action::Fetch(value), Some(room)) = (action, &mut self.room) {
            *room = room.saturating_add(graph[value].bytes);
        }
        match action {
            Action::Offload(value) => {
                self.start(value, graph[value].bytes, true);
                self.leaving.push_back(value);
                self.room = self.room.map(|room| room.saturating_sub(graph[value].bytes));
                return self.link.overhead(graph[value].bytes);
            }
            Action::Prefetch(value) => {
                self.start(value, graph[value].bytes, false);
                self.returning.push(value);
            }
            // One that has not left yet just stays.
            Action::Fetch(value) if self.times[value].is_leaving => {
                self.times[value].is_leaving = false
            }
            Action::Await(value) | Action::Fetch(value) => {
                let stall = self.wait_for(value);
                self.pass_time(stall);
                self.times[value].is_leaving = false;
                return stall;
            }
            _ => {}
        }
        0
    }

    /// The value that will have left first, and how long that will take.
    pub fn next_to_leave(&mut self, forecast: &Forecast) -> Option<(ValueId, u64)> {
        while let Some(&value) = self.leaving.front() {
            if self.times[value].is_leaving && forecast.place(value) == Place::Moving {
                return Some((value, self.wait_for(value)));
            }
            self.leaving.pop_front();
        }
        None
    }

    /// The same, of those that are on their way back and that nothing has asked for.
    pub fn next_to_return(&mut self, forecast: &Forecast) -> Option<(ValueId, u64)> {
        let is_returning =
            |it: ValueId| forecast.place(it) == Place::Moving && !self.times[it].is_leaving;
        self.returning.retain(|&value| is_returning(value));
        let value = *self.returning.iter().find(|&&value| forecast.users[value] == 0)?;
        Some((value, self.wait_for(value)))
    }

    /// Works out the latest moment at which each value can start back and still be in time.
    pub fn begin_backward(&mut self, graph: &Graph, forecast: &Forecast) {
        self.reached = Some(self.now);
        // A value is needed as soon as any is that has to be made from it again.
        for value in graph.values().rev().filter(|_| self.free_at > 0) {
            let is_dropped = graph[value].is_needed() && forecast.place(value) == Place::Absent;
            for input in graph[value]
                .producer
                .filter(|_| is_dropped)
                .into_iter()
                .flat_map(|op| graph.inputs(op))
            {
                self.times[input].let_go = self.times[input].let_go.max(self.times[value].let_go);
            }
        }
        let sent = self.times.iter().filter(|(_, times)| times.copied.is_some());
        self.returns = sent.map(|(value, times)| (times.let_go, value)).collect();
        self.returns.sort_unstable();
        let mut previous = 0;
        for (moment, value) in &mut self.returns {
            let copy = self.link.time(graph[*value].bytes) as f64 / BACKWARD_PACE;
            *moment = previous.max(*moment).saturating_add(copy as u64);
            previous = *moment;
        }
    }

    /// Backward has come back to where this many values had been made.
    pub fn reach(&mut self, position: usize) {
        let made = self.times[ValueId::new(position.saturating_sub(1))].made;
        // An input was not made at any moment.
        if let Some(reached) = self.reached.filter(|&reached| (1..reached).contains(&made)) {
            self.pass_time(((reached - made) as f64 * BACKWARD_PACE) as u64);
            self.reached = Some(made);
        }
    }

    /// The next value that should be on its way back by now.
    pub fn due(&mut self, forecast: &Forecast) -> Option<ValueId> {
        while let Some(&(_, value)) =
            self.returns.last().filter(|(at, _)| Some(*at) >= self.reached)
        {
            if forecast.place(value) == Place::Offloaded {
                return Some(value);
            }
            // It has not had to leave so far, and is about to be needed.
            if forecast.place(value) == Place::Moving {
                self.times[value].is_leaving = false;
                self.returning.push(value);
            }
            self.returns.pop();
        }
        None
    }
}

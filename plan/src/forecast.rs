//! Where the planner expects each value to be once its schedule has run.

use cranelift_entity::SecondaryMap;

use crate::graph::{Graph, ValueId};
use crate::schedule::{Action, Place, Schedule};
use crate::victims::Neighbourhoods;

#[derive(Default)]
pub(crate) struct Forecast {
    places: SecondaryMap<ValueId, Place>,
    /// A value may not be dropped while the program, a replay or a backward node uses it.
    pub users: SecondaryMap<ValueId, u32>,
    /// The bytes of the values that take room.
    used: u128,
    /// Only a budget asks for these.
    pub evicted: Option<Neighbourhoods>,
    /// The actions that lead to this forecast, and that nobody has taken over yet.
    pub schedule: Schedule,
}

impl Forecast {
    pub fn place(&self, value: ValueId) -> Place {
        self.places[value]
    }

    pub fn used(&self) -> u64 {
        self.used.try_into().unwrap_or(u64::MAX)
    }

    /// Whether it is resident, and only the tape has it.
    pub fn is_idle(&self, value: ValueId) -> bool {
        self.places[value] == Place::Resident && self.users[value] == 0
    }

    /// Takes note of where a value has been seen. Returns whether that is news.
    pub fn correct(&mut self, graph: &Graph, value: ValueId, seen: Place) -> bool {
        let expected = self.places[value];
        let is_news = seen != expected && (expected, seen) != (Place::Moving, Place::Offloaded);
        if is_news {
            self.expect(graph, value, seen);
        }
        is_news
    }

    pub fn expect(&mut self, graph: &Graph, value: ValueId, place: Place) {
        let before = std::mem::replace(&mut self.places[value], place);
        let bytes = |place| {
            if matches!(place, Place::Resident | Place::Moving) { graph[value].bytes } else { 0 }
        };
        self.used = self.used + u128::from(bytes(place)) - u128::from(bytes(before));
        if let Some(evicted) = &mut self.evicted {
            evicted.remove(graph, value);
            if place == Place::Absent && graph[value].is_needed() {
                evicted.insert(graph, value);
            }
        }
    }

    /// Schedules an action that moves one value.
    pub fn take(&mut self, graph: &Graph, action: Action) {
        self.schedule.push(action);
        match action {
            Action::Free(value) => self.expect(graph, value, Place::Absent),
            Action::Offload(value) | Action::Prefetch(value) => {
                self.expect(graph, value, Place::Moving)
            }
            Action::Await(value) => self.expect(graph, value, Place::Offloaded),
            Action::Fetch(value) => self.expect(graph, value, Place::Resident),
            // The planner says itself what these leave.
            Action::Hold(_)
            | Action::Keep(..)
            | Action::Copy(_)
            | Action::Stash(_)
            | Action::Run { .. } => {}
        }
    }
}

//! The end of a region's call: lets go of what only forward needed, and hands the rest to its group.

use std::ops::RangeInclusive;

use super::decide::Verdict;
use super::store::Held;
use super::{State, Tape, tags};
use crate::graph::ValueId;
use crate::selector::ValueInfo;
use crate::swap::{Stash, Ticket};
use crate::sys::Failure;

impl Tape {
    /// Fails only if a `decide` callback panics. The values that are left then stay.
    pub(super) fn close(&self) -> Result<(), Failure> {
        let (route, candidates) = {
            let mut state = self.lock();
            state.end_forward();
            let Some(route) = state.store.route.clone() else { return Ok(()) };
            (route, state.candidates())
        };
        for (value, verdict, info) in candidates {
            if route.takes(verdict, info.as_ref())? {
                let mut state = self.lock();
                let sequences = state.sequences(value);
                state.store.stash(value, sequences);
            }
        }
        Ok(())
    }
}

impl State {
    fn end_forward(&mut self) {
        super::ROOM.set(self.graph.room());
        self.poll_budget(true);
        let live = std::mem::take(&mut self.live);
        live.iter().for_each(|&slot| self.unpin(slot));
        self.is_open = false;
        for slot in live {
            let is_dead =
                self.slots[slot].storage.as_ref().is_none_or(|storage| storage.owners() == 0);
            if is_dead || self.graph.values[self.slots[slot].current].needs == 0 {
                self.forget_unless_in_budget(slot);
            }
        }
        self.close_budget();
        if self.store.root().account.is_some() {
            for value in 0..self.graph.values.len() {
                let content = &self.store.contents[value];
                content.charge.iter().for_each(|charge| charge.confirm());
                if content.held.is_none() && content.cached.is_none() {
                    self.store.count_dropped(&self.graph, value);
                }
            }
        }
    }

    /// The held values that could go to a group.
    fn candidates(&self) -> Vec<(ValueId, Option<Verdict>, Option<ValueInfo>)> {
        let asks = self.store.route.as_ref().is_some_and(|route| route.asks());
        let candidates = self.store.contents.iter().enumerate().filter_map(|(value, content)| {
            let slot = &self.slots[content.slot];
            let Some(Held::Here(storage)) = &content.held else { return None };
            let tags =
                || tags::of(slot.storage.as_ref().map_or(storage.id(), |original| original.id()));
            let info = content
                .info
                .as_deref()
                .filter(|_| asks)
                .map(|info| ValueInfo { tags: tags(), ..info.clone() });
            (!slot.is_parameter && !slot.is_stray).then_some((value, content.verdict, info))
        });
        candidates.collect()
    }

    /// The nodes that may need a value. Any of them may start a replay that reads it.
    fn sequences(&self, value: ValueId) -> RangeInclusive<u64> {
        let facts = &self.graph.values[value];
        match facts.saved_in.is_some() && facts.needs == 1 {
            true => self.slots[self.store.contents[value].slot].savers.clone(),
            false => self.first_sequence..=self.last_saver,
        }
    }
}

impl super::store::Store {
    /// Hands a held value to the tape's group, unless it is too small.
    pub fn stash(&mut self, value: ValueId, sequences: RangeInclusive<u64>) {
        let (account, content) = (self.account(value).cloned(), &mut self.contents[value]);
        if let (Some(route), Some(Held::Here(storage))) = (&self.route, &content.held)
            && storage.bytes() >= route.group.min_size()
            && let Ok(stream) = self.homes.or_current(storage.device())
        {
            let ticket = Ticket { stream, sequences, account, charge: content.charge.clone() };
            content.held = Some(Held::Stashed(Stash::new(&route.group, storage.clone(), ticket)));
        }
    }
}

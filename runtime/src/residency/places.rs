//! The table of where each value is.

use std::sync::Arc;

use super::source::{Location, Source};
use crate::graph::{Footprint, Table, ValueId};
use crate::plan::Place;
use crate::report::Charge;
use crate::swap::{GroupHandle, Stash, Ticket};
use crate::sys::{Excerpt, Failure, Storage};

#[derive(Clone)]
struct Holding {
    location: Location,
    excerpt: Option<Arc<Excerpt>>,
    /// Has it on the report for as long as it is held.
    charge: Option<Arc<Charge>>,
}

pub(crate) struct Residency {
    holdings: Table<ValueId, Option<Holding>>,
}

impl Residency {
    pub fn with_capacity(values: usize) -> Self {
        Self { holdings: Table::with_capacity(values) }
    }

    fn get(&self, value: ValueId) -> Option<&Holding> {
        self.holdings.get(value)?.as_ref()
    }

    pub fn place(&self, value: ValueId) -> Place {
        match self.get(value).map(|holding| &holding.location) {
            None => Place::Absent,
            Some(Location::Stashed(_)) => Place::Offloaded,
            Some(Location::Here(_) | Location::Lost(_)) => Place::Resident,
        }
    }

    /// The storage that is held on the device for a value.
    pub fn resident(&self, value: ValueId) -> Option<&Storage> {
        match &self.get(value)?.location {
            Location::Here(storage) => Some(storage),
            _ => None,
        }
    }

    pub fn is_in(&self, value: ValueId, storage: &Storage) -> bool {
        self.resident(value).is_some_and(|held| held.id() == storage.id())
    }

    pub fn charge(&self, value: ValueId) -> Option<&Arc<Charge>> {
        self.get(value)?.charge.as_ref()
    }

    pub fn source(&self, value: ValueId) -> Option<Source> {
        let is_private = self
            .resident(value)
            .is_some_and(|storage| storage.is_unshared() && !storage.is_watched());
        let Holding { location, excerpt, .. } = self.get(value)?;
        Some(Source { location: location.clone(), excerpt: excerpt.clone(), is_private })
    }

    pub fn put(&mut self, value: ValueId, storage: Storage, charge: Option<Arc<Charge>>) {
        *self.holdings.entry(value) =
            Some(Holding { location: Location::Here(storage), excerpt: None, charge });
    }

    pub fn release(&mut self, value: ValueId) {
        if self.get(value).is_some() {
            self.holdings[value] = None;
        }
    }

    /// Has `new` where `old` is: in a storage that will have the new contents.
    pub fn share(&mut self, old: ValueId, new: ValueId) {
        *self.holdings.entry(new) = self.get(old).cloned();
    }

    /// Holds a copy in place of a value's storage. A value that was in a swap group stays in it.
    pub fn replace(
        &mut self,
        value: ValueId,
        copy: Result<(Storage, Option<Excerpt>), Failure>,
        charge: Option<Arc<Charge>>,
    ) {
        let (location, excerpt) = match (copy, self.get(value).map(|holding| &holding.location)) {
            (Err(cause), _) => (Location::Lost(cause.into()), None),
            (Ok((copy, excerpt)), Some(Location::Stashed(stash))) => {
                (Location::Stashed(stash.sibling(copy, charge.clone())), excerpt)
            }
            (Ok((copy, excerpt)), _) => (Location::Here(copy), excerpt),
        };
        *self.holdings.entry(value) =
            Some(Holding { location, excerpt: excerpt.map(Arc::new), charge });
    }

    /// Hands a resident value to a group.
    pub fn stash(&mut self, value: ValueId, group: &GroupHandle, mut ticket: Ticket) {
        if let Some(Holding { location, excerpt, charge }) = self.holdings.entry(value)
            && let Location::Here(storage) = location
        {
            ticket.charge.clone_from(charge);
            if excerpt.is_some() {
                ticket.footprint = Footprint::Whole;
            }
            *location = Location::Stashed(Stash::new(group, storage.clone(), ticket));
        }
    }

    pub fn stash_of(&self, value: ValueId) -> Option<Arc<Stash>> {
        match &self.get(value)?.location {
            Location::Stashed(stash) => Some(stash.clone()),
            _ => None,
        }
    }

    /// Makes a value resident again if its move has been refused or has failed. Returns whether it has.
    pub fn take_back_if_refused(&mut self, value: ValueId) -> bool {
        let stayed = self.stash_of(value).and_then(|stash| stash.if_stayed());
        let (Some(storage), Some(holding)) = (stayed, self.holdings.entry(value)) else {
            return false;
        };
        holding.location = Location::Here(storage);
        true
    }
}

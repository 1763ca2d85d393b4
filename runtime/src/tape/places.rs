//! The table of where each value is. Only `moves.rs` writes to it.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use remat_plan::Place;
use remat_plan::graph::ValueId;

use super::source::{Location, Source};
use crate::profile::Charge;
use crate::swap::Stash;
use crate::sys::{Excerpt, Storage};

#[derive(Clone)]
pub(super) struct Holding {
    pub location: Location,
    /// There if only a part of the value's storage is held.
    pub excerpt: Option<Arc<Excerpt>>,
    /// Has it on the report for as long as it is held.
    pub charge: Option<Arc<Charge>>,
}

pub(crate) struct Places(pub(super) SecondaryMap<ValueId, Option<Holding>>);

impl Places {
    fn location(&self, value: ValueId) -> Option<&Location> {
        self.0[value].as_ref().map(|holding| &holding.location)
    }

    pub fn of(&self, value: ValueId) -> Place {
        match self.location(value) {
            None => Place::Absent,
            Some(Location::Stashed(_)) => Place::Offloaded,
            Some(Location::Here(_) | Location::Lost(_)) => Place::Resident,
        }
    }

    /// The storage that is held on the device for a value.
    pub fn resident(&self, value: ValueId) -> Option<&Storage> {
        let Location::Here(storage) = self.location(value)? else { return None };
        Some(storage)
    }

    pub fn stash(&self, value: ValueId) -> Option<Arc<Stash>> {
        let Location::Stashed(stash) = self.location(value)? else { return None };
        Some(stash.clone())
    }

    pub fn charge(&self, value: ValueId) -> Option<Arc<Charge>> {
        self.0[value].as_ref()?.charge.clone()
    }

    pub fn source(&self, value: ValueId) -> Option<Source> {
        let is_private =
            self.resident(value).is_some_and(|it| it.is_unshared() && !it.is_watched());
        let Holding { location, excerpt, .. } = self.0[value].as_ref()?;
        Some(Source { location: location.clone(), excerpt: excerpt.clone(), is_private })
    }
}

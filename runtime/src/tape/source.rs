//! A claim on a value, with which it can be fetched while no lock is held.

use std::sync::Arc;

use crate::swap::Stash;
use crate::sys::{Excerpt, Failure, Placed, Storage, StorageId};

#[derive(Clone)]
pub(super) enum Location {
    Here(Storage),
    Stashed(Arc<Stash>),
    /// It was about to be overwritten, and could not be copied.
    Lost(Arc<str>),
}

#[derive(Clone)]
pub(crate) struct Source {
    pub(super) location: Location,
    /// There if only a part of the value's storage is held.
    pub(super) excerpt: Option<Arc<Excerpt>>,
    /// Nothing but the tape has the storage.
    pub is_private: bool,
}

impl Source {
    /// The storage that a write would change it through.
    pub fn id(&self) -> Option<StorageId> {
        match &self.location {
            Location::Here(storage) => Some(storage.id()),
            Location::Stashed(stash) => Some(stash.original()),
            Location::Lost(_) => None,
        }
    }

    /// Whether fetching it allocates nothing.
    pub fn is_ready(&self) -> bool {
        matches!(self.location, Location::Here(_)) && self.excerpt.is_none()
    }

    /// The value, ready for use by the node `sequence`. This may wait for a disk.
    pub fn fetch(self, sequence: u64) -> Result<Placed, Failure> {
        self.fetch_with_kind(sequence).map(|(placed, _)| placed)
    }

    /// The same, or `None` if its storage, which had `bytes`, has been shrunk.
    pub fn fetch_whole(self, sequence: u64, bytes: u64) -> Result<Option<Placed>, Failure> {
        let (placed, is_excerpt) = self.fetch_with_kind(sequence)?;
        Ok((is_excerpt || placed.storage.bytes() >= bytes).then_some(placed))
    }

    fn fetch_with_kind(self, sequence: u64) -> Result<(Placed, bool), Failure> {
        let (storage, excerpt) = match self.location {
            Location::Here(storage) => (storage, None),
            Location::Stashed(stash) => stash.fetch(sequence)?,
            Location::Lost(cause) => {
                return Err(format!(
                    "a value could not be copied before it was overwritten: {cause}"
                )
                .into());
            }
        };
        match excerpt.or(self.excerpt) {
            Some(excerpt) => Ok((excerpt.spread(storage)?, true)),
            None => Ok((storage.into(), false)),
        }
    }
}

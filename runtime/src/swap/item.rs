//! One value in a lane.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::profile::{Account, Change, Charge};
use crate::sys::{Excerpt, Storage, Stream};
use remat_plan::graph::Footprint;

pub(super) type ItemId = u64;
/// The item that it was made for first.
pub(super) type BucketId = ItemId;

/// What a lane knows about a value, besides where it is.
#[derive(Clone)]
pub(crate) struct Ticket {
    /// The stream that computes with it.
    pub stream: Stream,
    /// The sequence numbers of the nodes that may need it.
    pub sequences: RangeInclusive<u64>,
    pub footprint: Footprint,
    /// A budget moves it, so the lane's own windows leave it alone.
    pub is_scheduled: bool,
    pub account: Account,
    pub charge: Option<Arc<Charge>>,
}

pub(super) struct Item {
    pub bytes: u64,
    /// The size of all that was sent with it, even if it then had to stay.
    pub call_bytes: Option<u64>,
    pub ticket: Ticket,
    /// False once two streams use it: the copy would have to wait for both.
    pub may_leave: bool,
    pub seat: Seat,
    /// There once the rest of its storage has been dropped.
    pub excerpt: Option<Arc<Excerpt>>,
}

pub(super) enum Seat {
    Home(Storage),
    Bucket { id: BucketId, offset: u64 },
}

impl Item {
    pub fn new(storage: Storage, ticket: Ticket) -> Self {
        // An accelerator may still be filling pinned memory.
        let may_leave = storage.owns_memory() && !storage.is_pinned();
        Self {
            bytes: storage.bytes(),
            call_bytes: None,
            ticket,
            may_leave,
            seat: Seat::Home(storage),
            excerpt: None,
        }
    }

    /// Another region has saved the same storage.
    pub fn share(&mut self, other: &Ticket) {
        let (own, others) = (&self.ticket.sequences, &other.sequences);
        self.ticket.sequences = *own.start().min(others.start())..=*own.end().max(others.end());
        self.ticket.footprint.merge(&other.footprint);
        self.may_leave &= self.ticket.stream == other.stream;
    }

    /// Copying a storage that something else keeps alive would free nothing. And nothing can write
    /// to one that only the lane has, so the copy cannot go stale.
    pub fn if_free_to_leave(&self) -> Option<&Storage> {
        match &self.seat {
            Seat::Home(storage) if self.may_leave && storage.is_unshared() => Some(storage),
            _ => None,
        }
    }

    /// What to send, if it is free to leave: its storage, or only the part of that which will be read.
    pub fn get_ready(&mut self) -> Option<Storage> {
        let (mut storage, Ticket { stream, footprint, charge, .. }) =
            (self.if_free_to_leave()?.clone(), &self.ticket);
        if let Some(views) = footprint.if_small(storage.bytes()).filter(|_| self.excerpt.is_none())
            && let Ok((part, excerpt)) = stream.run(|| Excerpt::take(&storage, views))
            && storage.note_use_on(*stream).is_ok()
        {
            if let Some(charge) = charge {
                charge.emit(Change::Shrunk(part.bytes()));
                charge.emit(Change::Rehoused { buffer: &part, is_alone: true });
            }
            (self.seat, self.excerpt, storage) =
                (Seat::Home(part.clone()), Some(Arc::new(excerpt)), part);
        }
        // It may also have grown while the program still had it.
        self.bytes = storage.bytes();
        Some(storage)
    }
}

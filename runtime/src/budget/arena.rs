//! What CUDA's allocator reserves for a budget.
//!
//! One that is far below its device's room gets one segment of about its size. Otherwise each size of
//! tensor gets segments of its own, which no other size can fill. Expandable segments would do too, but
//! they change how the process shares tensors, so they wait until a device is full.

use std::sync::Mutex;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::lock::lock;
use crate::spec::Location;
use crate::sys::{self, Device, Stream};

/// Holes may take this share of a budget, up to a limit. That is less than `"auto"` leaves free.
const HOLES_SHARE: u64 = 22;
const MOST_HOLES: u64 = 1 << 30;

/// A block of this size is hard to find a range for, under any budget.
pub(crate) const ALWAYS_HUGE_BYTES: u64 = 2 << 30;

/// For each region of which a call has filled its budget: the size of the segment that it has had, if any.
static FILLED: Mutex<FxHashMap<Location, u64>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// The most that the allocator should reserve for a budget.
pub(super) fn with_holes(budget: u64) -> u64 {
    budget.saturating_add((budget / HOLES_SHARE).min(MOST_HOLES))
}

pub(super) fn note_end(region: Location, is_tight: bool) {
    if is_tight {
        lock(&FILLED).entry(region).or_default();
    }
}

pub(super) fn has_filled(region: Location) -> bool {
    lock(&FILLED).contains_key(&region)
}

pub(crate) struct Reservation {
    /// What the allocator should reserve for a call at most, and what it does.
    pub most: u64,
    pub reserved: u64,
    /// The call is likely to fill its budget.
    pub will_fill: bool,
    /// The most that one of its operators has returned.
    pub largest: u64,
}

impl Reservation {
    pub fn allowance(&self) -> u64 {
        self.most.saturating_sub(self.reserved)
    }
}

/// A segment that is yet to be made.
pub(crate) struct Arena {
    device: Device,
    bytes: u64,
    /// The cache has the segments of earlier calls, which this one is to replace.
    replaces: bool,
}

impl Arena {
    /// If the region has had none of this size, or the cache has been emptied since.
    pub(super) fn wanted(region: Location, device: Device, budget: u64) -> Option<Self> {
        let (bytes, cached) = (with_holes(budget), device.cached_bytes());
        let mut filled = lock(&FILLED);
        let had = filled.get_mut(&region).filter(|_| device.has_cached_blocks())?;
        let replaces = *had < budget;
        *had = if replaces { bytes } else { *had };
        (replaces || cached < budget / 4).then_some(Self { device, bytes, replaces })
    }

    pub fn make(self) {
        let Some(stream) = Stream::current(self.device).ok().filter(|_| !sys::is_capturing())
        else {
            return;
        };
        if self.replaces {
            self.device.empty_cache();
        }
        stream.cache_block(self.bytes);
        // That was none of the call's.
        self.device.read_gauge();
    }
}

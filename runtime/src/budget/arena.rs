//! Gives a budget that is far below its device's room one segment of CUDA's allocator, of about its size.
//!
//! Otherwise each size of tensor gets segments of its own, which no other size can fill. Expandable
//! segments would do too, but they change how the process shares tensors, so they wait until a device is full.

use std::sync::Mutex;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::lock::lock;
use crate::spec::Location;
use crate::sys::{self, Device, Stream};

/// Holes may take this share of a budget, up to a limit. That is half of what `"auto"` leaves free.
const HOLES_SHARE: u64 = 16;
const MOST_HOLES: u64 = 1 << 30;

/// For each region whose last call has filled such a budget: the size of the segment that it has had, if any.
static FILLED: Mutex<FxHashMap<Location, u64>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// The most that the allocator should reserve for a budget.
pub(super) fn with_holes(budget: u64) -> u64 {
    budget.saturating_add((budget / HOLES_SHARE).min(MOST_HOLES))
}

pub(super) fn note_end(region: Location, wants_one: bool) {
    if wants_one {
        lock(&FILLED).entry(region).or_default();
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

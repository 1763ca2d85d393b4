//! From an accelerator to pinned host memory, on a side stream. The host never waits.
//!
//! Two waits order each copy. The side stream waits for the compute stream before it starts: the
//! value must be written, or the target's memory no longer in use. The compute stream waits for
//! the side stream before the buffer is freed or read.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::extents::{Allocation, Extent, Extents, aligned, parts};
use super::group::Group;
use super::transport::{Direction, Transfer, Transport};
use crate::profile::Timer;
use crate::sys::host_room;
use crate::sys::{self, Event, Failure, Storage, Stream};
use remat_syntax::size::show;

/// libtorch rounds pinned memory up to a power of two, so slabs have such sizes.
const SMALLEST_SLAB: u64 = 64 << 10;
const LARGEST_SLAB: u64 = 32 << 20;

/// The slabs of all groups and threads.
static PINNED_BYTES: AtomicU64 = AtomicU64::new(0);

/// For each byte that stays free, so many may be pinned.
fn ratio(group: &Group) -> u64 {
    if group.settings.host_limit.is_some() { 7 } else { 1 }
}

/// About the most that a group can pin.
pub(super) fn capacity(group: &Group) -> u64 {
    let all = host_room().saturating_add(PINNED_BYTES.load(Ordering::Relaxed));
    (all - all / (ratio(group) + 1)).min(group.settings.host_limit.unwrap_or(u64::MAX))
}

/// Counts a new slab, if the host has room for `needed` more bytes. Pinned memory cannot be paged out, so
/// as much again has to stay free, or a seventh as much where the user has chosen a `host_limit`.
///
/// Each slab shows in the host's room at once, so ranks that grow together stop at equal parts.
fn claim_of_host(group: &Group, slab: u64, needed: u64) -> Result<(), Failure> {
    let ratio = ratio(group);
    let left = host_room().saturating_sub(needed);
    let claim = |pinned: u64| ((pinned + needed).div_ceil(ratio) <= left).then_some(pinned + slab);
    match PINNED_BYTES.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim) {
        Ok(_) => Ok(()),
        Err(pinned) => Err(format!(
            "the host has too little memory free: this process has pinned {}, and ranks take half of \
             the room, or seven eighths with a `host_limit`",
            show(pinned)).into()),
    }
}

pub(super) struct Pinned {
    group: Arc<Group>,
    side: Option<Stream>,
    slabs: Vec<Storage>,
    extents: Extents,
}

impl Pinned {
    pub fn new(group: Arc<Group>) -> Self {
        Self { group, side: None, slabs: Vec::new(), extents: Extents::default() }
    }

    /// Adds a slab towards `missing` bytes, unless the host or the group's limit has no room for them all.
    fn grow(&mut self, missing: u64) -> Result<(), Failure> {
        let wanted = missing.next_power_of_two().clamp(SMALLEST_SLAB, LARGEST_SLAB);
        let claimed = self.group.claim(missing, wanted.max(missing))?;
        let bytes = 1 << claimed.min(wanted).ilog2();
        let slab = claim_of_host(&self.group, bytes, claimed).and_then(|()| {
            Storage::allocate_pinned(bytes).map_err(|cause| {
                PINNED_BYTES.fetch_sub(bytes, Ordering::Relaxed);
                format!("it cannot allocate pinned memory: {cause}").into()
            })
        });
        self.group.give_back(claimed - if slab.is_ok() { bytes } else { 0 });
        self.slabs.push(slab?);
        self.extents.add(Extent { slab: self.slabs.len() - 1, start: 0, bytes });
        Ok(())
    }
}

impl Transport for Pinned {
    fn fuse_below(&self) -> u64 {
        4 << 20
    }

    fn allocations(&self) -> u64 {
        self.slabs.len() as u64
    }

    fn reserve(&mut self, bytes: u64) -> Result<Allocation, Failure> {
        let bytes = aligned(bytes);
        while self.extents.free_bytes() < bytes {
            self.grow(bytes - self.extents.free_bytes())?;
        }
        Ok(self.extents.take(bytes))
    }

    fn free(&mut self, allocation: Allocation) {
        allocation.into_iter().for_each(|extent| self.extents.add(extent));
    }

    fn start(
        &mut self,
        direction: Direction,
        buffer: Storage,
        allocation: &Allocation,
        compute: Stream,
        timer: Option<Timer>,
    ) -> Result<Box<dyn Transfer>, Failure> {
        let side = match self.side {
            Some(side) => side,
            None => *self.side.insert(Stream::create(compute.device)?),
        };
        let mut copy = QueuedCopy { buffer: buffer.clone(), compute, side, done: None };
        side.follow(compute)?;
        let queue = || {
            parts(allocation, buffer.bytes()).try_for_each(|(Extent { slab, start, .. }, part)| {
                let (slab, on_host) = (&self.slabs[slab], start..start + part.end - part.start);
                match direction {
                    Direction::Out => slab.copy_from(start, &buffer, part),
                    Direction::Back => buffer.copy_from(part.start, slab, on_host),
                }
            })
        };
        Timer::on_stream(timer.as_ref(), side, || side.run(queue))?;
        copy.done = Some(side.mark()?);
        sys::thread_is_ending();
        Ok(Box::new(copy))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let (side, slabs) = (self.side, std::mem::take(&mut self.slabs));
        let bytes = slabs.iter().map(Storage::bytes).sum();
        self.group.give_back(bytes);
        PINNED_BYTES.fetch_sub(bytes, Ordering::Relaxed);
        // A lane goes when its thread ends.
        sys::on_new_thread(move || {
            // The slabs must outlive the copies that use them, unless the device has failed.
            let _ = side.map(Stream::synchronize);
            drop(slabs);
        });
    }
}

struct QueuedCopy {
    buffer: Storage,
    compute: Stream,
    /// The last stream to use the buffer.
    side: Stream,
    done: Option<Event>,
}

impl Transfer for QueuedCopy {
    fn is_done(&self) -> bool {
        self.done.as_ref().is_none_or(Event::is_done)
    }

    fn finish(&mut self) -> Result<Option<Storage>, Failure> {
        if let Some(done) = &self.done {
            self.compute.wait_for(done)?;
            self.side = self.compute;
        }
        Ok(Some(self.buffer.clone()))
    }
}

impl Drop for QueuedCopy {
    fn drop(&mut self) {
        // This fails only on a device that has failed already, which the next operator reports.
        let (buffer, side) = (&self.buffer, self.side);
        let note_use = || drop(buffer.note_use_on(side));
        if sys::thread_is_ending() { _ = sys::on_new_thread(note_use) } else { note_use() }
    }
}

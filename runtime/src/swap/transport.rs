//! What a lane needs from the way to the host and back.

use super::extents::Allocation;
use crate::profile::Timer;
use crate::sys::{Failure, Storage, Stream};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Out,
    Back,
}

/// Transfers happen in the order that they start, so an allocation may be reused as soon as it is freed.
pub(super) trait Transport: Send {
    /// Values under this size are worth copying into a bucket, to save a transfer each.
    fn fuse_below(&self) -> u64;
    /// How many pinned buffers or files it has made so far.
    fn allocations(&self) -> u64;
    fn reserve(&mut self, bytes: u64) -> Result<Allocation, Failure>;
    fn free(&mut self, allocation: Allocation);
    /// Starts a copy out of a buffer, or into a new one, after the work queued so far on `compute`.
    fn start(
        &mut self,
        direction: Direction,
        buffer: Storage,
        allocation: &Allocation,
        compute: Stream,
        timer: Option<Timer>,
    ) -> Result<Box<dyn Transfer>, Failure>;
}

/// A copy under way, which keeps its buffer alive while it must. Dropping it never waits.
pub(super) trait Transfer: Send {
    fn is_done(&self) -> bool;
    /// What [`Self::finish`] would make the host wait for.
    fn wait(&self) -> Option<Wait> {
        None
    }
    /// Makes later computation wait for the copy, and returns a buffer that it has filled. If a copy
    /// out has failed, its buffer is still alive.
    fn finish(&mut self) -> Result<Option<Storage>, Failure>;
}

/// Blocks until a copy is over. It is called with no lock held.
pub(super) type Wait = Box<dyn FnOnce()>;

//! What a lane needs from the way to the host and back.

use super::extents::Room;
use crate::sys::{Failure, Storage, Stream};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Out,
    Back,
}

/// Transfers happen in the order that they start, so a room may be reused as soon as it is freed.
pub(super) trait Transport: Send {
    /// Values under this size are worth copying into a bucket, to save a transfer each.
    fn fuse_below(&self) -> u64;
    /// How many pinned buffers or files it has made so far.
    fn allocations(&self) -> u64;
    fn reserve(&mut self, bytes: u64) -> Result<Room, Failure>;
    fn free(&mut self, room: Room);
    /// Starts a copy between a buffer and a room, after the work queued so far on `compute`.
    fn start(
        &mut self,
        direction: Direction,
        buffer: &Storage,
        room: &Room,
        compute: Stream,
    ) -> Result<Box<dyn Transfer>, Failure>;
    /// Something that the user should know about where the values go.
    fn take_warning(&mut self) -> Option<String> {
        None
    }
}

/// A copy under way, which keeps its buffer alive while it must. Dropping it never waits.
pub(super) trait Transfer: Send {
    fn is_done(&self) -> bool;
    /// Makes later computation wait for the copy. If the copy failed, the buffer is still alive.
    fn finish(&mut self) -> Result<(), Failure>;
}

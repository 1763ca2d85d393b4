//! The blocks of CUDA's caching allocator, and moves of storages between them.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::{Device, Storage, Stream, ffi};

pub(crate) use ffi::Block;

/// A request for a large block, which the allocator has yet to serve.
pub(crate) struct Request {
    /// The current one, for as long as this lives.
    pub(super) stream: Stream,
    pub bytes: u64,
}

/// A block that has been taken from the allocator, and that no tensor has.
pub(crate) struct Spare(pub(super) Storage);

impl Spare {
    pub fn address(&self) -> u64 {
        self.0.address().addr() as u64
    }
}

impl Request {
    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// The blocks that could serve it if they were free and large enough, by rising address.
    pub fn blocks(&self) -> Vec<Block> {
        unsafe extern "C" fn push(list: *mut c_void, block: Block) {
            // SAFETY: `list` is the vector below.
            unsafe { (*list.cast::<Vec<Block>>()).push(block) }
        }
        let mut list = Vec::<Block>::new();
        // SAFETY: the shim passes the list only to `push`.
        unsafe { ffi::remat_blocks_list(self.stream, (&raw mut list).cast(), push) };
        list
    }

    /// The allocator chooses: the smallest free block that fits, and the end of a segment last.
    pub fn take(&self, bytes: u64, may_grow: bool) -> Option<Spare> {
        // SAFETY: a `Request` exists only inside an allocation that remat follows.
        NonNull::new(unsafe { ffi::remat_blocks_take(bytes, may_grow) }).map(Storage).map(Spare)
    }

    /// Moves a storage into `spare`, which gets its old block. All that was queued for it must be on
    /// this stream. Returns whether it has moved.
    pub fn relocate(&self, storage: &mut Storage, spare: &mut Spare) -> bool {
        storage.movable_block().is_some()
            && storage.bytes() == spare.0.bytes()
            // SAFETY: nothing else has either storage, and they have one size.
            && unsafe { ffi::remat_storage_move(storage.0.as_ptr(), spare.0.0.as_ptr(), self.stream) }
    }
}

impl Storage {
    /// The address of its block, if nothing else has that or the storage.
    pub fn movable_block(&self) -> Option<u64> {
        // SAFETY: `self` keeps the storage alive.
        let is_movable =
            self.is_unshared() && unsafe { ffi::remat_storage_is_one_block(self.0.as_ptr()) };
        is_movable.then(|| self.address().addr() as u64)
    }
}

impl Stream {
    /// Leaves a free block of this size in the cache of CUDA's allocator, if the device has room for one.
    pub fn cache_block(self, bytes: u64) {
        if self.device.has_cached_blocks() {
            drop(self.run(|| Storage::allocate(self.device, bytes)));
        }
    }
}

impl Device {
    /// Whether its allocator is CUDA's caching one.
    pub fn has_cached_blocks(self) -> bool {
        ffi::remat_blocks_are_cached(self)
    }
}

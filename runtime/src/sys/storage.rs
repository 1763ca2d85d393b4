//! References to libtorch's storages.

use std::fs::File;
use std::io;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

use super::status::{array, check, check_pointer};
use super::{Device, Failure, Stream, ffi};

/// No kernel tells addresses apart that differ by a multiple of this.
pub(super) const ALIGNMENT: u64 = 256;

/// A storage's identity. It is not reused while a strong or weak reference lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StorageId(pub(super) usize);

impl StorageId {
    pub fn address(self) -> usize {
        self.0
    }
}

/// A strong reference, which keeps the memory.
pub(crate) struct Storage(pub(super) NonNull<ffi::StorageImpl>);

/// A reference that keeps only the storage's identity.
pub(crate) struct WeakStorage(NonNull<ffi::StorageImpl>);

/// A storage that someone else keeps alive for `'a`.
pub(crate) struct StorageRef<'a>(ManuallyDrop<Storage>, PhantomData<&'a ()>);

// SAFETY: the reference counts are atomic, and libtorch shares storages between threads.
unsafe impl Send for Storage {}
// SAFETY: as for `Send`.
unsafe impl Sync for Storage {}
// SAFETY: as for `Storage`.
unsafe impl Send for WeakStorage {}
// SAFETY: as for `Storage`.
unsafe impl Sync for WeakStorage {}

impl Storage {
    pub fn allocate(device: Device, bytes: u64) -> Result<Self, Failure> {
        check_pointer(ffi::remat_storage_allocate(device, bytes, false)).map(Self)
    }

    /// Host memory that an accelerator can copy to and from by itself.
    pub fn allocate_pinned(bytes: u64) -> Result<Self, Failure> {
        check_pointer(ffi::remat_storage_allocate(Device::CPU, bytes, true)).map(Self)
    }

    pub fn id(&self) -> StorageId {
        StorageId(self.0.as_ptr().addr())
    }

    pub fn bytes(&self) -> u64 {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_storage_bytes(self.0.as_ptr()) }
    }

    pub fn device(&self) -> Device {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_storage_device(self.0.as_ptr()) }
    }

    /// Whether no tensor and no other reference shares it.
    pub fn is_unshared(&self) -> bool {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_storage_owners(self.0.as_ptr()) == 1 }
    }

    /// Whether its memory came from an allocator, so that dropping it frees that memory.
    pub fn owns_memory(&self) -> bool {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_storage_has_allocator(self.0.as_ptr()) }
    }

    /// Whether it is host memory that an accelerator may be reading or writing by itself.
    pub fn is_pinned(&self) -> bool {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_storage_is_pinned(self.0.as_ptr()) }
    }

    pub fn downgrade(&self) -> WeakStorage {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_weak_retain(self.0.as_ptr()) };
        WeakStorage(self.0)
    }

    /// Asks for one call of the write hook, just before the next mutable pointer is taken.
    pub fn watch(&self) {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_watch_arm(self.0.as_ptr()) }
    }

    pub fn is_watched(&self) -> bool {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_storage_is_watched(self.0.as_ptr()) }
    }

    /// Whether it has been given new memory since [`super::resizes`] was `time`. It has been watched throughout.
    pub fn is_resized_since(&self, time: u64) -> bool {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_storage_is_resized_since(self.0.as_ptr(), time) }
    }

    pub fn unwatch(&self) {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_watch_disarm(self.0.as_ptr()) }
    }

    /// The same memory, such that taking a pointer to it does not call the write hook.
    pub fn unwatched(self) -> Result<Self, Failure> {
        // Another thread may arm a shared storage at any moment.
        if self.is_watched() || !self.is_unshared() {
            self.window(0, self.bytes())
        } else {
            Ok(self)
        }
    }

    /// Part of this storage as a storage of its own, which keeps the whole alive.
    pub fn window(&self, offset: u64, bytes: u64) -> Result<Self, Failure> {
        // SAFETY: `self` keeps the storage alive, and the shim checks the range.
        check_pointer(unsafe { ffi::remat_storage_window(self.0.as_ptr(), offset, bytes) })
            .map(Self)
    }

    /// Copies `from` of `source` to `offset`. An accelerator does so later, on the current stream.
    pub fn copy_from(&self, offset: u64, source: &Self, from: Range<u64>) -> Result<(), Failure> {
        self.copy(offset, source, from, false)
    }

    fn copy(&self, at: u64, source: &Self, from: Range<u64>, wait: bool) -> Result<(), Failure> {
        let (target, source, bytes) = (self.0.as_ptr(), source.0.as_ptr(), from.end - from.start);
        // SAFETY: both storages are alive, and the shim checks both ranges.
        check(unsafe { ffi::remat_storage_copy(target, at, source, from.start, bytes, wait) })
    }

    /// How far its address is from an aligned one. Kernels choose their code path by that.
    pub(super) fn padding(&self) -> u64 {
        self.address().addr() as u64 % if self.device().is_cpu() { 64 } else { ALIGNMENT }
    }

    pub(super) fn allocate_padded(
        device: Device,
        padding: u64,
        bytes: u64,
    ) -> Result<Self, Failure> {
        let whole = Self::allocate(device, padding + bytes)?;
        if padding == 0 { Ok(whole) } else { whole.window(padding, bytes) }
    }

    /// A copy of a range that starts at a multiple of [`ALIGNMENT`], at an address aligned alike.
    pub fn duplicate(&self, range: Range<u64>) -> Result<Self, Failure> {
        let copy = Self::allocate_padded(self.device(), self.padding(), range.end - range.start)?;
        copy.copy_from(0, self, range).map(|()| copy)
    }

    /// Tells the allocator not to reuse the memory before `stream` has caught up. This costs
    /// nothing if it was allocated on that stream.
    pub fn note_use_on(&self, stream: Stream) -> Result<(), Failure> {
        // SAFETY: `self` keeps the storage alive.
        check(
            stream.device.is_cpu()
                || unsafe { ffi::remat_storage_used_on(self.0.as_ptr(), stream) },
        )
    }

    /// Fills it with zeros. This is slow on an accelerator.
    pub fn clear(&self) -> Result<(), Failure> {
        let bytes = self.bytes();
        let mut zeros = Self::allocate(Device::CPU, bytes)?;
        zeros.host_bytes_mut(&(0..bytes)).fill(0);
        self.copy(0, &zeros, 0..bytes, true)
    }

    /// Whether it has all the bytes of `other` at `offset`. Both are on the CPU.
    pub fn has_at(&self, offset: u64, other: &Self) -> bool {
        let (all, part) = (0..other.bytes(), offset..offset + other.bytes());
        part.end <= self.bytes() && self.host_bytes(&part) == other.host_bytes(&all)
    }

    pub fn write_to(&self, part: Range<u64>, file: &File, position: u64) -> io::Result<()> {
        file.write_all_at(self.host_bytes(&part), position)
    }

    /// Fills part of a storage that nothing else shares.
    pub fn read_from(&mut self, part: Range<u64>, file: &File, position: u64) -> io::Result<()> {
        file.read_exact_at(self.host_bytes_mut(&part), position)
    }

    /// Panics unless this is the only reference to memory of its own.
    pub(super) fn host_bytes_mut(&mut self, part: &Range<u64>) -> &mut [u8] {
        assert!(self.is_unshared() && self.owns_memory());
        let (start, length) = self.host_span(part);
        // SAFETY: the span lies within the storage, and `self` has that to itself.
        if length == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start, length) } }
    }

    pub(super) fn host_bytes(&self, part: &Range<u64>) -> &[u8] {
        let (start, length) = self.host_span(part);
        // SAFETY: the span lies within the storage, and remat reads only what nothing is writing.
        unsafe { array(start, length) }
    }

    fn host_span(&self, part: &Range<u64>) -> (*mut u8, usize) {
        assert!(self.device().is_cpu() && part.start <= part.end && part.end <= self.bytes());
        (self.address().wrapping_add(part.start as usize), (part.end - part.start) as usize)
    }

    pub fn address(&self) -> *mut u8 {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_storage_address(self.0.as_ptr()) }
    }

    pub(super) fn into_raw(self) -> *mut ffi::StorageImpl {
        ManuallyDrop::new(self).0.as_ptr()
    }
}

impl Clone for Storage {
    fn clone(&self) -> Self {
        // SAFETY: `self` keeps the storage alive.
        unsafe { ffi::remat_storage_retain(self.0.as_ptr()) };
        Self(self.0)
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        // SAFETY: this gives up the reference that `self` owns.
        unsafe { ffi::remat_storage_release(self.0.as_ptr()) }
    }
}

impl WeakStorage {
    pub fn id(&self) -> StorageId {
        StorageId(self.0.as_ptr().addr())
    }

    pub fn upgrade(&self) -> Option<Storage> {
        // SAFETY: `self` keeps the reference counts alive.
        NonNull::new(unsafe { ffi::remat_weak_upgrade(self.0.as_ptr()) }).map(Storage)
    }

    /// Its size, or its last one.
    pub fn bytes(&self) -> u64 {
        // SAFETY: `self` keeps the object, though not its memory.
        unsafe { ffi::remat_storage_bytes(self.0.as_ptr()) }
    }

    /// The number of strong references.
    pub fn owners(&self) -> u32 {
        // SAFETY: `self` keeps the reference counts alive.
        unsafe { ffi::remat_storage_owners(self.0.as_ptr()) }
    }
}

impl Drop for WeakStorage {
    fn drop(&mut self) {
        // SAFETY: this gives up the weak reference that `self` owns.
        unsafe { ffi::remat_weak_release(self.0.as_ptr()) }
    }
}

impl StorageRef<'_> {
    /// # Safety
    ///
    /// `storage` is null, or stays alive as long as the result.
    pub(super) unsafe fn new(storage: *mut ffi::StorageImpl) -> Option<Self> {
        NonNull::new(storage).map(|storage| Self(ManuallyDrop::new(Storage(storage)), PhantomData))
    }
}

impl Deref for StorageRef<'_> {
    type Target = Storage;

    fn deref(&self) -> &Storage {
        &self.0
    }
}

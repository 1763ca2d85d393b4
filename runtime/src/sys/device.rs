//! Devices and their allocators.

use std::fmt;

use super::{Device, Reading, ffi};

pub(crate) fn accelerators() -> Vec<Device> {
    let mut devices = [Device::CPU; 64];
    // SAFETY: the shim writes at most `devices.len()` items.
    let count = unsafe { ffi::remat_accelerators(devices.as_mut_ptr(), devices.len()) };
    devices[..count].to_vec()
}

impl Device {
    pub const CPU: Self = Self { kind: 0, index: -1 };

    pub fn is_cpu(self) -> bool {
        self.kind == Self::CPU.kind
    }

    /// An accelerator's allocated bytes, for the whole process.
    pub fn read_allocator(self, reset_peak: bool) -> Reading {
        ffi::remat_accelerator_read(self, reset_peak)
    }

    /// The most that an accelerator's allocator has taken from it, since its peak was reset.
    pub fn reserved_peak(self) -> i64 {
        ffi::remat_accelerator_reserved(self)
    }

    /// What an accelerator's allocator has taken from it, and is not in use.
    pub fn cached_bytes(self) -> u64 {
        ffi::remat_accelerator_cached(self)
    }

    /// How often an accelerator's allocator has had to empty its cache, which waits for the device.
    pub fn flushes(self) -> u64 {
        ffi::remat_accelerator_flushes(self)
    }

    /// The bytes in use and their peak since the last call: this thread's on the CPU, and the whole
    /// process's on an accelerator that has a [`Self::room`].
    pub fn read_gauge(self) -> Reading {
        ffi::remat_gauge_read(self)
    }

    /// What the process may still take of an accelerator, and its allocator's cache, once it has started.
    pub fn room(self) -> Option<u64> {
        let mut room = 0;
        (!self.is_cpu() && ffi::remat_accelerator_room(self, &mut room)).then_some(room)
    }

    /// Gives an accelerator's driver the memory that its allocator has cached.
    pub fn empty_cache(self) {
        ffi::remat_accelerator_empty_cache(self);
    }

    /// How often an accelerator has run out of memory, even where a kernel has caught that.
    /// `None` if its allocator keeps no count, as `cudaMallocAsync` does not.
    pub fn failed_allocations(self) -> Option<u64> {
        let mut count = 0;
        ffi::remat_accelerator_failed_allocations(self, &mut count).then_some(count)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; 64];
        // SAFETY: the shim writes at most `text.len()` bytes.
        let length = unsafe { ffi::remat_device_name(*self, text.as_mut_ptr(), text.len()) };
        f.write_str(&String::from_utf8_lossy(&text[..length]))
    }
}

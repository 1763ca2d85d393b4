//! Measures how many bytes of tensors are allocated.

use std::marker::PhantomData;

use super::{Reading, ffi};

/// Counts CPU bytes from their allocation under a [`Metering`] until they are freed. Older bytes
/// count against it when its thread frees them.
pub(crate) struct Meter(*mut ffi::Meter);

// SAFETY: the shim guards a meter's counts with a lock.
unsafe impl Send for Meter {}
// SAFETY: as for `Send`.
unsafe impl Sync for Meter {}

/// Keeps a meter counting. A thread drops these in the reverse of their order.
pub(crate) struct Metering(PhantomData<*const ()>);

impl Drop for Metering {
    fn drop(&mut self) {
        // SAFETY: this undoes one start, on the same thread.
        unsafe { ffi::remat_meter_stop() }
    }
}

impl Meter {
    /// A new meter, which counts what this thread allocates.
    pub fn start() -> (Self, Metering) {
        super::heap::install();
        (Self(ffi::remat_meter_start()), Metering(PhantomData))
    }

    pub fn peak(&self) -> i64 {
        // SAFETY: `self` owns a live meter.
        unsafe { ffi::remat_meter_peak(self.0) }
    }

    /// The bytes now, and their peak since the last call.
    pub fn take_recent(&self) -> Reading {
        // SAFETY: `self` owns a live meter.
        unsafe { ffi::remat_meter_take_recent(self.0) }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        // SAFETY: `self` owns this reference to the meter.
        unsafe { ffi::remat_meter_release(self.0) }
    }
}

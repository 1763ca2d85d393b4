//! Measures how many bytes of tensors are allocated.

use super::{Reading, ffi};

/// Counts CPU bytes from their allocation inside [`Meter::run`] until they are freed. Older bytes
/// count against it when its thread frees them.
pub(crate) struct Meter(*mut ffi::Meter);

// SAFETY: the shim guards a meter's counts with a lock.
unsafe impl Send for Meter {}
// SAFETY: as for `Send`.
unsafe impl Sync for Meter {}

impl Meter {
    /// Runs `body` with a new meter that counts what this thread allocates meanwhile.
    pub fn run<R>(body: impl FnOnce(Self) -> R) -> R {
        struct Stop;
        impl Drop for Stop {
            fn drop(&mut self) {
                // SAFETY: this undoes the start below, on the same thread, in nesting order.
                unsafe { ffi::remat_meter_stop() }
            }
        }
        super::heap::install();
        let meter = Self(ffi::remat_meter_start());
        let _stop = Stop;
        body(meter)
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

//! Streams and events.

use std::ptr::NonNull;

use super::status::{check, check_pointer};
use super::{Device, Failure, Storage, Stream, ffi};

impl Stream {
    pub fn current(device: Device) -> Result<Self, Failure> {
        let mut stream = Self { id: 0, device };
        check(ffi::remat_stream_current(device, &mut stream)).map(|()| stream)
    }

    pub fn create(device: Device) -> Result<Self, Failure> {
        let mut stream = Self { id: 0, device };
        check(ffi::remat_stream_create(device, &mut stream)).map(|()| stream)
    }

    /// Runs `body` with this as its device's current stream.
    pub fn run<R>(mut self, body: impl FnOnce() -> Result<R, Failure>) -> Result<R, Failure> {
        if self.device.is_cpu() {
            return body();
        }
        struct Restore(Stream);
        impl Drop for Restore {
            fn drop(&mut self) {
                // This fails only on a device that has failed already, which the next operator reports.
                ffi::remat_stream_exchange(&mut self.0);
            }
        }
        check(ffi::remat_stream_exchange(&mut self))?;
        let _restore = Restore(self);
        body()
    }

    /// Makes the host wait for the work that is queued so far.
    pub fn synchronize(self) -> Result<(), Failure> {
        if !self.device.is_cpu() {
            self.mark()?.block_host();
        }
        Ok(())
    }

    /// Makes this stream's later work wait for an event. The host does not wait.
    pub fn wait_for(self, event: &Event) -> Result<(), Failure> {
        // SAFETY: `event` owns a live event.
        check(unsafe { ffi::remat_event_block(event.0.as_ptr(), self) })
    }

    /// Makes this stream's later work wait for what is queued on another so far.
    pub fn follow(self, other: Self) -> Result<(), Failure> {
        if self == other { Ok(()) } else { self.wait_for(&other.mark()?) }
    }

    /// Makes a storage that this stream has filled safe to use on its device's current stream.
    pub fn hand_over(self, storage: &Storage) -> Result<(), Failure> {
        let current = Self::current(self.device)?;
        current.follow(self)?;
        storage.note_use_on(current)
    }

    /// An event that is done once the work queued so far is.
    pub fn mark(self) -> Result<Event, Failure> {
        check_pointer(ffi::remat_event_record(self, false)).map(Event)
    }

    /// The same, and it notes the time.
    pub fn mark_time(self) -> Result<Event, Failure> {
        check_pointer(ffi::remat_event_record(self, true)).map(Event)
    }
}

pub(crate) struct Event(NonNull<ffi::Event>);

// SAFETY: an event may be used from any thread, by one at a time.
unsafe impl Send for Event {}

impl Event {
    pub fn is_done(&self) -> bool {
        // SAFETY: `self` owns a live event.
        unsafe { ffi::remat_event_is_done(self.0.as_ptr()) }
    }

    /// Waits for both events, which have noted their times on one device.
    pub fn seconds_until(&self, end: &Self) -> Option<f64> {
        let mut seconds = 0.0;
        // SAFETY: both own live events.
        unsafe { ffi::remat_event_seconds_between(self.0.as_ptr(), end.0.as_ptr(), &mut seconds) }
            .then_some(seconds)
    }

    pub fn block_host(&self) {
        crate::lock::assert_none_held();
        // SAFETY: `self` owns a live event.
        unsafe { ffi::remat_event_synchronize(self.0.as_ptr()) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: `self` owns the event.
        unsafe { ffi::remat_event_release(self.0.as_ptr()) }
    }
}

//! When CUDA's allocator has expandable segments. Without them a budget's gaps can take most of what it
//! saves. With them, sharing a tensor with another process needs more of the system. So they are on
//! only during the calls with a budget, and only once a device has been tight.

use std::sync::Mutex;

use super::{Device, ffi};
use crate::lock::lock;

#[derive(Clone, Copy, PartialEq)]
enum Switch {
    /// No device has been tight.
    Unneeded,
    Unsupported,
    On(Device),
    /// With how often that device's cache had been emptied by then.
    Off(Device, u64),
    /// The work between calls has had to empty the cache, since it could not use the calls' segments.
    /// That would map the whole device again in each step.
    OnForGood,
}

/// The switch, and the number of calls.
static STATE: Mutex<(Switch, usize)> = Mutex::new((Switch::Unneeded, 0));

/// Lives as long as a call with a budget.
pub(crate) struct Segments(());

impl Segments {
    pub fn new() -> Self {
        let (switch, calls) = &mut *lock(&STATE);
        *calls += 1;
        if let Switch::Off(device, flushes) = *switch {
            let has_flushed = ffi::remat_accelerator_flushes(device) > flushes;
            *switch = if has_flushed { Switch::OnForGood } else { Switch::On(device) };
            // SAFETY: `STATE` is locked.
            unsafe { ffi::remat_segments_turn_on() }
        }
        Self(())
    }

    /// A call has found memory tight on this accelerator.
    pub fn expand(device: Device) {
        let (switch, calls) = &mut *lock(&STATE);
        if *switch != Switch::Unneeded || *calls == 0 {
            return;
        }
        *switch = Switch::Unsupported;
        if ffi::remat_segments_can_expand(device) {
            *switch = Switch::On(device);
            // SAFETY: `STATE` is locked.
            unsafe { ffi::remat_segments_turn_on() }
        }
    }
}

impl Drop for Segments {
    fn drop(&mut self) {
        let (switch, calls) = &mut *lock(&STATE);
        *calls -= 1;
        if let (Switch::On(device), 0) = (*switch, *calls) {
            *switch = Switch::Off(device, ffi::remat_accelerator_flushes(device));
            // SAFETY: `STATE` is locked.
            unsafe { ffi::remat_segments_switch_back() }
        }
    }
}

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

struct State {
    switch: Switch,
    calls: usize,
    /// The tight device, with how often its cache had been emptied when it was last in one piece.
    whole_at: Option<(Device, Option<u64>)>,
}

static STATE: Mutex<State> =
    Mutex::new(State { switch: Switch::Unneeded, calls: 0, whole_at: None });

/// Lives as long as a call with a budget.
pub(crate) struct Segments(());

impl Segments {
    pub fn new() -> Self {
        let mut state = lock(&STATE);
        let State { switch, calls, whole_at } = &mut *state;
        *calls += 1;
        if let Switch::Off(device, flushes) = *switch {
            let has_flushed = device.flushes() > flushes;
            *switch = if has_flushed { Switch::OnForGood } else { Switch::On(device) };
            // SAFETY: `STATE` is locked.
            unsafe { ffi::remat_segments_turn_on() }
        }
        // Fixed segments from before the switch, and the unmapped ranges that a flush leaves, are walls
        // that no block can reach across. Between calls little is in use, so they can be cleared away.
        if let Some((device, flushes)) = whole_at.filter(|_| *calls == 1)
            && flushes != Some(device.flushes())
        {
            *whole_at = Some((device, Some(device.flushes())));
            drop(state);
            device.empty_cache();
        }
        Self(())
    }

    /// Whether they are new, so that the allocator still has the gaps from before them.
    pub fn are_new() -> bool {
        matches!(lock(&STATE).whole_at, Some((_, None)))
    }

    /// A call has found memory tight on this accelerator.
    pub fn expand(device: Device) {
        let State { switch, calls, whole_at } = &mut *lock(&STATE);
        if *switch != Switch::Unneeded || *calls == 0 {
            return;
        }
        *switch = Switch::Unsupported;
        if ffi::remat_segments_can_expand(device) {
            (*switch, *whole_at) = (Switch::On(device), Some((device, None)));
            // SAFETY: `STATE` is locked.
            unsafe { ffi::remat_segments_turn_on() }
        }
    }
}

impl Drop for Segments {
    fn drop(&mut self) {
        let State { switch, calls, .. } = &mut *lock(&STATE);
        *calls -= 1;
        if let (Switch::On(device), 0) = (*switch, *calls) {
            *switch = Switch::Off(device, device.flushes());
            // SAFETY: `STATE` is locked.
            unsafe { ffi::remat_segments_switch_back() }
        }
    }
}

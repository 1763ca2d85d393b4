//! The simulated accelerator's capacity.

use crate::native::Status;

unsafe extern "C" {
    safe fn sim_set_capacity(bytes: Option<&u64>) -> Status;
    safe fn sim_fail_allocation(nth: Option<&u64>) -> Status;
    safe fn sim_allocations(result: &mut u64) -> Status;
    safe fn sim_card(device: i8, result: &mut Card) -> Status;
}

/// Gives each device this many bytes, with no gaps between its blocks. Live tensors count.
pub fn set_capacity(bytes: Option<u64>) {
    sim_set_capacity(bytes.as_ref()).check();
}

/// Makes one allocation on a device run out of memory: the next if `nth` is zero.
pub fn fail_allocation(nth: Option<u64>) {
    sim_fail_allocation(nth.as_ref()).check();
}

/// The allocations on both devices since the last reset. Failed ones count, and empty ones do not.
pub fn allocations() -> u64 {
    let mut count = 0;
    sim_allocations(&mut count).check();
    count
}

/// What libtorch's allocator interface says of a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Card {
    /// Bytes that are not reserved.
    pub free: u64,
    /// Bytes that are allocated, or that another stream still uses.
    pub reserved: u64,
    /// The most that was reserved since the peaks were reset.
    pub reserved_peak: u64,
    /// Allocations that failed: `num_ooms`.
    pub failures: u64,
}

/// The figures of device `index`.
pub fn card(index: i8) -> Card {
    let mut card = Card::default();
    sim_card(index, &mut card).check();
    card
}

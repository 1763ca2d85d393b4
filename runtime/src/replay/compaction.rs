//! Keeps what CUDA's allocator reserves near the budgets that are on its device.
//!
//! Held values lie scattered, so what is freed between them is of no use to a larger request. Before the
//! allocator takes more memory for one, values that only a tape has are moved out of its way.

use std::cell::Cell;

use remat_plan::clearing::Preference;

use super::layout::{LARGEST_SMALL_BYTES, Layout};
use crate::budget::{ALWAYS_HUGE_BYTES, Reservation};
use crate::lock;
use crate::sys::{self, Device, Request, Spare};
use crate::tape::with_budgets;

/// A block is huge from this share of a budget on, within this bound and [`ALWAYS_HUGE_BYTES`].
const HUGE_SHARE: u64 = 8;
const LEAST_HUGE_BYTES: u64 = 32 << 20;
/// Beside a result of this size, any block may be in the way, and a step is so long that moves cost little.
const GIANT_BYTES: u64 = 4 << 30;
/// Values are dropped to spare the allocator a flush, or this share more than it should reserve.
const EXCESS_SHARE: u64 = 20;
/// This share of a budget stays free on the device.
const SPARE_SHARE: u64 = 128;
/// An expandable segment grows by pages of this size.
const PAGE_BYTES: u64 = 20 << 20;

thread_local!(static IS_NEXT_LASTING: Cell<bool> = const { Cell::new(false) });

// Where this thread has last put a block that was neither huge nor lasting.
thread_local!(static LAST_COMMON: Cell<u64> = const { Cell::new(0) });

/// While it lives, this thread's next large block is one that the program is likely to keep for long.
pub(crate) struct Lasting(());

impl Lasting {
    pub fn expect() -> Self {
        IS_NEXT_LASTING.set(true);
        Self(())
    }
}

impl Drop for Lasting {
    fn drop(&mut self) {
        IS_NEXT_LASTING.set(false);
    }
}

/// The allocator has no free block for a request.
pub(crate) fn before_growth(request: &Request) -> Option<()> {
    let device = request.stream().device;
    let reservation = reservation(device).filter(|it| it.allowance() < request.bytes)?;
    let tolerated = reservation.most + reservation.most / EXCESS_SHARE;
    let free = tolerated.saturating_sub(reservation.reserved).min(free_on(device, &reservation));
    let mut layout = Layout::read(request, false);
    let mut clearing =
        layout.choose(reservation.allowance().min(free), Preference::FewestBytesMoved)?;
    // Dropping costs less than a flush, which waits for the device and leaves gaps that no block can span.
    if clearing.growth > free {
        layout = Layout::read(request, true);
        clearing = layout.choose(free, Preference::FewestBytesMoved)?;
    }
    layout.clear(&clearing)
}

/// A block that the program has cannot be moved, and splits any range that it lies in. So those that it
/// keeps for long, and huge ones, are put at an end of the memory.
pub(crate) fn place(request: &Request) -> Option<Spare> {
    let (bytes, device, is_lasting) =
        (request.bytes, request.stream().device, IS_NEXT_LASTING.take());
    let reservation = (is_lasting || bytes >= LEAST_HUGE_BYTES).then(|| reservation(device))??;
    let Reservation { most, will_fill, largest, .. } = reservation;
    let is_huge = bytes >= (most / HUGE_SHARE).min(ALWAYS_HUGE_BYTES);
    let is_common = !is_lasting && !is_huge;
    // What a replay makes can move until a node has it, and few of a giant node's values are small.
    let is_replayed = || with_budgets(None).any(|tape| tape.lock().turn.owner.is_some());
    let may_be_in_the_way = || largest >= GIANT_BYTES && (bytes >= largest / 4 || !is_replayed());
    if !will_fill || (is_common && !may_be_in_the_way()) {
        return None;
    }
    // Listing the blocks takes long, and most of these are temporaries that follow each other in one place.
    let is_near = |spare: &Spare| spare.address().abs_diff(LAST_COMMON.get()) < largest / 2;
    if let Some(spare) = is_common.then(|| request.take(bytes, false)).flatten().filter(is_near) {
        return Some(spare);
    }
    // A budget that has reserved its size need not ask the driver what is free.
    let allowance = match reservation.allowance() {
        0 => 0,
        allowance => allowance.min(free_on(device, &reservation)),
    };
    let (layout, allowance) = (Layout::read(request, false), allowance - allowance % PAGE_BYTES);
    let choose = |end| layout.choose(allowance, end).filter(|it| layout.is_within(it, allowance));
    let lowest = choose(Preference::Lowest)?;
    if is_common {
        LAST_COMMON.set(lowest.range.start);
    }
    // A huge block is often made from the last one, which then leaves a hole. So the two take opposite ends.
    let is_second = is_huge && layout.fixed_below(&lowest) >= bytes / 2;
    let highest = is_second.then(|| choose(Preference::Highest)).flatten();
    let (clearing, slack) = match highest.filter(|it| layout.above(it) < bytes / 2) {
        Some(highest) => {
            let slack = layout.slack(&highest, allowance);
            (highest, slack - slack % LARGEST_SMALL_BYTES)
        }
        None => (lowest, 0),
    };
    layout.clear(&clearing)?;
    // The allocator cuts a block from the low end of a hole.
    let start = clearing.range.start;
    let _filler = (slack > LARGEST_SMALL_BYTES).then(|| layout.take(slack, |at| at == start));
    // The range may have become one with a hole below it.
    layout.take(bytes, |at| at + bytes > start && at < clearing.range.end + slack)
}

/// Small blocks, and those that are allocated under a lock, need some of the device too.
fn free_on(device: Device, reservation: &Reservation) -> u64 {
    let spare = (reservation.most / SPARE_SHARE).max(PAGE_BYTES);
    device.room().unwrap_or(0).saturating_sub(device.cached_bytes().saturating_add(spare))
}

/// That of the roomiest budget on a device. `None` if nothing is to be moved now.
fn reservation(device: Device) -> Option<Reservation> {
    if !lock::is_none_held() || sys::is_capturing() {
        return None;
    }
    let of_each = with_budgets(None).filter_map(|tape| {
        let state = tape.lock();
        state.budget.as_ref()?.reservation(device, &state.planner.evictor)
    });
    of_each.max_by_key(Reservation::allowance)
}

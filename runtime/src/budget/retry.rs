//! Makes room when an allocation has failed, out of the budgets that are on that device.
//!
//! The program's operators and allocations, which `shim/retry.cpp` runs again, and remat's own work both come here.

use super::registry;
use crate::lock;
use crate::sys::{self, Device, Failure, Segments, Shortage, Tries};

/// So many tries are made although nothing has been freed: another user of the device may have let go.
const FUTILE_TRIES: u32 = 2;
const MOST_TRIES: u32 = 48;

fn may_make_room() -> bool {
    registry::any() && lock::is_none_held() && !sys::is_capturing()
}

/// Some work on these devices, or with none on any, has failed. Makes room to try it again, or returns
/// the error to give.
pub(crate) fn after_failure(
    cause: Failure,
    devices: &[Device],
    tries: &mut Tries,
) -> Result<(), Failure> {
    tries.all += 1;
    let Some(shortage) = cause.shortage() else { return Err(cause) };
    if !may_make_room() || tries.all >= MOST_TRIES {
        return Err(cause);
    }
    let (mut freed, mut holders, mut short) = (0, registry::of_thread(None), devices.to_vec());
    holders.retain(|holder| {
        let given = holder.give_way(&mut |own, _, _| {
            let is_there = own.iter().any(|it| devices.is_empty() || devices.contains(it));
            short.extend(own.iter().filter(|_| is_there));
            is_there
        });
        freed += given.unwrap_or(0);
        given.is_some()
    });
    sys::release_idle_heap();
    // A process has one kind of accelerator, whose devices share an allocator.
    if let Some(device) = short.into_iter().find(|device| !device.is_cpu()) {
        Segments::expand(device);
        if shortage == Shortage::Elsewhere {
            device.empty_cache();
        }
    }
    tries.futile += u32::from(freed == 0);
    if tries.futile <= FUTILE_TRIES {
        return Ok(());
    }
    let mut holdings = Vec::from_iter(holders.iter().map(|holder| holder.describe()));
    holdings.sort_by_key(|&(used, _)| std::cmp::Reverse(used));
    let named = String::from_iter(holdings.iter().take(3).map(|(_, text)| format!("{text}; ")));
    Err(cause.explain(|cause| {
        format!(
            "{cause}; remat: out of memory, with nothing left to drop or swap: {named}the rest is \
             weights, gradients and other tensors outside a budget; try a smaller batch, or chunks"
        )
    }))
}

/// Work that cannot be tried again has run out, where no allocation of libtorch's could be.
pub(crate) fn leave_more_room(device: Device) {
    if may_make_room() {
        registry::of_thread(None).iter().for_each(|holder| holder.leave_more_room(device));
        // Or the allocator would keep what the budgets have given up.
        if !device.is_cpu() {
            device.empty_cache();
        }
    }
}

/// Does some work that changes nothing if it fails.
pub(crate) fn with_room<R>(
    devices: &[Device],
    mut work: impl FnMut() -> Result<R, Failure>,
) -> Result<R, Failure> {
    let mut tries = Tries::default();
    loop {
        match work() {
            Err(cause) => after_failure(cause, devices, &mut tries)?,
            done => return done,
        }
    }
}

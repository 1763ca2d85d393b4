//! How much of a device a call may use.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use remat_plan::Limits;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::registry;
use crate::lock::lock;
use crate::spec::Location;
use crate::sys::{self, Device, Segments, Thread};

/// This share of the room, up to a limit, is left for gaps in the allocator and for all but tensors.
const MARGIN_SHARE: u64 = 8;
const LARGEST_MARGIN: u64 = 2 << 30;
/// Gaps grow with the blocks. So an accelerator with room beyond that limit leaves so many times the region's
/// largest result besides, up to a share of that further room.
const GAPS_PER_RESULT: u64 = 3;
const GAPS_SHARE: u64 = 4;
/// A CPU needs this besides, for the heap's idle pages and for what its libraries allocate.
const HOST_MARGIN: u64 = 20 << 20;
/// Reading the host's room takes several files, so a budget that is far below it uses a recent reading.
const RECENT: Duration = Duration::from_millis(200);
/// Each call that does not run out tries for this share of what has been withheld.
const RECOVERY: u64 = 16;

/// Each planned call that has made the allocator empty its cache costs this share of the room.
const FLUSH_SHARE: u64 = 64;

/// Bytes that a region's device seemed to have, and that could not be used.
#[derive(Clone, Copy, Default)]
struct Withheld {
    /// Later calls try for these again.
    for_now: u64,
    /// Trying for these would fail a step, or stall it.
    for_good: u64,
    /// The most that one of its operators has returned, in its latest call.
    largest: u64,
}

static WITHHELD: Mutex<FxHashMap<Location, Withheld>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

fn on_host(asked: u64) -> u64 {
    static LAST: Mutex<Option<(Instant, u64)>> = Mutex::new(None);
    let last = lock(&LAST).filter(|&(when, room)| asked < room / 8 && when.elapsed() < RECENT);
    last.map(|(_, room)| room).unwrap_or_else(|| {
        let room = sys::host_room().saturating_add(sys::idle_heap_bytes());
        *lock(&LAST) = Some((Instant::now(), room));
        room
    })
}

/// What is left for a call that has `asked` for so much. A device that cannot say counts as the CPU.
///
/// If this thread's earlier calls have run short and hold more than is left, they give up half the
/// difference. No lock may be held.
pub(crate) fn find_room(device: Device, asked: u64) -> (Device, u64) {
    let find = || device.room().map_or_else(|| (Device::CPU, on_host(asked)), |it| (device, it));
    let (device, before) = find();
    let mut room = before;
    for holder in registry::of_thread(Some(Thread::current())).iter().filter(|_| before < asked) {
        while let Some(freed @ 1..) = holder.give_way(&mut |own, evictor, is_waiting| {
            is_waiting
                && own.contains(&device)
                && evictor.progress().is_tight
                && evictor.used() > room
        }) {
            room += freed;
        }
    }
    if room > before { find() } else { (device, room) }
}

fn margin(device: Device, room: u64, largest: u64) -> u64 {
    let margin = (room / MARGIN_SHARE).min(LARGEST_MARGIN);
    let further = match device.is_cpu() {
        true => HOST_MARGIN.min((room - margin) / 3),
        false => {
            largest.saturating_mul(GAPS_PER_RESULT).min((room - margin * MARGIN_SHARE) / GAPS_SHARE)
        }
    };
    margin + further
}

/// The part of a device's `room` that a region's call may plan to use, if it has had such a `result`.
pub(super) fn usable(region: Location, (device, room): (Device, u64), result: u64) -> u64 {
    let Withheld { for_now, for_good, largest } =
        lock(&WITHHELD).get(&region).copied().unwrap_or_default();
    let usable = room - margin(device, room, largest.max(result));
    usable - for_now.max(for_good).min(usable / 2)
}

/// The least room in which a call with such a `result` may use so many `bytes`.
pub(super) fn needed(device: Device, bytes: u64, result: u64) -> u64 {
    let mut room = bytes;
    while let next = bytes.saturating_add(margin(device, room, result))
        && next > room
    {
        room = next;
    }
    room
}

pub(super) fn note_largest(region: Location, bytes: u64) {
    lock(&WITHHELD).entry(region).or_default().largest = bytes;
}

/// No later call of the region may use these `bytes` of what this one could.
pub(super) fn withhold(region: Location, bytes: u64) {
    let mut all = lock(&WITHHELD);
    let withheld = all.entry(region).or_default();
    withheld.for_good = withheld.for_good.max(withheld.for_now).saturating_add(bytes);
}

/// The allocator has emptied its cache during a call that followed a plan, and filled its device.
pub(super) fn note_flush(region: Location, limits: Limits) {
    let mut all = lock(&WITHHELD);
    let for_good = &mut all.entry(region).or_default().for_good;
    // Beyond that, the flushes have some other cause.
    if *for_good < limits.usable() / MARGIN_SHARE {
        *for_good += limits.usable() / FLUSH_SHARE;
    }
}

/// A region's call has ended with this `limit`, which is below its budget if it has run out.
pub(super) fn note_end(region: Location, limits: Limits, limit: u64, peak: u64) {
    let mut all = lock(&WITHHELD);
    let withheld = &mut all.entry(region).or_default().for_now;
    // A failure far below the room had some other cause, which may well have passed. So have old gaps.
    let has_run_out = limit < limits.most() && peak > limits.usable() / 2;
    *withheld = match has_run_out && !Segments::are_new() {
        true => withheld.saturating_add(limits.usable() - limit),
        false => *withheld - withheld.div_ceil(RECOVERY),
    };
}

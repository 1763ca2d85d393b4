//! Fits a budget to the devices that its call turns out to run on.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::host_room::host_room;
use crate::lock::lock;
use crate::plan::Limits;
use crate::replay;
use crate::report::{Event, warn_once};
use crate::spec::Budget;
use crate::sys::{self, Device, Segments};
use crate::tape::{Entered, Locked, Readings, budgets};

/// This share of the room, up to a limit, is left for gaps in the allocator and for all but tensors.
const MARGIN_SHARE: u64 = 8;
const LARGEST_MARGIN: u64 = 2 << 30;
/// A CPU needs this besides, for the heap's idle pages and for what its libraries allocate.
const HOST_MARGIN: u64 = 20 << 20;
/// Reading the host's room takes several files, so a budget that is far below it uses a recent reading.
const RECENT: Duration = Duration::from_millis(200);

fn room_on_host(asked: u64) -> u64 {
    static LAST: Mutex<Option<(Instant, u64)>> = Mutex::new(None);
    let last = lock(&LAST).filter(|&(when, room)| asked < room / 8 && when.elapsed() < RECENT);
    last.map(|(_, room)| room).unwrap_or_else(|| {
        let room = host_room().saturating_add(sys::idle_heap_bytes());
        *lock(&LAST) = Some((Instant::now(), room));
        room
    })
}

/// A call is on the CPU until it has an operator on an accelerator. On several of those, all its
/// values together must fit the one with the least room, since any of them may be the ones to stay.
pub(super) fn settle_on(locked: &mut Locked, device: Device) {
    let Some(usage) = &locked.usage else { return };
    let (known, asked) = (locked.budget_devices(), usage.asked);
    if known.contains(&device) || (device.is_cpu() && !known.is_empty()) {
        return;
    }
    let (is_first, is_further) = (known.is_empty(), known.iter().any(|known| !known.is_cpu()));
    let most = asked.bytes().unwrap_or(u64::MAX);
    let find = || match device.room() {
        Some(room) => Some((device, room)),
        None => is_first.then(|| (Device::CPU, room_on_host(most))),
    };
    let found = locked.unlocked(|| match find() {
        Some((device, room)) if room < most && replay::share(device, room) => find(),
        found => found,
    });
    let state = &mut **locked;
    let location = state.root().spec.location;
    let (Some((device, room)), Some(usage)) = (found, &mut state.usage) else { return };
    let usable = room - (room / MARGIN_SHARE).min(LARGEST_MARGIN);
    let usable = usable - if device.is_cpu() { HOST_MARGIN.min(usable / 3) } else { 0 };
    let usable = usable - budgets::withheld(location).min(usable / 2);
    let earlier = if is_further { usage.promised } else { 0 };
    usage.promised = asked.bytes().unwrap_or(room.saturating_add(earlier));
    match usage.readings.as_mut().filter(|_| is_further) {
        Some(readings) => readings.add_accelerator(device),
        None => usage.readings = Some(Readings::new(device)),
    }
    let usable = if is_further { usable.min(state.planner.limits.usable()) } else { usable };
    let budget = most.min(usable);
    state.planner.set_limits(Limits {
        budget: Some(budget),
        slack: usable - budget,
        ..state.planner.limits
    });
    if asked == Budget::Auto {
        state.root().account.iter().for_each(|account| account.emit(Event::Budgeted(budget)));
    }
}

/// Notices that a call is running short of its accelerators' room, and not only of its own size.
pub(super) fn check(locked: &mut Locked) {
    let (limits, is_tight) = (locked.planner.limits, locked.planner.is_tight());
    // Gaps can take nearly as much again as the values.
    let is_crowded = locked.planner.used() > limits.usable() / 2;
    if let [first, second, ..] = *locked.budget_devices()
        && is_tight
        && limits.slack == 0
    {
        let Entered { spec, account } = locked.root();
        warn_once(("devices", spec.location), account.as_ref(), || {
            format!(
                "{spec} runs on {first} and {second}, and holds no more on all its devices together \
                 than fits the fullest; give each device's layers a budget of their own"
            )
        });
    }
    if let Some(&device) = locked.budget_devices().first().filter(|it| is_crowded && !it.is_cpu()) {
        locked.unlocked(|| Segments::expand(device));
    }
}

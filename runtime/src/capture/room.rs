//! Fits a budget to the device that its call turns out to run on.

use std::sync::{Mutex, Once};
use std::time::{Duration, Instant};

use crate::host_room::host_room;
use crate::lock::lock;
use crate::plan::Limits;
use crate::replay;
use crate::report::Event;
use crate::spec::Budget;
use crate::sys::{self, Device};
use crate::tape::budgets::History;
use crate::tape::{Locked, Readings};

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

/// A call is on the CPU until it has an operator on an accelerator.
pub(super) fn settle_on(locked: &mut Locked, device: Device) {
    let Some(usage) = &locked.usage else { return };
    let (known, asked) = (locked.budget_device(), usage.asked);
    if known.is_some_and(|known| !known.is_cpu() || device.is_cpu()) {
        return;
    }
    let most = asked.bytes().unwrap_or(u64::MAX);
    let find = || match device.room() {
        Some(room) => {
            static ONCE: Once = Once::new();
            ONCE.call_once(|| sys::use_expandable_segments());
            Some((device, room))
        }
        None => known.is_none().then(|| (Device::CPU, room_on_host(most))),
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
    let usable = usable - History::of(location).withheld.min(usable / 2);
    let budget = most.min(usable);
    usage.promised = asked.bytes().unwrap_or(room);
    usage.readings = Some(Readings::new(device));
    state.planner.set_limits(Limits {
        budget: Some(budget),
        slack: usable - budget,
        ..state.planner.limits
    });
    if asked == Budget::Auto {
        state.root().account.iter().for_each(|account| account.emit(Event::Budgeted(budget)));
    }
}

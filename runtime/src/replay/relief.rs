//! Makes room when an allocation has failed, out of the budgets that are on that device.

use std::cell::Cell;

use super::execute::settle;
use crate::sys::{self, Device, Failure, Relief, Segments, Thread};
use crate::tape::{State, budgets, holdings, tape_of};

/// So many tries are made although nothing has been freed, and so many in all.
const FUTILE_TRIES: u32 = 2;
const MOST_TRIES: u32 = 48;
/// What libtorch's caching allocator says when it fails.
const ALLOCATORS_WORDS: &str = "Tried to allocate";

/// With no `device`, every budget gives way.
pub(crate) fn relieve(cause: &str, device: Option<Device>) -> Relief {
    if !budgets::any() || !sys::is_out_of_memory(cause) || sys::is_capturing() {
        return Relief::OtherError;
    }
    let (mut freed, mut holders, mut devices) = (0, Vec::new(), Vec::from_iter(device));
    for tape in budgets::of(None).iter().filter_map(tape_of) {
        let mut locked = tape.lock();
        let own = locked.budget_devices();
        // Another thread's replay has been planned on the values that are there.
        if device.map_or(own.is_empty(), |device| !own.contains(&device))
            || locked.turn.owner.is_some_and(|owner| owner != Thread::current())
        {
            continue;
        }
        devices.extend(own);
        let state = &mut *locked;
        freed += state.planner.shrink(&state.graph);
        settle(&mut locked);
        if freed == 0 {
            let (values, used) = (locked.planner.residents(&locked.graph), locked.planner.used());
            holders.push((
                used,
                format!("{} has {}", locked.root().spec, holdings(&locked, &values, used)),
            ));
        }
    }
    sys::release_idle_heap();
    // A process has one kind of accelerator, whose devices share an allocator.
    if let Some(device) = devices.into_iter().find(|device| !device.is_cpu()) {
        Segments::expand(device);
        // That empties its cache when it needs to. cuBLAS, cuDNN and a kernel that is being loaded ask
        // the driver, to which nothing has gone back yet.
        if !cause.contains(ALLOCATORS_WORDS) {
            device.empty_cache();
        }
    }
    if freed > 0 {
        return Relief::Freed;
    }
    holders.sort_by_key(|&(used, _)| std::cmp::Reverse(used));
    let mut parts = Vec::from_iter(holders.into_iter().take(3).map(|(_, text)| text));
    parts.push("the rest is weights, gradients and other tensors outside a budget".into());
    Relief::NothingFreed(format!(
        "remat: out of memory, with nothing left to drop or swap: {}",
        parts.join("; ")
    ))
}

/// A call with a budget begins, and has only `room`. If this thread's earlier calls have run short and
/// hold more than that, they give up half the difference. Returns whether they have.
pub(crate) fn share(device: Device, room: u64) -> bool {
    let tapes = Vec::from_iter(budgets::of(Some(Thread::current())).iter().filter_map(tape_of));
    let is_waiting = |state: &State| {
        state.budget_devices().contains(&device)
            && !state.is_open
            && state.turn.owner.is_none()
            && state.planner.is_tight()
    };
    let (mut room, mut has_shared) = (room, false);
    for tape in tapes {
        let mut locked = tape.lock();
        while is_waiting(&locked) && locked.planner.used() > room {
            let state = &mut *locked;
            let freed = state.planner.shrink(&state.graph);
            settle(&mut locked);
            if freed == 0 {
                break;
            }
            (room, has_shared) = (room + freed, true);
        }
    }
    has_shared
}

/// Counts the tries at one piece of work.
#[derive(Default)]
pub(crate) struct Tries {
    futile: Cell<u32>,
    all: Cell<u32>,
}

impl Tries {
    /// The work has failed. Makes room to try again, or returns the error to give. No lock may be held.
    pub fn after(&self, cause: Failure, device: Option<Device>) -> Result<(), Failure> {
        self.all.set(self.all.get() + 1);
        match relieve(&cause, device) {
            Relief::Freed if self.all.get() < MOST_TRIES => Ok(()),
            Relief::NothingFreed(_) if self.futile.get() < FUTILE_TRIES => {
                self.futile.set(self.futile.get() + 1);
                Ok(())
            }
            Relief::NothingFreed(message) => Err(format!("{cause}; {message}")),
            Relief::Freed | Relief::OtherError => Err(cause),
        }
    }
}

/// Does some work that changes nothing if it fails.
pub(crate) fn with_room<R>(
    device: Option<Device>,
    mut work: impl FnMut() -> Result<R, Failure>,
) -> Result<R, Failure> {
    let tries = Tries::default();
    loop {
        match work() {
            Err(cause) => tries.after(cause, device)?,
            done => return done,
        }
    }
}

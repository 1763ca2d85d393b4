//! The calls that have a budget, in the whole process.

use std::any::Any;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};

use remat_plan::Evictor;

use crate::lock::lock;
use crate::sys::{BUDGETS, Device, Headroom, Segments, Thread};

static ALL: Mutex<Vec<(Thread, Weak<dyn Holder>)>> = Mutex::new(Vec::new());

/// What holds a call's values: its tape.
pub(crate) trait Holder: Any + Send + Sync {
    /// Lowers its limit, if `should` says so when told its devices, and whether it only waits for
    /// backward. Returns the bytes that it has freed.
    fn give_way(&self, should: &mut dyn FnMut(&[Device], &Evictor, bool) -> bool) -> Option<u64>;
    /// Has later calls of its region ask for less of this device, if it has anything there to give up.
    fn leave_more_room(&self, device: Device);
    /// The bytes that it holds, and what they are.
    fn describe(&self) -> (u64, String);
}

/// Has a call on the list for as long as it lives.
pub(super) struct Listed {
    _headroom: Headroom,
    _segments: Segments,
}

impl Listed {
    pub fn new(holder: Weak<dyn Holder>) -> Self {
        let _segments = Segments::new();
        let mut all = lock(&ALL);
        if all.len() >= 2 * BUDGETS.fetch_add(1, Ordering::Relaxed) {
            all.retain(|(_, holder)| holder.strong_count() > 0);
        }
        all.push((Thread::current(), holder));
        Self { _headroom: Headroom::new(), _segments }
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        BUDGETS.fetch_sub(1, Ordering::Relaxed);
    }
}

pub(crate) fn any() -> bool {
    BUDGETS.load(Ordering::Relaxed) > 0
}

/// Those that a thread has made, or with `None` all, oldest first.
pub(crate) fn of_thread(thread: Option<Thread>) -> Vec<Arc<dyn Holder>> {
    let all = lock(&ALL);
    let own = all.iter().filter(|(maker, _)| thread.is_none_or(|it| it == *maker));
    own.filter_map(|(_, holder)| holder.upgrade()).collect()
}

//! The lanes that each thread has, and how a run of backward finds those that it needs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::group::Group;
use super::lane::{Lane, SharedLane};
use crate::lock::{LANES, Ranked, lock};
use crate::policy::GroupSettings;
use crate::sys::{self, Device, Pass, Thread};

/// When a thread needs a new lane, it keeps this many idle ones, with their pinned memory.
const IDLE_LANES: usize = 4;

/// Backward may run on any thread, and after forward's has ended.
static BY_THREAD: Mutex<BTreeMap<Thread, Vec<Weak<SharedLane>>>> = Mutex::new(BTreeMap::new());
/// For each run of backward, the threads that made its nodes.
static PASSES: Mutex<BTreeMap<u64, Vec<Thread>>> = Mutex::new(BTreeMap::new());

struct OwnLane {
    group: Arc<Group>,
    device: Device,
    lane: Arc<SharedLane>,
    forks_before: u64,
}

impl OwnLane {
    /// After a fork two processes read one file, so neither may send anything more to it.
    fn is_open(&self) -> bool {
        !self.device.is_cpu() || self.forks_before == sys::forks()
    }

    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.lane) == 1
    }
}

/// The most recently used last.
type OwnLanes = Arc<Ranked<Vec<OwnLane>, LANES>>;

thread_local!(static OWN_LANES: OwnLanes = Arc::default());

/// A group, with the lanes of the thread that entered the region. Backward may send values too,
/// from another thread.
#[derive(Clone)]
pub(crate) struct GroupHandle {
    group: Arc<Group>,
    thread: Thread,
    lanes: OwnLanes,
}

impl GroupHandle {
    pub fn new(name: &str, settings: GroupSettings) -> Self {
        let lanes = OWN_LANES.try_with(Arc::clone).unwrap_or_default();
        Self { group: Group::new(name, settings), thread: Thread::current(), lanes }
    }

    /// How much it can take from a device, if that is known.
    pub fn capacity(&self, device: Device) -> Option<u64> {
        if device.is_cpu() {
            self.group.settings.host_limit
        } else {
            Some(super::device::capacity(&self.group))
        }
    }

    pub fn name(&self) -> &str {
        &self.group.name
    }

    /// Smaller values stay.
    pub fn min_size(&self) -> u64 {
        self.group.min_size()
    }

    fn has(&self, own: &OwnLane) -> bool {
        Arc::ptr_eq(&own.group, &self.group) && own.is_open()
    }

    /// Sends off the values of earlier calls, then waits until little enough is still leaving.
    pub fn call_begins(&self) {
        // Freeing pinned memory waits for the device, so no lock may be held.
        drop(self.take_idle_lanes());
        let lanes = Vec::from_iter(
            self.lanes.lock().iter().filter(|own| self.has(own)).map(|own| own.lane.clone()),
        );
        for lane in lanes {
            let mut lane = lane.lock();
            lane.depart();
            while let Some(wait) = lane.throttle() {
                lane.unlocked(wait);
            }
        }
    }

    /// The lanes to give up, if the group is about to need a new one.
    fn take_idle_lanes(&self) -> Vec<OwnLane> {
        let mut lanes = self.lanes.lock();
        if lanes.iter().any(|own| self.has(own)) {
            return Vec::new();
        }
        // A lane of this name has other settings, and is not likely to be used again.
        let mut taken = Vec::from_iter(
            lanes.extract_if(.., |own| own.is_idle() && own.group.name == self.name()),
        );
        let excess = lanes.iter().filter(|own| own.is_idle()).count().saturating_sub(IDLE_LANES);
        taken.extend(lanes.extract_if(.., |own| own.is_idle()).take(excess));
        taken
    }

    pub(super) fn lane(&self, device: Device) -> Arc<SharedLane> {
        let mut lanes = self.lanes.lock();
        let own = match lanes.iter().rposition(|own| self.has(own) && own.device == device) {
            Some(index) => lanes.remove(index),
            None => self.new_lane(device),
        };
        let lane = own.lane.clone();
        lanes.push(own);
        lane
    }

    fn new_lane(&self, device: Device) -> OwnLane {
        let lane = Arc::new(SharedLane::new(Lane::new(self.group.clone(), device)));
        let mut all = lock(&BY_THREAD);
        all.retain(|_, lanes| {
            lanes.retain(|lane| lane.strong_count() > 0);
            !lanes.is_empty()
        });
        all.entry(self.thread).or_default().push(Arc::downgrade(&lane));
        OwnLane { group: self.group.clone(), device, lane, forks_before: sys::forks() }
    }
}

fn lanes_of(thread: Thread) -> Vec<Arc<SharedLane>> {
    lock(&BY_THREAD).get(&thread).into_iter().flatten().filter_map(Weak::upgrade).collect()
}

/// Starts to prefetch for a run of backward.
pub(crate) fn pass_begins(id: u64, pass: &Pass) {
    if lock(&BY_THREAD).is_empty() {
        return;
    }
    let (nodes, mut threads) = (pass.nodes(), Vec::new());
    for nodes in nodes.chunk_by(|a, b| a.0 == b.0) {
        let sequences = Vec::from_iter(nodes.iter().map(|&(_, sequence)| sequence));
        lanes_of(nodes[0].0).iter().for_each(|lane| lane.lock().begin_pass(id, &sequences));
        threads.push(nodes[0].0);
    }
    lock(&PASSES).insert(id, threads);
}

pub(crate) fn pass_ends(id: u64) {
    let threads = lock(&PASSES).remove(&id).unwrap_or_default();
    threads.into_iter().flat_map(lanes_of).for_each(|lane| lane.lock().end_pass(id));
}

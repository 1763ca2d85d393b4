//! Swap groups, and the lanes that each thread has in them.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use super::lane::Lane;
use crate::policy::GroupSettings;
use crate::sys::{Device, Pass};
use crate::{lock, size};

const DEFAULT_MIN_SIZE: u64 = 64 << 10;

static GROUPS: Mutex<Vec<Weak<Group>>> = Mutex::new(Vec::new());
/// Backward may run on any thread, so it looks for lanes here.
static ALL_LANES: Mutex<Vec<Weak<Mutex<Lane>>>> = Mutex::new(Vec::new());

struct OwnLane {
    group: Arc<Group>,
    device: Device,
    lane: Arc<Mutex<Lane>>,
}

type OwnLanes = Arc<Mutex<Vec<OwnLane>>>;

thread_local!(static OWN_LANES: OwnLanes = Arc::default());

/// A group, with the lanes of the thread that entered the region. Backward may send values too,
/// from another thread.
#[derive(Clone)]
pub(crate) struct Outlet {
    group: Arc<Group>,
    lanes: OwnLanes,
}

/// A name with its settings. All its lanes share one `host_limit`.
pub(super) struct Group {
    pub(super) name: String,
    pub(super) settings: GroupSettings,
    host_bytes: AtomicU64,
}

impl Group {
    fn new(name: &str, mut settings: GroupSettings) -> Arc<Self> {
        let from_environment = || std::env::var_os("REMAT_SWAP_DIR").filter(|dir| !dir.is_empty());
        settings.dir = settings.dir.or_else(|| from_environment().map(PathBuf::from));
        let mut groups = lock(&GROUPS);
        groups.retain(|group| group.strong_count() > 0);
        let is_same = |group: &Arc<Self>| group.name == name && group.settings == settings;
        groups.iter().filter_map(Weak::upgrade).find(is_same).unwrap_or_else(|| {
            let group =
                Arc::new(Self { name: name.into(), settings, host_bytes: AtomicU64::new(0) });
            groups.push(Arc::downgrade(&group));
            group
        })
    }

    pub(super) fn host_bytes(&self) -> u64 {
        self.host_bytes.load(Ordering::Relaxed)
    }

    /// Claims `most` bytes of the host limit, or what is left of it, but at least `least`.
    pub(super) fn claim(&self, least: u64, most: u64) -> Result<u64, String> {
        let limit = self.settings.host_limit.unwrap_or(u64::MAX);
        let share = |used: u64| most.min(limit - used);
        let claim = |used: u64| (share(used) >= least).then(|| used + share(used));
        let before = self.host_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim);
        before
            .map(share)
            .map_err(|_| format!("it has reached its `host_limit` of {}", size::show(limit)))
    }

    pub(super) fn give_back(&self, bytes: u64) {
        self.host_bytes.fetch_sub(bytes, Ordering::Relaxed);
    }
}

impl Outlet {
    pub fn new(name: &str, settings: GroupSettings) -> Self {
        Self { group: Group::new(name, settings), lanes: OWN_LANES.with(Arc::clone) }
    }

    pub fn name(&self) -> &str {
        &self.group.name
    }

    /// Smaller values stay.
    pub fn min_size(&self) -> u64 {
        self.group.settings.min_size.unwrap_or(DEFAULT_MIN_SIZE).max(1)
    }

    /// Sends off the values of earlier calls.
    pub fn call_begins(&self) {
        for own in lock(&self.lanes).iter().filter(|own| Arc::ptr_eq(&own.group, &self.group)) {
            lock(&own.lane).depart();
        }
    }

    pub(super) fn lane(&self, device: Device) -> Arc<Mutex<Lane>> {
        let (group, mut lanes) = (&self.group, lock(&self.lanes));
        let is_wanted = |own: &&OwnLane| Arc::ptr_eq(&own.group, group) && own.device == device;
        if let Some(own) = lanes.iter().find(is_wanted) {
            return own.lane.clone();
        }
        // The settings have changed. The old lane's buffers go with its last stash.
        lanes.retain(|own| {
            own.group.name != group.name || own.device != device || Arc::strong_count(&own.lane) > 1
        });
        let lane = Arc::new(Mutex::new(Lane::new(group.clone(), device)));
        let mut all = lock(&ALL_LANES);
        all.retain(|lane| lane.strong_count() > 0);
        all.push(Arc::downgrade(&lane));
        lanes.push(OwnLane { group: group.clone(), device, lane: lane.clone() });
        lane
    }
}

fn all_lanes() -> Vec<Arc<Mutex<Lane>>> {
    lock(&ALL_LANES).iter().filter_map(Weak::upgrade).collect()
}

/// Starts to prefetch for a run of backward.
pub(crate) fn pass_begins(id: u64, pass: &Pass) {
    let mut sequences = None;
    for lane in all_lanes() {
        let mut lane = lock(&lane);
        if !lane.is_empty() {
            lane.begin_pass(id, sequences.get_or_insert_with(|| pass.sequences()));
        }
    }
}

pub(crate) fn pass_ends(id: u64) {
    for lane in all_lanes() {
        lock(&lane).end_pass(id);
    }
}

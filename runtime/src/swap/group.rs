//! Swap groups: their settings, and their share of the host.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::lock::lock;
use crate::policy::GroupSettings;
use remat_syntax::size;

const DEFAULT_MIN_SIZE: u64 = 64 << 10;

static GROUPS: Mutex<Vec<Weak<Group>>> = Mutex::new(Vec::new());

/// A name with its settings. All its lanes share one `host_limit`.
pub(super) struct Group {
    pub(super) name: String,
    pub(super) settings: GroupSettings,
    host_bytes: AtomicU64,
}

impl Group {
    pub(super) fn new(name: &str, mut settings: GroupSettings) -> Arc<Self> {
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

    /// Smaller values stay.
    pub(super) fn min_size(&self) -> u64 {
        self.settings.min_size.unwrap_or(DEFAULT_MIN_SIZE).max(1)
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

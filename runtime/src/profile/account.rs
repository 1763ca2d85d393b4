//! The handles through which a region sends events and warnings.

use std::hash::{BuildHasher, Hash};
use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock};

use remat_plan::graph::Reason;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::event::{Change, Event, Whereabouts};
use super::log::Log;
use super::session::Session;
use super::storages::EntryId;
use super::timeline::Kept;
use super::timers::{Activity, Timer};
use crate::error::printable;
use crate::lock::lock;
use crate::selector::ValueInfo;
use crate::spec::{Location, Spec};
use crate::sys::{Storage, StorageId};

/// A region that has been entered.
#[derive(Clone)]
pub(crate) struct Entered {
    pub spec: Arc<Spec>,
    pub account: Account,
}

impl Entered {
    /// Warns once for each `topic` and place in the program.
    pub fn warn(&self, topic: impl Hash, message: impl Fn(&Spec) -> String) {
        warn_at(Some(self.spec.location), topic, &self.account, || message(&self.spec));
    }
}

/// Takes every warning in place of standard error: a key for its cause, its file and line if it has them,
/// and its text. It may be called on any thread, and under any lock.
pub type WarningSink = fn(u64, Option<(&'static str, u32)>, &dyn Fn() -> String);

pub(crate) static WARNING_SINK: OnceLock<WarningSink> = OnceLock::new();

/// Warns on standard error once in the process for each `key`, and once in each report. That reaches a
/// user who has set up no logger.
pub(crate) fn warn_once(key: impl Hash, account: &Account, message: impl Fn() -> String) {
    warn_at(None, key, account, message);
}

/// The same, once for each `topic` and place in the program.
pub(crate) fn warn_at(
    place: Option<Location>,
    topic: impl Hash,
    account: &Account,
    message: impl Fn() -> String,
) {
    static GIVEN: Mutex<FxHashSet<u64>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));
    let key = FxBuildHasher.hash_one((topic, place));
    let message = || printable(&message());
    if let Some(sink) = WARNING_SINK.get() {
        sink(key, place.map(|place| (place.file, place.line)), &message);
    } else if lock(&GIVEN).insert(key) {
        // Training goes on even if standard error is closed.
        let _ = std::io::stderr().write_all(format!("remat: warning: {}\n", message()).as_bytes());
    }
    account.emit(Event::Warned { key, message: &message });
}

/// A region's row in a session's report. Outside any session, it ignores all that it is told.
#[derive(Clone, Default)]
pub(crate) struct Account {
    session: Option<Arc<Session>>,
    row: usize,
}

/// Has a value's bytes on a region's account for as long as it lives.
pub(crate) struct Charge {
    account: Account,
    holding: usize,
}

impl Account {
    /// A call of a region begins, and runs as `spec` says.
    pub fn enter(session: Arc<Session>, spec: &Spec, rule: Option<String>) -> Self {
        let row = session.with_log(|log| log.enter(spec, rule)).unwrap_or(0);
        Self { session: Some(session), row }
    }

    pub fn is_profiled(&self) -> bool {
        self.session.is_some()
    }

    fn with_log<R>(&self, write: impl FnOnce(&mut Log) -> R) -> Option<R> {
        self.session.as_ref()?.with_log(write)
    }

    pub fn emit(&self, event: Event<'_>) {
        self.with_log(|log| log.read(self.row, event));
    }

    /// What the log knows a storage as.
    pub fn entry_of(&self, storage: StorageId) -> Option<EntryId> {
        self.with_log(|log| log.timeline.storages.find(storage))?
    }

    pub fn timer(&self, group: &str, activity: Activity, bytes: u64) -> Option<Timer> {
        let timer = self.is_profiled().then(Timer::default)?;
        self.emit(Event::Timed { group, activity, bytes, timer: &timer });
        Some(timer)
    }

    /// Charges for a storage from forward. One that several regions hold is charged to the first.
    pub fn keep(
        &self,
        storage: &Storage,
        info: Option<Arc<ValueInfo>>,
        reason: Reason,
    ) -> Option<Arc<Charge>> {
        self.with_log(|Log { timeline, .. }| {
            let known = timeline.charge_for(storage.id()).and_then(|it| it.downcast().ok());
            known.unwrap_or_else(|| {
                let charge =
                    Arc::new(Charge { account: self.clone(), holding: timeline.holdings.len() });
                let (weak, charge_ref) = (storage.downgrade(), Arc::<Charge>::downgrade(&charge));
                timeline.keep(
                    self.row,
                    storage,
                    Kept { storage: weak, charge: charge_ref, info, reason },
                );
                charge
            })
        })
    }

    /// Charges for the result of a replay.
    pub fn recompute(&self, bytes: u64) -> Option<Arc<Charge>> {
        let holding = self.with_log(|log| log.timeline.recompute(self.row, bytes))?;
        Some(Arc::new(Charge { account: self.clone(), holding }))
    }
}

impl Charge {
    pub fn emit(&self, change: Change<'_>) {
        self.account.emit(Event::Held(self.holding, change));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.emit(Change::Moved(Whereabouts::Gone));
    }
}

//! One call of `profile`, and the handles through which the engine sends it events.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::census::{EntryId, RunId};
use super::event::{Change, Cost, Event, Kernel, Rerun, Whereabouts};
use super::gauges::Gauges;
use super::ledger::{Holding, Kept};
use super::log::Log;
use super::names::Names;
use super::summary::summarize;
use super::timers::{Activity, Timer};
use super::whole::Report;
use crate::graph::reason::{self, Reason};
use crate::lock::lock;
use crate::policy::Policy;
use crate::selector::ValueInfo;
use crate::spec::Spec;
use crate::sys::{self, Meter, Node, Storage, StorageId, TensorFacts, Thread};

/// Those of all threads, oldest first, and how many they are.
static OPEN: Mutex<Vec<Arc<Session>>> = Mutex::new(Vec::new());
static OPEN_COUNT: AtomicUsize = AtomicUsize::new(0);

// It has no destructor, so that other thread-locals' destructors can use it.
thread_local!(static CURRENT: ManuallyDrop<RefCell<Option<Arc<Session>>>> = const {
    ManuallyDrop::new(RefCell::new(None))
});

/// A graph may outlive the step. The log is gone then, and later events are ignored.
pub(crate) struct Session {
    log: Mutex<Option<Log>>,
    thread: Thread,
    /// The one that it runs inside, which sees its operators too.
    pub outer: Option<Arc<Self>>,
    /// The latest run of backward that has reached one of its thread's nodes.
    pass: AtomicU64,
    /// How often `name_weights` had been called when the log last looked.
    names_read: AtomicU64,
}

/// One row of a session's report.
#[derive(Clone)]
pub(crate) struct Account {
    session: Arc<Session>,
    row: usize,
}

/// Has a value's bytes on a region's account for as long as it lives.
pub(crate) struct Charge {
    account: Account,
    holding: usize,
}

impl Session {
    pub fn is_active() -> bool {
        CURRENT.with(|current| current.borrow().is_some())
    }

    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with(|current| current.borrow().clone())
    }

    /// The one that this thread's operators belong to. Autograd's threads work for whoever made the graph.
    pub fn of_operator() -> Option<Arc<Self>> {
        if OPEN_COUNT.load(Ordering::Relaxed) == 0 {
            return None;
        }
        Self::current().or_else(|| {
            let (node, pass) = (Node::current()?, sys::current_pass()?);
            let is_its = |session: &&Arc<Self>| {
                session.thread == node.thread || session.pass.load(Ordering::Relaxed) == pass
            };
            let session = lock(&OPEN).iter().rfind(is_its)?.clone();
            session.pass.store(pass, Ordering::Relaxed);
            Some(session)
        })
    }

    /// Runs `step` with a new session as this thread's.
    pub fn run<R>(step: impl FnOnce() -> R) -> (R, Report) {
        struct Open(Arc<Session>);
        impl Drop for Open {
            fn drop(&mut self) {
                CURRENT.with(|current| current.replace(self.0.outer.clone()));
                lock(&OPEN).retain(|session| !Arc::ptr_eq(session, &self.0));
                OPEN_COUNT.fetch_sub(1, Ordering::Relaxed);
            }
        }
        let outer = Self::current();
        // The new session resets the accelerators' own peaks.
        outer.as_ref().and_then(|outer| outer.with_log(|log| log.ledger.gauges.keep_peaks()));
        Meter::run(|meter| {
            let open = Open(Arc::new(Self {
                log: Mutex::new(Some(Log::new(Gauges::new(meter)))),
                thread: Thread::current(),
                outer,
                pass: AtomicU64::new(u64::MAX),
                names_read: AtomicU64::new(0),
            }));
            OPEN_COUNT.fetch_add(1, Ordering::Relaxed);
            lock(&OPEN).push(open.0.clone());
            CURRENT.with(|current| current.replace(Some(open.0.clone())));
            let result = step();
            let log = lock(&open.0.log).take();
            (result, log.map(summarize).unwrap_or_default())
        })
    }

    fn with_log<R>(&self, write: impl FnOnce(&mut Log) -> R) -> Option<R> {
        lock(&self.log).as_mut().map(write)
    }

    pub fn begin_run(&self, kernel: &Kernel<'_>) -> Option<RunId> {
        let names = Names::read_if_newer(&self.names_read);
        self.with_log(|log| {
            names.into_iter().for_each(|names| log.ledger.runs.names = names);
            log.begin_run(kernel)
        })
    }

    /// The operator has allocated or resized this tensor's storage.
    pub fn add_result(&self, run: RunId, facts: &TensorFacts) {
        self.with_log(|log| log.ledger.runs.add_result(&mut log.ledger.census, run, facts));
    }

    pub fn end_run(&self, run: RunId, cost: Cost) {
        self.with_log(|log| {
            log.ledger.runs.all[run].cost = cost;
            log.ledger.end_run(run);
        });
    }

    /// Autograd is saving a tensor on this thread, and no tape takes it.
    pub fn note_plain_save() {
        if OPEN_COUNT.load(Ordering::Relaxed) > 0
            && let Some(session) = Self::current()
        {
            session.with_log(|log| log.ledger.runs.note_save(sys::next_sequence()));
        }
    }

    /// A run of backward that this thread has started is over.
    pub fn note_end_of_backward() {
        let sessions = std::iter::successors(Self::current(), |session| session.outer.clone());
        sessions.for_each(|session| _ = session.with_log(|log| log.ledger.end_backward()));
    }

    pub fn has_policy(&self) -> bool {
        self.with_log(|log| !log.policies.is_empty()) == Some(true)
    }

    pub fn note_policy(&self, policy: &Policy, rule: Option<usize>) {
        self.with_log(|log| log.read(0, Event::Ruled(policy, rule)));
    }

    /// A call of a region begins, and runs as `spec` says.
    pub fn enter(self: Arc<Self>, spec: &Spec, rule: Option<String>) -> Account {
        let row = self.with_log(|log| log.row(spec, rule)).unwrap_or(0);
        let account = Account { session: self, row };
        account.emit(Event::Entered);
        account
    }
}

impl Account {
    pub fn emit(&self, event: Event<'_>) {
        self.session.with_log(|log| log.read(self.row, event));
    }

    /// What the census knows a storage as.
    pub fn entry_of(&self, storage: StorageId) -> Option<EntryId> {
        self.session.with_log(|log| log.ledger.census.find(storage))?
    }

    pub fn timer(&self, group: &str, activity: Activity, bytes: u64) -> Option<Timer> {
        self.session.with_log(|log| log.add_timer(group, activity, bytes))
    }

    pub fn begin_replay(&self, rerun: Rerun) -> Option<RunId> {
        self.session.with_log(|Log { ledger, .. }| {
            ledger.runs.in_backward |= rerun.in_backward;
            let moment = ledger.sample(None);
            ledger.runs.begin_replay(&ledger.census, rerun, self.row as u32, moment)
        })
    }

    /// `made` has each result, with what it was in forward.
    pub fn end_replay<'a>(
        &self,
        run: RunId,
        made: impl Iterator<Item = (&'a Storage, Option<EntryId>)>,
    ) {
        self.session.with_log(|Log { ledger, .. }| {
            made.for_each(|result| ledger.runs.add_replayed(&mut ledger.census, run, result));
            ledger.end_run(run);
        });
    }

    fn open(&self, log: &mut Log, bytes: u64) -> Arc<Charge> {
        let holding = log.ledger.holdings.len();
        log.ledger.holdings.push(Holding { row: self.row, bytes, kept: None, entry: None });
        Arc::new(Charge { account: self.clone(), holding })
    }

    /// Charges for a storage from forward. One that several regions hold is charged to the first.
    pub fn keep(
        &self,
        storage: &Storage,
        info: Option<Arc<ValueInfo>>,
        reason: Reason,
    ) -> Option<Arc<Charge>> {
        self.session.with_log(|log| {
            let known = log.ledger.by_storage.get(&storage.id());
            let known =
                known.and_then(|&known| log.ledger.holdings[known].kept.as_ref()?.charge.upgrade());
            known.and_then(|charge| charge.downcast().ok()).unwrap_or_else(|| {
                let charge = self.open(log, storage.bytes());
                log.ledger.by_storage.insert(storage.id(), charge.holding);
                log.ledger.holdings[charge.holding].kept = Some(Kept {
                    storage: storage.downgrade(),
                    charge: Arc::<Charge>::downgrade(&charge),
                    info,
                    reason,
                    is_for_backward: false,
                    was_swapped: false,
                });
                let is_copy = [reason::OVERWRITTEN, reason::BITS].contains(&reason);
                log.ledger.holdings[charge.holding].entry = (log.ledger.census.find(storage.id()))
                    .or_else(|| {
                        is_copy.then(|| log.ledger.add_buffer(charge.holding, storage, true))
                    });
                log.ledger.apply(charge.holding, Change::Moved(Whereabouts::Kept));
                charge
            })
        })
    }

    /// Charges for the result of a replay.
    pub fn recompute(&self, bytes: u64) -> Option<Arc<Charge>> {
        self.session.with_log(|log| {
            let charge = self.open(log, bytes);
            log.ledger.apply(charge.holding, Change::Moved(Whereabouts::Recomputed));
            charge
        })
    }
}

impl Charge {
    pub fn emit(&self, change: Change) {
        self.account.emit(Event::Held(self.holding, change));
    }

    /// Its value is in a buffer that remat has just allocated.
    pub fn rehouse(&self, buffer: &Storage, is_alone: bool) {
        self.account.emit(Event::Rehoused { holding: self.holding, buffer, is_alone });
    }

    pub fn confirm(&self) {
        self.emit(Change::Confirmed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.emit(Change::Moved(Whereabouts::Gone));
    }
}

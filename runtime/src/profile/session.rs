//! One call of `profile`.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use super::event::Event;
use super::gauges::Gauges;
use super::log::Log;
use super::names::Names;
use crate::lock::lock;
use crate::sys::{self, Meter, Metering, Node, Thread};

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
    outer: Option<Arc<Self>>,
    /// The latest run of backward that has reached one of its thread's nodes.
    pass: AtomicU64,
    /// How often `name_weights` had been called when the log last looked.
    names_read: AtomicU64,
}

/// Keeps a session current. A thread ends these in the reverse of their order.
pub(crate) struct OpenSession {
    session: Arc<Session>,
    _metering: Metering,
}

impl OpenSession {
    pub fn close(self) -> Log {
        lock(&self.session.log).take().expect("only this call takes the log")
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        CURRENT.with(|current| current.replace(self.session.outer.clone()));
        lock(&OPEN).retain(|session| !Arc::ptr_eq(session, &self.session));
        OPEN_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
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

    /// Makes a new session this thread's.
    pub fn open() -> OpenSession {
        let outer = Self::current();
        // The new session resets the accelerators' own peaks.
        outer.as_ref().and_then(|outer| outer.with_log(|log| log.timeline.gauges.keep_peaks()));
        let (meter, _metering) = Meter::start();
        let session = Arc::new(Self {
            log: Mutex::new(Some(Log::new(Gauges::new(meter)))),
            thread: Thread::current(),
            outer,
            pass: AtomicU64::new(u64::MAX),
            names_read: AtomicU64::new(0),
        });
        OPEN_COUNT.fetch_add(1, Ordering::Relaxed);
        lock(&OPEN).push(session.clone());
        CURRENT.with(|current| current.replace(Some(session.clone())));
        OpenSession { session, _metering }
    }

    pub(super) fn with_log<R>(&self, write: impl FnOnce(&mut Log) -> R) -> Option<R> {
        lock(&self.log).as_mut().map(write)
    }

    /// Tells it, and those around it, of something that belongs to no region.
    pub fn tell(&self, event: Event<'_>) {
        let names = Names::read_if_newer(&self.names_read);
        self.with_log(|log| {
            if let Some(names) = names {
                log.timeline.runs.names = names;
            }
            log.read(0, event);
        });
        // A policy and a saved value are on the innermost report alone.
        if let Some(outer) = &self.outer
            && !matches!(event, Event::Ruled(..) | Event::SavedPlainly)
        {
            outer.tell(event);
        }
    }

    /// The same for this thread's, if it has one.
    pub fn tell_current(event: Event<'_>) {
        if OPEN_COUNT.load(Ordering::Relaxed) > 0
            && let Some(session) = Self::current()
        {
            session.tell(event);
        }
    }
}

//! Threads and processes: which one runs, and what is safe as one ends or forks.

use std::cell::RefCell;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Once, PoisonError, RwLock, RwLockWriteGuard};

use super::ffi;
use crate::lock::wait_for_others;

/// A thread, by the number that autograd's nodes know it by. Numbers are not reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Thread(pub(super) u64);

impl Thread {
    pub fn current() -> Self {
        Self(ffi::remat_current_thread())
    }

    /// Runs `job` on this thread if that is waiting in backward, and otherwise on the caller's.
    pub fn run_if_waiting<R: Send>(self, job: impl FnOnce() -> R + Send) -> R {
        unsafe extern "C" fn call(job: *mut c_void) {
            // SAFETY: `job` is the closure below, whose owner waits meanwhile.
            unsafe { (*job.cast::<&mut (dyn FnMut() + Send)>())() }
        }
        let (mut job, mut result) = (Some(job), None);
        let mut run = || result = job.take().map(|job| catch_unwind(AssertUnwindSafe(job)));
        let mut run: &mut (dyn FnMut() + Send) = &mut run;
        // SAFETY: the shim calls the closure only before it returns, and the closure cannot unwind.
        let send = || unsafe { ffi::remat_hand_off(self.0, call, (&raw mut run).cast()) };
        if self == Self::current() || !wait_for_others(send) {
            run();
        }
        result.expect("the job has run").unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// Runs `job` on a thread that has just begun, and waits for it. If none can begin, `job` is leaked.
///
/// libtorch keeps its current streams in thread-locals, which may be gone when a thread-local of
/// ours, or of the program's, is destroyed.
pub(crate) fn on_new_thread<R: Send>(job: impl FnOnce() -> R + Send) -> Option<R> {
    let job = std::mem::ManuallyDrop::new(job);
    let run = || std::mem::ManuallyDrop::into_inner(job)();
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, run).ok()?;
        wait_for_others(|| thread.join().ok())
    })
}

/// Lets go of Python's lock for the length of `wait`, if this thread has it.
pub(super) fn without_gil(wait: &mut dyn FnMut()) {
    struct Retake(NonNull<c_void>);
    impl Drop for Retake {
        fn drop(&mut self) {
            // SAFETY: this thread has released this state, and takes it back once.
            unsafe { ffi::remat_python_retake(self.0.as_ptr()) }
        }
    }
    let _retake = NonNull::new(ffi::remat_python_release()).map(Retake);
    wait();
}

/// Whether this thread's thread-locals are being destroyed. A thread must ask once after it has
/// first used a device, so that the answer changes before libtorch's own thread-locals go.
pub(crate) fn thread_is_ending() -> bool {
    thread_local!(static SENTINEL: Box<u8> = Box::default());
    SENTINEL.try_with(|_| ()).is_err()
}

static FORKS: AtomicU64 = AtomicU64::new(0);
static FORK_GATE: RwLock<()> = RwLock::new(());

/// Rises at each fork, in the parent and in the child.
pub(crate) fn forks() -> u64 {
    thread_local!(static CLOSED: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) });
    extern "C" fn before() {
        let gate = FORK_GATE.write().unwrap_or_else(PoisonError::into_inner);
        FORKS.fetch_add(1, Ordering::Relaxed);
        let _ = CLOSED.try_with(|closed| closed.replace(Some(gate)));
    }
    extern "C" fn after() {
        let _ = CLOSED.try_with(RefCell::take);
    }
    unsafe extern "C" {
        safe fn pthread_atfork(
            before: extern "C" fn(),
            in_parent: extern "C" fn(),
            in_child: extern "C" fn(),
        ) -> i32;
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| _ = pthread_atfork(before, after, after));
    FORKS.load(Ordering::Relaxed)
}

/// Holds up any fork until `work` is over, since a child would inherit it half done.
pub(crate) fn between_forks<R>(work: impl FnOnce() -> R) -> R {
    let _gate = FORK_GATE.read().unwrap_or_else(PoisonError::into_inner);
    work()
}

//! Locks, and the order that they are taken in: a tape's, a thread's list of lanes, a lane's.
//!
//! Any other lock is a leaf: its holder takes no further one. None is held while an operator, a
//! callback or a wait for a disk or a device runs. For those three, both rules are checked as the program runs.
//!
//! Inside Python, taking or dropping a reference to a storage can need the GIL. So no thread keeps the
//! GIL while it waits for one of those three, and a leaf's holder does neither.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

pub(crate) const TAPE: u8 = 1;
pub(crate) const LANES: u8 = 2;
pub(crate) const LANE: u8 = 4;

// The ranks of the locks that this thread holds, as bits.
thread_local!(static HELD: Cell<u8> = const { Cell::new(0) });

/// Takes a leaf. A panic in one step must not fail later ones, so poisoning is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

type Around = fn(&mut dyn FnMut());

/// Runs a wait without the GIL.
pub(crate) static AROUND_WAITS: OnceLock<Around> = OnceLock::new();

/// Runs a wait for another thread, which may need the GIL before it is done.
#[cold]
pub(crate) fn wait_for_others<R>(wait: impl FnOnce() -> R) -> R {
    let Some(around) = AROUND_WAITS.get() else { return wait() };
    let (mut wait, mut result) = (Some(wait), None);
    around(&mut || result = wait.take().map(|wait| wait()));
    result.expect("the wait has run")
}

pub(crate) fn is_none_held() -> bool {
    HELD.get() == 0
}

#[track_caller]
pub(crate) fn assert_none_held() {
    assert!(is_none_held(), "a lock is held where other work may wait or call back");
}

/// A mutex with a place in the order.
#[derive(Default)]
pub(crate) struct Ranked<T, const RANK: u8> {
    mutex: Mutex<T>,
    changed: Condvar,
    /// Changed only under the mutex. A signal that nobody waits for would cost a system call.
    waiters: AtomicU32,
}

pub(crate) struct Guard<'a, T, const RANK: u8> {
    lock: &'a Ranked<T, RANK>,
    /// `None` only inside [`Self::unlocked`].
    guard: Option<MutexGuard<'a, T>>,
}

impl<T, const RANK: u8> Ranked<T, RANK> {
    pub fn new(value: T) -> Self {
        Self { mutex: Mutex::new(value), changed: Condvar::new(), waiters: AtomicU32::new(0) }
    }

    pub fn lock(&self) -> Guard<'_, T, RANK> {
        let mut guard = Guard { lock: self, guard: None };
        guard.acquire();
        guard
    }
}

impl<T, const RANK: u8> Guard<'_, T, RANK> {
    fn acquire(&mut self) {
        assert!(HELD.get() < RANK, "locks were taken out of order");
        let mutex = &self.lock.mutex;
        self.guard = Some(mutex.try_lock().ok().unwrap_or_else(|| wait_for_others(|| lock(mutex))));
        HELD.set(HELD.get() | RANK);
    }

    fn release(&mut self) {
        if self.guard.take().is_some() {
            HELD.set(HELD.get() & !RANK);
        }
    }

    /// Lets go for the length of `work`, during which anything may change.
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        struct Retake<'g, 'a, T, const RANK: u8>(&'g mut Guard<'a, T, RANK>);
        impl<T, const RANK: u8> Drop for Retake<'_, '_, T, RANK> {
            fn drop(&mut self) {
                self.0.acquire();
            }
        }
        self.release();
        let _retake = Retake(self);
        work()
    }

    /// Lets go until another holder calls [`Self::notify`].
    pub fn wait(&mut self) {
        let Ranked { changed, waiters, .. } = self.lock;
        waiters.fetch_add(1, Ordering::Relaxed);
        let wait = |guard| changed.wait(guard).unwrap_or_else(PoisonError::into_inner);
        self.guard = self.guard.take().map(|guard| wait_for_others(|| wait(guard)));
        waiters.fetch_sub(1, Ordering::Relaxed);
    }

    pub fn notify(&self) {
        if self.lock.waiters.load(Ordering::Relaxed) > 0 {
            self.lock.changed.notify_all();
        }
    }
}

impl<T, const RANK: u8> Drop for Guard<'_, T, RANK> {
    fn drop(&mut self) {
        self.release();
    }
}

impl<T, const RANK: u8> std::ops::Deref for Guard<'_, T, RANK> {
    type Target = T;

    fn deref(&self) -> &T {
        self.guard.as_ref().expect("the lock is held")
    }
}

impl<T, const RANK: u8> std::ops::DerefMut for Guard<'_, T, RANK> {
    fn deref_mut(&mut self) -> &mut T {
        self.guard.as_mut().expect("the lock is held")
    }
}

#[cfg(test)]
mod tests {
    use std::panic::catch_unwind;

    use super::*;

    #[test]
    fn a_wrong_order_and_work_under_a_lock_are_caught() {
        let (tape, lane) = (Ranked::<(), TAPE>::default(), Ranked::<(), LANE>::default());
        drop((tape.lock(), lane.lock()));
        assert!(catch_unwind(|| drop((lane.lock(), tape.lock()))).is_err());
        assert!(catch_unwind(|| drop((tape.lock(), assert_none_held()))).is_err());
        tape.lock().unlocked(assert_none_held);
        assert_none_held();
    }
}

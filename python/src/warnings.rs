//! Carries warnings to Python. The engine gives them on any thread and under its locks, where no Python
//! code may run, so they wait here for the next edge of a region or for the main thread's next line.

use std::collections::VecDeque;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

type Site = Option<(&'static str, u32)>;
/// The key of its cause, its site, and its text.
type Warning = (u64, Site, String);

static IS_SCHEDULED: AtomicBool = AtomicBool::new(false);

fn waiting() -> MutexGuard<'static, VecDeque<Warning>> {
    static WAITING: Mutex<VecDeque<Warning>> = Mutex::new(VecDeque::new());
    WAITING.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn queue(key: u64, site: Site, text: &dyn Fn() -> String) {
    if waiting().iter().any(|warning| warning.0 == key) {
        return;
    }
    let warning = (key, site, text());
    waiting().push_back(warning);
    if !IS_SCHEDULED.swap(true, Ordering::Relaxed) {
        // SAFETY: neither function needs the GIL.
        let is_scheduled = unsafe {
            ffi::Py_IsInitialized() != 0
                && ffi::Py_AddPendingCall(Some(on_main_thread), std::ptr::null_mut()) == 0
        };
        IS_SCHEDULED.fetch_and(is_scheduled, Ordering::Relaxed);
    }
}

extern "C" fn on_main_thread(_: *mut c_void) -> c_int {
    IS_SCHEDULED.store(false, Ordering::Relaxed);
    let call = |py: Python<'_>| deliver(py).map_err(|error| error.restore(py)).map_or(-1, |()| 0);
    Python::try_attach(call).unwrap_or(0)
}

pub fn deliver(py: Python<'_>) -> PyResult<()> {
    static DELIVER: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if waiting().is_empty() {
        return Ok(());
    }
    DELIVER.import(py, "remat._warnings", "deliver")?.call0().map(drop)
}

#[pyfunction]
pub fn take_warning() -> Option<Warning> {
    waiting().pop_front()
}

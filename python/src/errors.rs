//! Turns the engine's errors and panics into Python's exceptions.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use pyo3::exceptions::{PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use remat::__private::{environment_error, is_out_of_memory, os_error};

/// Calls into the engine. pyo3 would raise a panic as a `PanicException`, which is no `Exception`.
pub fn contain<R>(py: Python<'_>, call: impl FnOnce() -> R) -> PyResult<R> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        of_panic(py, text.unwrap_or("remat: internal error")).unwrap_or_else(|other| other)
    })
}

fn of_panic(py: Python<'_>, text: &str) -> PyResult<PyErr> {
    let message = text.to_owned();
    Ok(match environment_error(text).map(|error| os_error(&error)) {
        Some(Some(number)) => PyOSError::new_err((number, message)),
        Some(None) => PyValueError::new_err(message),
        None if is_out_of_memory(text) => {
            PyErr::from_value(py.import("torch")?.call_method1("OutOfMemoryError", (message,))?)
        }
        None => PyRuntimeError::new_err(message),
    })
}

pub fn bad_value(error: remat::Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// As `open` would raise it, if the file could not be read.
pub fn bad_file(py: Python<'_>, error: remat::Error, path: &Path) -> PyErr {
    let Some(number) = os_error(&error) else { return bad_value(error) };
    match py.import("os").and_then(|os| os.call_method1("strerror", (number,))) {
        Ok(cause) => PyOSError::new_err((number, cause.unbind(), path.as_os_str().to_owned())),
        Err(other) => other,
    }
}

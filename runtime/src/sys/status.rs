//! What the shim's functions return.

use std::ffi::CStr;
use std::ptr::NonNull;

use super::ffi;

/// A failure's message. It becomes a C++ exception, and so one of tch's errors.
pub(crate) type Failure = String;

/// `shim/error.cpp` gives this mark, and goes by it when it throws. So a failure keeps its type inside
/// any text that quotes it.
pub(crate) fn is_out_of_memory(failure: &str) -> bool {
    failure.contains("[out of memory]")
}

pub(super) fn last_error() -> Failure {
    // SAFETY: the shim returns this thread's own string, which stays until its next failure.
    unsafe { CStr::from_ptr(ffi::remat_last_error()) }.to_string_lossy().into_owned()
}

pub(super) fn check(succeeded: bool) -> Result<(), Failure> {
    if succeeded { Ok(()) } else { Err(last_error()) }
}

pub(super) fn check_pointer<T>(pointer: *mut T) -> Result<NonNull<T>, Failure> {
    NonNull::new(pointer).ok_or_else(last_error)
}

/// Views an array that C++ owns, whose pointer may be null if it is empty.
///
/// # Safety
///
/// Unless `length` is zero, `start` points to that many items, which stay unchanged for `'a`.
pub(super) unsafe fn array<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

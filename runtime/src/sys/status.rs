//! What the shim's functions return.

use std::ffi::CStr;
use std::ptr::NonNull;

use super::ffi;

/// What `shim/unstable/out_of_memory.cpp` puts before such a message. It goes by this again when it throws.
pub(crate) const OUT_OF_MEMORY: &str = "[out of memory]";
/// What libtorch's caching allocator says when it fails.
const ALLOCATORS_WORDS: &str = "Tried to allocate";

/// It becomes a C++ exception, and so one of tch's errors.
#[derive(Clone, Debug, PartialEq, Eq, displaydoc::Display)]
#[displaydoc("{message}")]
pub(crate) struct Failure {
    message: String,
    shortage: Option<Shortage>,
}

/// Where memory has run out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    /// In an accelerator's allocator, which has emptied its cache first.
    Allocator,
    /// cuBLAS, cuDNN and a kernel that is being loaded ask the driver, which has none of that cache.
    Elsewhere,
}

impl Failure {
    pub fn shortage(&self) -> Option<Shortage> {
        self.shortage
    }

    /// The same failure, in a message that quotes this one.
    pub fn explain(self, quote: impl FnOnce(&str) -> String) -> Self {
        Self { message: quote(&self.message), ..self }
    }
}

impl<T: Into<String>> From<T> for Failure {
    fn from(message: T) -> Self {
        Self { message: message.into(), shortage: None }
    }
}

pub(super) fn last_error() -> Failure {
    // SAFETY: the shim returns this thread's own string, which stays until its next failure.
    let message = unsafe { CStr::from_ptr(ffi::remat_last_error()) }.to_string_lossy().into_owned();
    let place =
        if message.contains(ALLOCATORS_WORDS) { Shortage::Allocator } else { Shortage::Elsewhere };
    Failure { shortage: message.starts_with(OUT_OF_MEMORY).then_some(place), message }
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

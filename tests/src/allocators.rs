//! libtorch's CPU allocator as other libraries see it, and the process's memory as the system does.

use std::ffi::c_void;

use crate::native::{Status, output};

unsafe extern "C" {
    safe fn native_own_allocator_set();
    safe fn native_default_allocator_set();
    safe fn native_own_allocator_unset();
    safe fn native_own_allocator_calls() -> u64;
    fn native_raw_allocate(bytes: usize, result: *mut *mut c_void) -> Status;
    fn native_raw_free(block: *mut c_void);
    safe fn native_profiler_reports(body: extern "C" fn()) -> Reports;
    safe fn remat_cpu_tensor_bytes() -> u64;
}

/// The bytes of all CPU tensors. libtorch keeps no such count, so this asks the shim's wrapper
/// around its allocator.
pub fn cpu_tensor_bytes() -> u64 {
    remat_cpu_tensor_bytes()
}

/// Runs `body` with an allocator of the program's own, which is `malloc` as libtorch uses it.
/// Returns how often that was asked. Calls must not nest.
pub fn with_own_allocator(body: impl FnOnce()) -> u64 {
    let before = native_own_allocator_calls();
    native_own_allocator_set();
    body();
    native_own_allocator_unset();
    native_own_allocator_calls() - before
}

/// Runs `body` with libtorch's own allocator, as in a program that does not link remat.
pub fn with_default_allocator<R>(body: impl FnOnce() -> R) -> R {
    native_default_allocator_set();
    let result = body();
    native_own_allocator_unset();
    result
}

/// Memory as oneDNN takes it: a bare pointer, freed by whichever allocator is current by then.
pub struct RawBlock(*mut c_void);

impl RawBlock {
    /// Allocates it, and writes all of it.
    pub fn new(bytes: usize) -> Self {
        // SAFETY: the function writes the address of that many bytes.
        unsafe {
            let block = output(|result| native_raw_allocate(bytes, result));
            block.write_bytes(1, bytes);
            Self(block)
        }
    }
}

impl Drop for RawBlock {
    fn drop(&mut self) {
        // SAFETY: this is the block's only owner.
        unsafe { native_raw_free(self.0) }
    }
}

/// The bytes that libtorch's profiler has been told of.
#[derive(Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Reports {
    /// Of new blocks.
    pub allocated: i64,
    /// Of freed blocks.
    pub freed: i64,
    /// Of blocks for which there was no memory.
    pub refused: i64,
}

/// What libtorch's profiler hears while `body` runs.
pub fn profiler_reports(body: extern "C" fn()) -> Reports {
    native_profiler_reports(body)
}

/// A size from `/proc/self/status`, such as `VmRSS`, in bytes.
pub fn process_bytes(key: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).unwrap();
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

/// How far `body` raises the resident size at its highest, in bytes.
pub fn resident_rise(body: impl FnOnce()) -> u64 {
    // Forgets the highest size so far.
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = process_bytes("VmRSS");
    body();
    process_bytes("VmHWM").saturating_sub(before)
}

/// Runs `body` with `room` bytes of address space beyond what the process has now.
pub fn with_address_space<R>(room: u64, body: impl FnOnce() -> R) -> R {
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the limit outlives the call.
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut old) }, 0);
    // SAFETY: as above.
    let set = |limit| assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &raw const limit) }, 0);
    set(libc::rlimit { rlim_cur: process_bytes("VmSize") + room, ..old });
    let result = body();
    set(old);
    result
}

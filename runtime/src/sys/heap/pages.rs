//! Where the arena gets its pages. jemalloc's own way reserves address space ahead of need, and
//! never gives any back. These hooks map only what is asked for, and unmap what is given up.

use std::ffi::{c_uint, c_void};
use std::fs::File;
use std::io::Read;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Resource, getrlimit};

/// From this size on, a mapping asks for huge pages, which take far less time to fault in.
const HUGE_PAGES_FROM: usize = 2 << 20;

/// This close to a limit on address space, jemalloc gets no more pages. Its index of them grows by 6 MiB
/// or more, for good, when they happen to lie in another GiB of addresses.
const NEAR_LIMIT: usize = 64 << 20;

static MAPPED: AtomicUsize = AtomicUsize::new(0);

type Address = *mut c_void;

/// jemalloc's `extent_hooks_t`. Each `bool` that a hook returns says that it has failed.
#[repr(C)]
pub(super) struct Hooks {
    map: extern "C" fn(&Self, Address, usize, usize, &mut bool, &mut bool, c_uint) -> Address,
    unmap: unsafe extern "C" fn(&Self, Address, usize, bool, c_uint) -> bool,
    /// Destroying, committing, decommitting and two kinds of purging.
    unsupported: [Option<extern "C" fn()>; 5],
    split: extern "C" fn(&Self, Address, usize, usize, usize, bool, c_uint) -> bool,
    merge: extern "C" fn(&Self, Address, usize, Address, usize, bool, c_uint) -> bool,
}
const _: () = assert!(size_of::<Hooks>() == size_of::<tikv_jemalloc_sys::extent_hooks_t>());

pub(super) static HOOKS: Hooks = Hooks { map, unmap, unsupported: [None; 5], split, merge };

/// The bytes that are mapped for blocks, whether in use or free.
pub(super) fn mapped() -> usize {
    MAPPED.load(Ordering::Relaxed)
}

pub(super) fn size() -> usize {
    // SAFETY: this only reads a constant of the system.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The bytes that the process may still map, if there is a limit. It allocates nothing, since there
/// may be none.
pub(super) fn address_space_left() -> Option<usize> {
    let limit = usize::try_from(getrlimit(Resource::As).current?).ok()?;
    let taken = || {
        let mut text = [0; 32];
        let length = File::open("/proc/self/statm").ok()?.read(&mut text).ok()?;
        str::from_utf8(&text[..length]).ok()?.split(' ').next()?.parse::<usize>().ok()
    };
    Some(taken().map_or(0, |pages| limit.saturating_sub(pages * size())))
}

extern "C" fn map(
    _: &Hooks,
    wanted: Address,
    bytes: usize,
    alignment: usize,
    is_zero: &mut bool,
    is_needed_now: &mut bool,
    _: c_uint,
) -> Address {
    // When a reservation is refused, jemalloc asks again for just what it needs.
    if !*is_needed_now || !wanted.is_null() {
        return ptr::null_mut();
    }
    *is_zero = true;
    // Only jemalloc's own records are aligned to more than a page. They stay for good.
    if alignment > size() {
        let start = map_anywhere(bytes.saturating_add(alignment - size()));
        return start.map_or(ptr::null_mut(), |start| {
            start.as_ptr().map_addr(|address| address.next_multiple_of(alignment))
        });
    }
    if address_space_left().is_some_and(|left| left < bytes.saturating_add(NEAR_LIMIT)) {
        return ptr::null_mut();
    }
    map_for_blocks(bytes).map_or(ptr::null_mut(), NonNull::as_ptr)
}

fn map_anywhere(bytes: usize) -> Option<NonNull<c_void>> {
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping replaces no other.
    let start = unsafe { libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0) };
    NonNull::new(start).filter(|_| start != libc::MAP_FAILED)
}

/// `bytes` is a whole number of pages.
pub(super) fn map_for_blocks(bytes: usize) -> Option<NonNull<c_void>> {
    let start = map_anywhere(bytes)?;
    if bytes >= HUGE_PAGES_FROM {
        // SAFETY: the range is the new mapping, and the advice changes none of its contents.
        unsafe { libc::madvise(start.as_ptr(), bytes, libc::MADV_HUGEPAGE) };
    }
    MAPPED.fetch_add(bytes, Ordering::Relaxed);
    Some(start)
}

/// # Safety
///
/// The pages come from [`map`], and nothing uses them.
unsafe extern "C" fn unmap(_: &Hooks, start: Address, bytes: usize, _: bool, _: c_uint) -> bool {
    // SAFETY: the caller's promise.
    unsafe { give_back(start, bytes) }
}

/// Returns whether it has failed.
///
/// # Safety
///
/// The pages come from [`map_for_blocks`], and nothing uses them.
pub(super) unsafe fn give_back(start: Address, bytes: usize) -> bool {
    // SAFETY: the caller's promise.
    let has_failed = unsafe { libc::munmap(start, bytes) } != 0;
    if !has_failed {
        MAPPED.fetch_sub(bytes, Ordering::Relaxed);
    }
    has_failed
}

// Any range of pages can be unmapped, however it was mapped.

extern "C" fn split(
    _: &Hooks,
    _: Address,
    _: usize,
    _: usize,
    _: usize,
    _: bool,
    _: c_uint,
) -> bool {
    false
}

extern "C" fn merge(
    _: &Hooks,
    _: Address,
    _: usize,
    _: Address,
    _: usize,
    _: bool,
    _: c_uint,
) -> bool {
    false
}

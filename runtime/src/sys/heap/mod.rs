//! A heap for CPU tensors alone, so that resident memory follows them.
//!
//! In glibc's heap, graph nodes lie between the tensors and leave gaps that no tensor fits again.
//! Here tensors have a jemalloc arena to themselves. It keeps freed pages for the next tensors, but
//! not so many that they would raise the process's peak.

mod arena;
mod pages;

use std::cell::RefCell;
use std::ffi::{CStr, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, Once};

use rustc_hash::FxHashMap;

use crate::lock::lock;
use arena::Arena;

/// Smaller blocks stay with `malloc`, which is faster for them, and where threads share no lock.
const SMALLEST_BLOCK: usize = 32 << 10;
/// The freed bytes that may always stay mapped.
const SPARE: usize = 8 << 20;

/// Under a limit, this much address space is kept from tensors while there is a [`Headroom`].
const HEADROOM: usize = 6 << 20;

static HEADROOMS: AtomicUsize = AtomicUsize::new(0);
static HEAP: Mutex<Option<Heap>> = Mutex::new(None);

/// While one lives, a tensor's allocation fails before `malloc` does. The first can be tried again,
/// but much code crashes on the second.
pub(crate) struct Headroom(());

impl Headroom {
    pub fn new() -> Self {
        HEADROOMS.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for Headroom {
    fn drop(&mut self) {
        HEADROOMS.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Clone, Copy)]
struct Block {
    size: usize,
    /// Otherwise it has pages of its own, as blocks do near a limit on address space.
    is_in_arena: bool,
}

struct Heap {
    arena: Arena,
    /// By their addresses.
    blocks: FxHashMap<usize, Block>,
    used: usize,
    /// The most that was used, less what jemalloc has since found idle and unmapped.
    peak: usize,
    /// How far use has fallen below the peak: what a step needs, without the weights.
    swing: usize,
    /// Bytes freed since the last look at the address space, which takes system calls.
    unchecked: usize,
}

impl Heap {
    fn allocate(&mut self, bytes: usize, alignment: usize) -> Option<NonNull<c_void>> {
        self.blocks.try_reserve(1).ok()?;
        let mapped = pages::mapped();
        let in_arena = self.arena.allocate(bytes, alignment).or_else(|| {
            self.arena.unmap_free_pages();
            self.arena.allocate(bytes, alignment)
        });
        let (block, size) = in_arena.or_else(|| {
            let size = bytes.checked_next_multiple_of(pages::size())?;
            Some((pages::map_for_blocks(size)?, size))
        })?;
        self.blocks.insert(block.addr().get(), Block { size, is_in_arena: in_arena.is_some() });
        self.used += size;
        self.follow(mapped);
        // New pages are not resident until they are written, so the old ones go in time.
        if pages::mapped() > mapped.max(self.peak + self.swing / 10 + SPARE) {
            self.arena.unmap_free_pages();
        }
        Some(block)
    }

    fn free(&mut self, block: NonNull<c_void>) -> bool {
        let Some(Block { size, is_in_arena }) = self.blocks.remove(&block.addr().get()) else {
            return false;
        };
        let mapped = pages::mapped();
        // SAFETY: the block goes back to where it came from, and has just left the list of those in use.
        unsafe {
            if is_in_arena {
                self.arena.free(block)
            } else {
                _ = pages::give_back(block.as_ptr(), size)
            }
        }
        self.used -= size;
        self.follow(mapped);

        // Under a limit, what stays mapped here is denied to the rest of the program.
        self.unchecked += size;
        let idle = pages::mapped().saturating_sub(self.used);
        if self.unchecked > SPARE / 4 && idle > SPARE {
            self.unchecked = 0;
            if pages::address_space_left().is_some_and(|left| idle > left / 16) {
                self.arena.unmap_free_pages();
            }
        }
        true
    }

    /// Whether even without its idle pages the heap leaves less than the headroom.
    fn is_too_large(&mut self) -> bool {
        let is_short = || pages::address_space_left().is_some_and(|left| left < HEADROOM);
        HEADROOMS.load(Ordering::Relaxed) > 0 && is_short() && {
            self.arena.unmap_free_pages();
            is_short()
        }
    }

    /// Brings the peak up to date after a call to the arena, before which `mapped` bytes were.
    fn follow(&mut self, mapped: usize) {
        let unmapped = mapped.saturating_sub(pages::mapped());
        self.peak = self.peak.saturating_sub(unmapped).max(self.used);
        self.swing = self.swing.saturating_sub(unmapped).max(self.peak - self.used);
    }
}

/// The twin of `Heap` in `shim/heap.cpp`.
#[repr(C)]
struct Functions {
    allocate: extern "C" fn(usize, usize, &mut bool) -> *mut c_void,
    free: unsafe extern "C" fn(*mut c_void) -> bool,
}
const _: () = assert!(size_of::<Functions>() == 2 * size_of::<usize>());

unsafe extern "C" {
    safe fn remat_cpu_allocator_is_default() -> bool;
    safe fn remat_heap_install(functions: Functions);
}

extern "C" fn allocate(bytes: usize, alignment: usize, is_refused: &mut bool) -> *mut c_void {
    if bytes < SMALLEST_BLOCK {
        return ptr::null_mut();
    }
    let mut heap = lock(&HEAP);
    let Some(heap) = heap.as_mut() else { return ptr::null_mut() };
    let mapped = pages::mapped();
    let block = heap.allocate(bytes, alignment);
    // Reading the address space takes system calls, so it waits until the heap has changed.
    let is_in_arena = block.is_some_and(|block| heap.blocks[&block.addr().get()].is_in_arena);
    *is_refused = (!is_in_arena || pages::mapped() != mapped) && heap.is_too_large();
    if *is_refused {
        if let Some(block) = block {
            heap.free(block);
        }
        heap.arena.unmap_free_pages();
    }
    block.filter(|_| !*is_refused).map_or(ptr::null_mut(), NonNull::as_ptr)
}

/// # Safety
///
/// Nothing may use the block afterwards.
unsafe extern "C" fn free(block: *mut c_void) -> bool {
    lock(&HEAP).as_mut().zip(NonNull::new(block)).is_some_and(|(heap, block)| heap.free(block))
}

/// What the heap has taken from the system, and can give to new tensors.
pub(crate) fn idle_bytes() -> u64 {
    lock(&HEAP).as_ref().map_or(0, |heap| pages::mapped().saturating_sub(heap.used) as u64)
}

/// Gives those bytes back, for `malloc` to have.
pub(crate) fn release_idle() {
    if let Some(heap) = &*lock(&HEAP) {
        heap.arena.unmap_free_pages();
    }
}

/// Has later CPU tensors use the heap, unless the program has an allocator or a `malloc` of its own.
pub(super) fn install() {
    static INSTALLED: Once = Once::new();
    INSTALLED.call_once(|| {
        if !remat_cpu_allocator_is_default() || !malloc_is_glibcs() {
            return;
        }
        let Some(arena) = Arena::new() else { return };
        let blocks = FxHashMap::default();
        *lock(&HEAP) = Some(Heap { arena, blocks, used: 0, peak: 0, swing: 0, unchecked: 0 });
        lock_during_forks();
        remat_heap_install(Functions { allocate, free });
    });
}

fn malloc_is_glibcs() -> bool {
    let library_of = |name: &CStr| {
        let mut found = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: the name is a C string, and `dladdr` fills in `found` unless it returns zero.
        unsafe {
            let symbol = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            (libc::dladdr(symbol, found.as_mut_ptr()) != 0).then(|| found.assume_init().dli_fbase)
        }
    };
    library_of(c"posix_memalign") == library_of(c"gnu_get_libc_version")
}

/// A child must not inherit the lock from a thread that it does not have.
///
/// A fork runs the newest handler first. So it waits for swap's copies, which free tensors, then
/// takes this lock, and then jemalloc's, in the order in which any other thread does.
fn lock_during_forks() {
    type Held = RefCell<Option<MutexGuard<'static, Option<Heap>>>>;
    thread_local!(static HELD: Held = const { RefCell::new(None) });
    extern "C" fn before() {
        let _ = HELD.try_with(|held| held.replace(Some(lock(&HEAP))));
    }
    extern "C" fn after() {
        let _ = HELD.try_with(RefCell::take);
    }
    // SAFETY: the handlers live as long as the code does, and do not unwind.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}

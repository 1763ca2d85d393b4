//! The calls from libtorch into Rust. No panic crosses them.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::OnceLock;

use rustc_hash::FxHashSet;

use super::operator::{self, Description};
use super::status::{check, last_error};
use super::{
    Device, Failure, Invocation, Placed, Request, Spare, Storage, StorageId, StorageRef, Stream,
    TensorFacts, Thread, Tries, ffi,
};

/// What the engine does when libtorch calls.
pub(crate) trait Hooks {
    /// What stands in for a saved tensor.
    type Pack: Send + Sync;

    /// An operator is about to run on a recording thread. This must run it, or fail.
    fn record(invocation: Invocation<'_>) -> Result<(), Failure>;
    fn wants_saved() -> bool;
    fn pack(saved: &Saved) -> Result<Self::Pack, Failure>;
    fn unpack(pack: &Self::Pack, unpacking: Unpacking<'_>) -> Result<Placed, Failure>;
    /// Someone is taking a mutable pointer to a watched storage. Its contents are still the old ones.
    /// Unless the write `is_on_current_stream`, it may be queued on any.
    fn before_write(storage: &Storage, is_on_current_stream: bool);
    fn pass_begins(id: u64, pass: &Pass);
    /// An error fails that run of backward.
    fn pass_ends(id: u64) -> Result<(), Failure>;
    /// An operator or an allocation on these devices has failed. `Ok` has it tried again.
    fn after_failure(cause: Failure, devices: &[Device], tries: &mut Tries) -> Result<(), Failure>;
    /// An operator that cannot be tried again has run out of memory.
    fn ran_out_for_good(device: Device);
    /// Offers a block for a request, which may come inside any operator and on any thread. With `None`, the
    /// allocator chooses.
    fn place(request: &Request) -> Option<Spare>;
    /// The allocator has no free block for that.
    fn before_growth(request: &Request);
}

/// A saved tensor is being asked for.
#[derive(Clone, Copy)]
pub(crate) struct Unpacking<'a> {
    /// It has been written in place since it was saved.
    pub is_changed: bool,
    /// Its storage now, which `set_data` may have replaced, if it is still alive.
    pub present: Option<&'a Storage>,
    /// What asks is not one of libtorch's own formulas.
    pub may_write: bool,
}

/// A tensor that autograd is saving.
#[repr(transparent)]
pub(crate) struct Saved(ffi::Saved);

impl Saved {
    pub fn facts(&self) -> &TensorFacts {
        // SAFETY: the wrapper is transparent.
        unsafe { &*(&raw const self.0.facts).cast() }
    }

    pub fn stream(&self) -> Stream {
        self.0.stream
    }

    /// The sequence number of the node that saves it.
    pub fn sequence(&self) -> u64 {
        self.0.sequence
    }

    /// Whether it is a trainable weight or a view of one.
    pub fn is_parameter(&self) -> bool {
        self.0.is_parameter
    }

    /// Whether backward may reach past its elements, as a custom function can.
    pub fn may_read_storage(&self) -> bool {
        self.0.may_read_storage
    }
}

/// One run of backward.
pub(crate) struct Pass(*const ffi::Pass);

impl Pass {
    pub fn keeps_graph(&self) -> bool {
        // SAFETY: a `Pass` exists only during the call that was given the pointer.
        unsafe { ffi::remat_pass_keeps_graph(self.0) }
    }

    /// The storages of the weights that it reaches, and that have no gradient.
    pub fn bare_weights(&self) -> FxHashSet<StorageId> {
        unsafe extern "C" fn add(set: *mut c_void, storage: *const ffi::StorageImpl) {
            // SAFETY: `set` is the one below.
            unsafe { (*set.cast::<FxHashSet<StorageId>>()).insert(StorageId(storage.addr())) };
        }
        let mut set = FxHashSet::default();
        // SAFETY: a `Pass` exists only during the call that was given the pointer.
        unsafe { ffi::remat_pass_bare_weights(self.0, (&raw mut set).cast(), add) };
        set
    }

    /// The nodes that it may run, in rising order: each one's thread and sequence number.
    pub fn nodes(&self) -> Vec<(Thread, u64)> {
        self.list(false)
    }

    /// Those of them that TorchScript's optimiser has made out of many operators.
    pub fn optimised_nodes(&self) -> Vec<(Thread, u64)> {
        self.list(true)
    }

    fn list(&self, only_optimised: bool) -> Vec<(Thread, u64)> {
        unsafe extern "C" fn push(list: *mut c_void, thread: u64, sequence: u64) {
            // SAFETY: `list` is the vector below.
            unsafe { (*list.cast::<Vec<(Thread, u64)>>()).push((Thread(thread), sequence)) }
        }
        let mut list = Vec::<(Thread, u64)>::new();
        // SAFETY: a `Pass` exists only during the call that was given the pointer.
        unsafe { ffi::remat_pass_nodes(self.0, only_optimised, (&raw mut list).cast(), push) };
        list.sort_unstable();
        list
    }
}

/// The run of backward that this thread is working for.
pub(crate) fn current_pass() -> Option<u64> {
    u64::try_from(ffi::remat_current_pass()).ok()
}

/// Connects the hooks to libtorch, once for the process.
pub(crate) fn install<H: Hooks>() -> Result<(), &'static Failure> {
    static INSTALLED: OnceLock<Result<(), Failure>> = OnceLock::new();
    let install = || {
        super::heap::install();
        crate::lock::AROUND_WAITS.get_or_init(|| super::process::without_gil);
        check(ffi::remat_install(&ffi::Handlers {
            describe,
            record: record::<H>,
            wants_saved: wants_saved::<H>,
            pack: pack::<H>,
            unpack: unpack::<H>,
            release: release::<H>,
            before_write: before_write::<H>,
            pass_begins: pass_begins::<H>,
            pass_ends: pass_ends::<H>,
            out_of_memory: out_of_memory::<H>,
            ran_out_for_good: ran_out_for_good::<H>,
            place: place::<H>,
            before_growth: before_growth::<H>,
        }))
    };
    INSTALLED.get_or_init(install).as_ref().map(|()| ffi::remat_follow_python())
}

/// Runs a hook. On an error or a panic, leaves the message for the shim to throw.
fn contain<R>(hook: impl FnOnce() -> Result<R, Failure>) -> Option<R> {
    let result = catch_unwind(AssertUnwindSafe(hook)).unwrap_or_else(|panic| {
        Err(format!("remat: internal error: {}", crate::error::panic_message(&*panic)).into())
    });
    let text = result.map_err(|failure| failure.to_string());
    // SAFETY: the shim copies the text.
    text.map_err(|text| unsafe { ffi::remat_set_error(text.as_ptr(), text.len()) }).ok()
}

fn notify(hook: impl FnOnce()) {
    contain(|| {
        hook();
        Ok(())
    });
}

unsafe extern "C" fn describe(op: *const ffi::OperatorHandle) -> *const c_void {
    // SAFETY: the shim passes a live handle.
    ptr::from_ref(unsafe { operator::describe(op) }).cast()
}

unsafe extern "C" fn record<H: Hooks>(known: *const c_void, raw: *mut ffi::Invocation) -> bool {
    // SAFETY: the shim passes what `describe` returned, and an invocation that has not run.
    let invocation = unsafe { Invocation::new(raw, &*known.cast::<Description>()) };
    contain(|| H::record(invocation)).is_some()
}

extern "C" fn wants_saved<H: Hooks>() -> bool {
    H::wants_saved()
}

unsafe extern "C" fn pack<H: Hooks>(saved: *const ffi::Saved) -> *mut c_void {
    // SAFETY: the shim passes a live struct, and the wrapper is transparent.
    let saved = unsafe { &*saved.cast::<Saved>() };
    contain(|| H::pack(saved)).map_or(ptr::null_mut(), |pack| Box::into_raw(Box::new(pack)).cast())
}

unsafe extern "C" fn unpack<H: Hooks>(
    pack: *mut c_void,
    is_changed: bool,
    present: *mut ffi::StorageImpl,
    may_write: bool,
) -> ffi::Placed {
    // SAFETY: the shim passes what `pack` returned and has not released, and keeps `present` alive.
    let (pack, present) = unsafe { (&*pack.cast::<H::Pack>(), StorageRef::new(present)) };
    let unpacking = Unpacking { is_changed, present: present.as_deref(), may_write };
    match contain(|| H::unpack(pack, unpacking)) {
        Some(Placed { storage, shift }) => ffi::Placed { storage: storage.into_raw(), shift },
        None => ffi::Placed { storage: ptr::null_mut(), shift: 0 },
    }
}

unsafe extern "C" fn release<H: Hooks>(pack: *mut c_void) {
    // SAFETY: the shim passes what `pack` returned, exactly once.
    let pack = unsafe { Box::from_raw(pack.cast::<H::Pack>()) };
    notify(|| drop(pack));
}

unsafe extern "C" fn before_write<H: Hooks>(
    storage: *mut ffi::StorageImpl,
    is_on_current_stream: bool,
) {
    // SAFETY: whoever is taking the pointer keeps the storage alive.
    if let Some(storage) = unsafe { StorageRef::new(storage) } {
        notify(|| H::before_write(&storage, is_on_current_stream));
    }
}

unsafe extern "C" fn pass_begins<H: Hooks>(id: u64, pass: *const ffi::Pass) {
    notify(|| H::pass_begins(id, &Pass(pass)));
}

extern "C" fn pass_ends<H: Hooks>(id: u64) -> bool {
    contain(|| H::pass_ends(id)).is_some()
}

extern "C" fn out_of_memory<H: Hooks>(devices: &[Device; 2], tries: &mut Tries) -> bool {
    contain(|| H::after_failure(last_error(), devices, tries)).is_some()
}

extern "C" fn ran_out_for_good<H: Hooks>(device: Device) {
    notify(|| H::ran_out_for_good(device));
}

extern "C" fn place<H: Hooks>(stream: Stream, bytes: u64) -> *mut ffi::StorageImpl {
    let spare = contain(|| Ok(H::place(&Request { stream, bytes }))).flatten();
    spare.map_or(ptr::null_mut(), |it| it.0.into_raw())
}

extern "C" fn before_growth<H: Hooks>(stream: Stream, bytes: u64) {
    notify(|| H::before_growth(&Request { stream, bytes }));
}

//! A simulated accelerator with two devices, on which code written for CUDA runs unchanged.
//!
//! CPU kernels do the arithmetic, but they are queued on streams and run later. Time is counted in
//! steps, one for each kernel, copy or poll of an event, so every run is the same. The allocator
//! reuses blocks by stream and fills freed ones with NaN. Two accesses to the same bytes, one of
//! them a write, an allocation or a free, must be ordered by an event or a synchronisation:
//! otherwise [`take_violations`] reports them, even if the numbers came out right.
//!
//! It has CUDA's awkward habits too:
//!
//! - Accumulating operators add in another order at each launch. The orders start again with
//!   [`manual_seed`], so that a program still repeats, unless it runs one of them once more.
//! - In cuDNN's benchmark mode, each thread chooses a convolution kernel with its own rounding.
//! - Setting a generator's state has a side effect, which [`recurrent_dropout`] shows.
//! - The allocator rejects a pointer into the middle of a block.
//! - Using the device from a thread-local's destructor is a violation.
//!
//! A test can give it a size with [`set_capacity`], and a speed with [`set_rates`]. What CUDA's own
//! allocator does with that size is tested in `tests/cuda`.
//!
//! The device is one piece of global state, so tests take turns through [`take_turn`]. tch has no
//! name for it: never use the [`tch::Device`] of a tensor that is on it. Make tensors with
//! [`to_device`] or the `*_like` methods, and read them with `to_device(Device::Cpu)`.
//!
//! [`take_turn`]: crate::target::take_turn

mod card;
mod clock;
mod llama;
mod stream;

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::Once;

use tch::Tensor;
use tch::nn::VarStore;
use torch_sys::C_tensor;

pub use self::card::{Card, allocations, card, fail_allocation, set_capacity};
pub use self::clock::{Rates, clock, set_rates};
pub use self::llama::Llama;
pub use self::stream::{Event, Role, Stream, with_new_stream};
use crate::native::{Autocast, Status, new_tensor, output};

unsafe extern "C" {
    safe fn sim_init() -> Status;
    safe fn sim_reset() -> Status;
    safe fn sim_synchronize() -> Status;
    safe fn sim_manual_seed(seed: u64) -> Status;
    safe fn sim_memory(device: i8, current: &mut i64, peak: &mut i64) -> Status;
    safe fn sim_reset_peak(device: i8) -> Status;
    safe fn sim_counters(result: &mut Counters) -> Status;
    safe fn sim_fail_pinned_allocations(fail: bool) -> Status;
    safe fn sim_set_lag(role: Role, steps: u64) -> Status;
    safe fn sim_skip_waits(kind: Wait, nth: Option<&u64>) -> Status;
    fn sim_to_device(tensor: *const C_tensor, device: i8, result: *mut *mut C_tensor) -> Status;
    fn sim_device_index(tensor: *const C_tensor, result: *mut i8) -> Status;
    fn sim_pinned_like(tensor: *const C_tensor, result: *mut *mut C_tensor) -> Status;
    fn sim_recurrent_dropout(input: *const C_tensor, result: *mut *mut C_tensor) -> Status;
    fn sim_copy_non_blocking(target: *const C_tensor, source: *const C_tensor) -> Status;
    fn sim_scale_through_pointer(tensor: *const C_tensor, factor: f32) -> Status;
    fn sim_take_violations(
        list: *mut c_void,
        append: unsafe extern "C" fn(*mut c_void, *const c_char),
    ) -> Status;
}

/// Registers the device with libtorch, once.
///
/// The autograd engine counts devices at the process's first backward, so every test in a binary
/// that uses the device must call this first. It becomes the process's only accelerator: do not
/// call this in a process that uses CUDA.
pub fn init() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| sim_init().check());
}

/// Finishes all work, then clears settings, faults, violations, counters, peaks and the clock.
///
/// Live tensors stay valid, and [`Counters::pinned_bytes`] still counts them.
pub fn reset() {
    init();
    sim_reset().check();
}

/// Finishes all work on both devices. This is not counted as a host synchronisation.
pub fn synchronize() {
    sim_synchronize().check();
}

/// Seeds the default generators of the CPU and both devices, as [`tch::manual_seed`] also does.
pub fn manual_seed(seed: u64) {
    sim_manual_seed(seed).check();
}

/// A differentiable copy of `tensor` on device `index`, or `tensor` itself if it is there.
pub fn to_device(tensor: &Tensor, index: i8) -> Tensor {
    // SAFETY: `tensor` is live, and the function writes a new tensor.
    unsafe { new_tensor(|result| sim_to_device(tensor.as_ptr(), index, result)) }
}

/// Moves the weights and buffers of `store`, which must have no gradients yet, to device `index`.
/// They stay leaves, and the modules that hold them follow.
pub fn move_variables(store: &mut VarStore, index: i8) {
    for mut variable in store.variables().into_values() {
        variable.set_data(&to_device(&variable.detach(), index));
    }
}

/// Which simulated device `tensor` is on, if any.
pub fn device_index(tensor: &Tensor) -> Option<i8> {
    // SAFETY: `tensor` is live, and the function writes the index.
    let index = unsafe { output(|result| sim_device_index(tensor.as_ptr(), result)) };
    (index >= 0).then_some(index)
}

/// An unfilled tensor in pinned host memory, with the shape and type of `tensor`.
///
/// It must outlive the copies that use it. CUDA's host allocator would delay an early free, but
/// here that is a violation.
pub fn pinned_like(tensor: &Tensor) -> Tensor {
    // SAFETY: `tensor` is live, and the function writes a new tensor.
    unsafe { new_tensor(|result| sim_pinned_like(tensor.as_ptr(), result)) }
}

/// Dropout as cuDNN's recurrent layers do it: from a generator of their own, which is seeded again
/// whenever the default generator's state has been set.
pub fn recurrent_dropout(input: &Tensor) -> Tensor {
    // SAFETY: `input` is live, and the function writes a new tensor.
    unsafe { new_tensor(|result| sim_recurrent_dropout(input.as_ptr(), result)) }
}

/// Queues a copy on the current stream, and returns without waiting for it.
pub fn copy_non_blocking(target: &Tensor, source: &Tensor) {
    // SAFETY: both tensors are live.
    unsafe { sim_copy_non_blocking(target.as_ptr(), source.as_ptr()) }.check();
}

/// Scales a contiguous float tensor through its data pointer, unseen by the dispatcher, as a custom
/// kernel or an all-reduce would. On a device the write is queued; on the CPU it happens at once.
pub fn scale_through_pointer(tensor: &Tensor, factor: f32) {
    // SAFETY: `tensor` is live, and the function checks its type and layout.
    unsafe { sim_scale_through_pointer(tensor.as_ptr(), factor) }.check();
}

/// Runs `body` with the device's matrix products, convolutions and attention autocast to bfloat16.
///
/// Casts of weights are cached until the outermost scope ends, as in Python.
pub fn autocast<T>(body: impl FnOnce() -> T) -> T {
    let _scope = Autocast::enter(true);
    body()
}

/// Keeps work on the streams of `role` queued for `steps` steps, unless the host waits for it.
/// The default is three.
pub fn set_lag(role: Role, steps: u64) {
    sim_set_lag(role, steps).check();
}

/// Sets a lag that outlasts a small model's step, but that a polling loop still gets through.
pub fn slow_down(role: Role) {
    set_lag(role, 10_000);
}

/// Makes every allocation of pinned memory fail, or succeed again.
pub fn fail_pinned_allocations(fail: bool) {
    sim_fail_pinned_allocations(fail).check();
}

/// Who waits for whom. A stream's wait for its own event is none of these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Wait {
    /// A side stream waits for an event of a compute stream.
    SideForCompute,
    /// A compute stream waits for an event of a side stream.
    ComputeForSide,
    /// A side stream waits for an event of another.
    SideForSide,
    /// A compute stream waits for an event of another, as the autograd engine has them do.
    ComputeForCompute,
    /// The host synchronises with an event or a stream.
    Host,
}

impl Wait {
    /// Every kind of wait.
    pub const ALL: [Self; 5] = [
        Self::SideForCompute,
        Self::ComputeForSide,
        Self::SideForSide,
        Self::ComputeForCompute,
        Self::Host,
    ];
}

/// Ignores every wait of this kind until [`reset`], as if the code had left them out.
pub fn skip_waits(kind: Wait) {
    sim_skip_waits(kind, None).check();
}

/// Ignores one wait of this kind: the next if `nth` is zero.
pub fn skip_nth_wait(kind: Wait, nth: u64) {
    sim_skip_waits(kind, Some(&nth)).check();
}

/// The races, uses of freed memory and failed kernels since the last call, up to a hundred.
///
/// A race is reported when its second access is issued, but a kernel fails only when it runs.
pub fn take_violations() -> Vec<String> {
    unsafe extern "C" fn append(list: *mut c_void, violation: *const c_char) {
        // SAFETY: `list` is the vector below, and `violation` is a C string that outlives the call.
        let (list, violation) =
            unsafe { (&mut *list.cast::<Vec<String>>(), CStr::from_ptr(violation)) };
        list.push(violation.to_string_lossy().into_owned());
    }

    let mut violations = Vec::<String>::new();
    // SAFETY: the function only passes the pointer to `append`, before it returns.
    unsafe { sim_take_violations(ptr::from_mut(&mut violations).cast(), append) }.check();
    violations
}

/// What both devices have been asked to do since [`reset`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Counters {
    /// Calls that block the host on CUDA, even if the work was done: synchronising with an event,
    /// a stream or a device, blocking copies, and operators such as `item` and `nonzero`.
    pub host_synchronizations: u64,
    /// Allocations of pinned memory. None is served from a cache.
    pub pinned_allocations: u64,
    /// Pinned bytes that are allocated now.
    pub pinned_bytes: u64,
    /// Copies from a device to the host.
    pub device_to_host: u64,
    /// Copies from the host to a device.
    pub host_to_device: u64,
    /// Copies within a device or between the two.
    pub device_to_device: u64,
    /// Kernels other than copies.
    pub kernels: u64,
    /// Waits that [`skip_waits`] or [`skip_nth_wait`] made the device ignore.
    pub skipped_waits: u64,
    waits: [u64; Wait::ALL.len()],
}

impl Counters {
    /// Waits of this kind, skipped ones included.
    pub fn waits(&self, kind: Wait) -> u64 {
        self.waits[kind as usize]
    }
}

/// The counters' present values.
pub fn counters() -> Counters {
    let mut counters = Counters::default();
    sim_counters(&mut counters).check();
    counters
}

/// A device's allocated bytes, with each block rounded up as on CUDA.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// Allocated now.
    pub current: i64,
    /// The most that was allocated since [`reset`] or [`reset_peak`].
    pub peak: i64,
}

/// The allocator's figures for device `index`.
pub fn memory(index: i8) -> Memory {
    let mut memory = Memory::default();
    sim_memory(index, &mut memory.current, &mut memory.peak).check();
    memory
}

/// Lowers the peaks of device `index` to what is allocated and reserved now.
pub fn reset_peak(index: i8) {
    sim_reset_peak(index).check();
}

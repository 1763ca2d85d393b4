//! Parts of libtorch that the tests need and tch does not expose.
//!
//! Like tch's own methods, these panic with libtorch's message when it fails.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;

use tch::Tensor;
use torch_sys::C_tensor;

/// What every C++ function returns: null, or an error's message.
#[must_use]
#[repr(transparent)]
pub(crate) struct Status(*const c_char);

impl Status {
    #[track_caller]
    pub(crate) fn check(self) {
        if !self.0.is_null() {
            // SAFETY: the message is a C string that lives until this thread's next failure.
            panic!("{}", unsafe { CStr::from_ptr(self.0) }.to_string_lossy());
        }
    }
}

/// Returns what `call` writes through its argument.
///
/// # Safety
///
/// `call` must write a valid `T` whenever it succeeds.
#[track_caller]
pub(crate) unsafe fn output<T>(call: impl FnOnce(*mut T) -> Status) -> T {
    let mut result = MaybeUninit::uninit();
    call(result.as_mut_ptr()).check();
    // SAFETY: the call succeeded.
    unsafe { result.assume_init() }
}

/// Takes ownership of the tensor that `call` writes through its argument.
///
/// # Safety
///
/// `call` must write a pointer from `new at::Tensor` whenever it succeeds.
#[track_caller]
pub(crate) unsafe fn new_tensor(call: impl FnOnce(*mut *mut C_tensor) -> Status) -> Tensor {
    // SAFETY: the caller's promise is the one that both functions ask for.
    unsafe { Tensor::from_ptr(output(call)) }
}

unsafe extern "C" {
    fn native_autocast_enter(simulated: bool, result: *mut *mut c_void) -> Status;
    fn native_autocast_leave(scope: *mut c_void) -> Status;
    fn native_counted_double(input: *const C_tensor, result: *mut *mut C_tensor) -> Status;
    fn native_counted_calls(result: *mut u64) -> Status;
    safe fn native_set_determinism(cudnn: bool, algorithms: bool, only_warns: bool) -> Status;
    fn native_copy_beside(
        input: *const C_tensor,
        beside: *const C_tensor,
        result: *mut *mut C_tensor,
    ) -> Status;
    fn native_training_rrelu(input: *const C_tensor, result: *mut *mut C_tensor) -> Status;
    fn native_lazy_clone(input: *const C_tensor, result: *mut *mut C_tensor) -> Status;
    safe fn native_libtorch_minor_version() -> u32;
    safe fn native_take_fake_key() -> Status;
    fn native_generator_new(beside: *const C_tensor, seed: u64, result: *mut *mut c_void)
    -> Status;
    fn native_generator_free(generator: *mut c_void) -> Status;
    fn native_randn(
        generator: *const c_void,
        sizes: *const i64,
        rank: usize,
        result: *mut *mut C_tensor,
    ) -> Status;
    fn native_bernoulli(
        generator: *const c_void,
        probabilities: *const C_tensor,
        result: *mut *mut C_tensor,
    ) -> Status;
}

/// Runs `body` with the CPU's operators autocast to bfloat16.
///
/// Casts of weights are cached until the outermost scope ends, as in Python.
pub fn cpu_autocast<T>(body: impl FnOnce() -> T) -> T {
    let _scope = Autocast::enter(false);
    body()
}

pub(crate) struct Autocast(*mut c_void);

impl Autocast {
    pub(crate) fn enter(simulated: bool) -> Self {
        // SAFETY: the function writes a new scope.
        Self(unsafe { output(|result| native_autocast_enter(simulated, result)) })
    }
}

impl Drop for Autocast {
    fn drop(&mut self) {
        // SAFETY: the scope is left once, on the thread that entered it.
        unsafe { native_autocast_leave(self.0) }.check();
    }
}

/// Doubles `input`, on any device, with a differentiable operator outside the `aten` namespace.
pub fn counted_double(input: &Tensor) -> Tensor {
    // SAFETY: `input` is live, and the function writes a new tensor.
    unsafe { new_tensor(|result| native_counted_double(input.as_ptr(), result)) }
}

/// How often the kernel of [`counted_double`] has run in this process. Backward does not run it.
pub fn counted_calls() -> u64 {
    // SAFETY: the function writes the count.
    unsafe { output(|result| native_counted_calls(result)) }
}

/// Makes cuDNN choose kernels that give the same bits in every run.
pub fn use_deterministic_cudnn() {
    native_set_determinism(true, false, false).check();
}

/// Lets every kernel add in any order, as libtorch does by default.
pub fn allow_any_order() {
    native_set_determinism(false, false, false).check();
}

/// Turns deterministic algorithms on. An operator that has none runs as before, with a warning.
pub fn use_deterministic_algorithms() {
    native_set_determinism(true, true, true).check();
}

/// A copy of `input` on the device of `beside`, which the host does not wait for.
pub fn copy_beside(input: &Tensor, beside: &Tensor) -> Tensor {
    // SAFETY: both tensors are live, and the function writes a new tensor.
    unsafe { new_tensor(|result| native_copy_beside(input.as_ptr(), beside.as_ptr(), result)) }
}

/// A tensor over the memory of `tensor`, which libtorch does not know to be the same memory.
///
/// # Safety
///
/// `tensor` must outlive the result.
pub unsafe fn alias_through_pointer(tensor: &Tensor) -> Tensor {
    let (size, stride) = (tensor.size(), tensor.stride());
    let start = tensor.data_ptr().cast_const().cast();
    // SAFETY: the geometry is that of the memory's owner.
    unsafe { Tensor::from_blob(start, &size, &stride, tensor.kind(), tensor.device()) }
}

/// Scales a tensor on a real device through its data pointer.
pub fn scale_through_blob(tensor: &Tensor, factor: f32) {
    // SAFETY: the alias ends with this function.
    let mut alias = unsafe { alias_through_pointer(tensor) };
    alias *= factor;
}

/// RReLU with its random slopes. tch passes the `training` flag as the lower bound instead.
pub fn training_rrelu(input: &Tensor) -> Tensor {
    // SAFETY: `input` is live, and the function writes a new tensor.
    unsafe { new_tensor(|result| native_training_rrelu(input.as_ptr(), result)) }
}

/// A copy-on-write clone of `input`.
pub fn lazy_clone(input: &Tensor) -> Tensor {
    // SAFETY: `input` is live, and the function writes a new tensor.
    unsafe { new_tensor(|result| native_lazy_clone(input.as_ptr(), result)) }
}

/// Major and minor.
pub fn libtorch_version() -> (u32, u32) {
    (2, native_libtorch_minor_version())
}

/// Registers a fallback on the dispatch key `Fake`, which fails for every operator.
pub fn take_fake_key() {
    native_take_fake_key().check();
}

/// A random generator other than the default one.
pub struct Generator(*mut c_void);

impl Generator {
    /// A generator for the CPU.
    pub fn new(seed: u64) -> Self {
        Self::beside(&Tensor::from(0), seed)
    }

    /// A generator for the device that `tensor` is on.
    pub fn beside(tensor: &Tensor, seed: u64) -> Self {
        // SAFETY: `tensor` is live, and the function writes a new generator.
        Self(unsafe { output(|result| native_generator_new(tensor.as_ptr(), seed, result)) })
    }

    /// Standard normal floats, on the generator's device.
    pub fn randn(&self, sizes: &[i64]) -> Tensor {
        // SAFETY: the generator and `sizes` are live, and the function writes a new tensor.
        unsafe { new_tensor(|result| native_randn(self.0, sizes.as_ptr(), sizes.len(), result)) }
    }

    /// Ones with the given probabilities, and zeros otherwise.
    pub fn bernoulli(&self, probabilities: &Tensor) -> Tensor {
        // SAFETY: the generator and the tensor are live, and the function writes a new tensor.
        unsafe { new_tensor(|result| native_bernoulli(self.0, probabilities.as_ptr(), result)) }
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        // SAFETY: this is the generator's only owner.
        unsafe { native_generator_free(self.0) }.check();
    }
}

unsafe extern "C" {
    fn native_cuda_allocated(device_index: i8, result: *mut i64) -> Status;
    fn native_reserved_peak(device_index: i8, result: *mut u64) -> Status;
    safe fn native_reset_reserved(device_index: i8) -> Status;
    #[cfg(asks_cuda_directly)]
    fn native_cuda_max_split_size(result: *mut i64) -> Status;
    fn native_cuda_autocast_enter(result: *mut *mut c_void) -> Status;
}

/// The bytes in use on a CUDA device, once cuBLAS has given up its workspaces.
pub fn cuda_allocated(device_index: i8) -> i64 {
    // SAFETY: the function writes the count.
    unsafe { output(|result| native_cuda_allocated(device_index, result)) }
}

/// The most bytes that the allocator has taken from a CUDA device, in use or cached, since its
/// peaks were reset. [`remat::profile`] resets them too. It is zero until CUDA has started.
pub fn reserved_peak(device_index: i8) -> u64 {
    // SAFETY: the function writes the count.
    unsafe { output(|result| native_reserved_peak(device_index, result)) }
}

/// Gives the CUDA allocator's cache back to the device, and resets its peaks.
pub fn reset_reserved(device_index: i8) {
    native_reset_reserved(device_index).check();
}

/// Starts CUDA's allocator, with or without a device, and reads a setting from its statistics.
#[cfg(asks_cuda_directly)]
pub fn cuda_max_split_size() -> i64 {
    // SAFETY: the function writes the size.
    unsafe { output(|result| native_cuda_max_split_size(result)) }
}

/// Runs `body` with CUDA's operators autocast to bfloat16. [`tch::autocast`] gives float16.
pub fn cuda_autocast_bf16<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the function writes a new scope.
    let _scope = Autocast(unsafe { output(|result| native_cuda_autocast_enter(result)) });
    body()
}

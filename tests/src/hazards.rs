//! What other people's code does behind autograd's back, on any device.

use tch::Tensor;
use torch_sys::C_tensor;

use crate::native::{Status, new_tensor};

type In = *const C_tensor;
type Out = *mut *mut C_tensor;

unsafe extern "C" {
    fn hazard_hidden_alias(tensor: In, result: Out) -> Status;
    fn hazard_free(tensor: In, contents: Out) -> Status;
    fn hazard_refill(tensor: In, contents: In) -> Status;
    fn hazard_gather_for(output: In, input: In, weight: In, contents: In) -> Status;
    fn hazard_cube(input: In, is_versioned: bool, result: Out) -> Status;
    safe fn hazard_set(setting: Setting, is_changed: bool) -> Status;
}

/// A mutable pointer to a tensor, kept for later, as DLPack keeps one.
pub struct Pointer(Tensor);

impl Pointer {
    /// Takes it. This is the last that libtorch hears of it.
    pub fn to(tensor: &Tensor) -> Self {
        let _ = tensor.data_ptr();
        Self(tensor.detach())
    }

    /// A tensor whose writes go through it. It must end before the storage is resized.
    pub fn target(&self) -> Tensor {
        // SAFETY: the tensor is live, and the function writes a new one.
        unsafe { new_tensor(|result| hazard_hidden_alias(self.0.as_ptr(), result)) }
    }
}

/// Resizes a tensor's storage to nothing, as FSDP does, and returns the bytes that it had.
pub fn free(tensor: &Tensor) -> Tensor {
    // SAFETY: the tensor is live, and the function writes a new one.
    unsafe { new_tensor(|contents| hazard_free(tensor.as_ptr(), contents)) }
}

/// Grows a freed storage again, and fills it with these bytes. No version changes.
pub fn refill(tensor: &Tensor, contents: &Tensor) {
    // SAFETY: both tensors are live.
    unsafe { hazard_refill(tensor.as_ptr(), contents.as_ptr()) }.check();
}

/// Has a freed `weight` refilled when backward comes to a layer's `output`, and freed again when it comes
/// to the layer's `input`.
pub fn gather_for(output: &Tensor, input: &Tensor, weight: &Tensor, contents: &Tensor) {
    // SAFETY: all four are live.
    unsafe {
        hazard_gather_for(output.as_ptr(), input.as_ptr(), weight.as_ptr(), contents.as_ptr())
    }
    .check();
}

/// The cube of `input`, whose backward squares the saved input in place, as fused kernels do. Unless that
/// write `is_versioned`, autograd does not hear of it.
pub fn cube(input: &Tensor, is_versioned: bool) -> Tensor {
    // SAFETY: `input` is live, and the function writes a new tensor.
    unsafe { new_tensor(|result| hazard_cube(input.as_ptr(), is_versioned, result)) }
}

/// A change of something that chooses the CPU's kernels, or their rounding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Setting {
    /// Denormal numbers count as zero.
    FlushDenormals,
    /// oneDNN is off.
    WithoutOneDnn,
    /// NNPACK is off.
    WithoutNnpack,
    /// Products of floats may be made in bfloat16.
    MediumPrecision,
}

impl Setting {
    /// All of them.
    pub const ALL: [Self; 4] =
        [Self::FlushDenormals, Self::WithoutOneDnn, Self::WithoutNnpack, Self::MediumPrecision];

    /// Runs `body` with this change, and then goes back to libtorch's default.
    pub fn around<R>(self, body: impl FnOnce() -> R) -> R {
        struct Restore(Setting);
        impl Drop for Restore {
            fn drop(&mut self) {
                hazard_set(self.0, false).check();
            }
        }
        hazard_set(self, true).check();
        let _restore = Restore(self);
        body()
    }
}

/// Whether an error is remat's, and names a region, an operator and the cure.
pub fn is_clear(error: &str) -> bool {
    ["remat: backward failed in checkpoint `", "cannot recompute aten::", "#[exclude]"]
        .iter()
        .all(|words| error.contains(words))
}

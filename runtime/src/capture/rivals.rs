//! Warns when PyTorch's own checkpoint meets a region. Results are right, but one of the two is wasted.
//!
//! The usual kind works by saved-tensor hooks, and the reentrant kind by a node that runs forward again.

use crate::frame;
use crate::profile::Entered;
use crate::sys;

/// A region starts a tape.
pub(crate) fn check_around(region: &Entered) {
    if sys::python_has_saved_hooks() {
        warn(region, "saves no memory inside PyTorch's checkpoint or saved-tensor hooks");
    } else if !region.spec.allow_nested && sys::python_is_in_checkpoint_node() {
        warn(region, "runs inside PyTorch's checkpoint, which has already run it once");
    }
}

/// Autograd saves a tensor in the current region.
pub(super) fn check_saving() {
    if sys::python_has_saved_hooks()
        && let Some(frame) = frame::current()
    {
        warn_of_inner(&frame.region);
    }
}

/// A node that is not libtorch's own asks for a tensor that `region` has saved. No lock may be held.
pub(super) fn check_unpacking(region: impl FnOnce() -> Entered) {
    if sys::python_is_in_checkpoint_node() {
        warn_of_inner(&region());
    }
}

fn warn_of_inner(region: &Entered) {
    if !region.spec.allow_nested {
        warn(region, "has no say under PyTorch's checkpoint or saved-tensor hooks inside it");
    }
}

fn warn(region: &Entered, what: &str) {
    region.warn("hooks", |spec| {
        format!(
            "{spec} {what}; turn off the library's own checkpointing: in transformers with \
             `activation_checkpointing_disable()` or `gradient_checkpointing_disable()`, and in \
             `TrainingArguments`; in diffusers with `disable_gradient_checkpointing()`; in timm with \
             `set_grad_checkpointing(False)`"
        )
    });
}

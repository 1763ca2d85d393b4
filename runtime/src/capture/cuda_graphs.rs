//! Regions step aside while a CUDA graph is being captured. Its kernels do not run, and a clone of a
//! generator, a wait for an event or an allocation of pinned memory would spoil it.

use crate::frame;
use crate::profile::Entered;
use crate::spec::Mode;
use crate::sys;

/// Whether a region that is being entered must do nothing.
pub(crate) fn turns_off(region: &Entered) -> bool {
    let is_capturing = sys::is_capturing();
    if is_capturing && matches!(region.spec.mode, Mode::Checkpoint | Mode::Swap) {
        region.warn("capture", |spec| {
            format!(
                "{spec} saves no memory while a CUDA graph is being captured; run that step \
                 without a graph if it does not fit"
            )
        });
    }
    is_capturing
}

/// Whether an operator or a saved tensor must be left alone. A capture may begin inside a region, and
/// the recorder is also on outside them.
pub(super) fn is_capturing() -> bool {
    sys::is_capturing() && frame::current().is_none_or(|frame| turns_off(&frame.region))
}

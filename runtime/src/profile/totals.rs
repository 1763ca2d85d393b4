//! What is counted as the events come.

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Totals {
    pub regions: Vec<RegionReport>,
    pub groups: Vec<GroupReport>,
    pub overlaps: Vec<Overlap>,
    pub warnings: Vec<String>,
}

/// The calls of one region that ran under the same rule. Bytes are summed over those calls.
///
/// ```
/// use remat::tch::{Device, Kind, Tensor};
///
/// let x = Tensor::ones([256], (Kind::Float, Device::Cpu)).requires_grad_(true);
/// let region = remat::Region::checkpoint("exp");
/// let ((), report) = remat::profile(|| region.run(|| x.exp().sum(Kind::Float)).backward());
/// let row: &remat::RegionReport = &report.regions()[0];
/// assert_eq!((row.calls, row.recomputed_bytes, row.operators_rerun), (1, 1024, 1));
/// ```
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RegionReport {
    /// The name that policy rules match.
    pub name: String,
    /// Its file and line.
    pub location: String,
    /// What it did: `"checkpoint"`, `"swap"`, `"exclude"` or `"off"`.
    pub mode: &'static str,
    /// The policy rule that decided this, if one did.
    pub rule: Option<String>,
    /// How often it was entered with gradients on.
    pub calls: u64,
    /// Its budget for one call. For `"auto"`, what that came to in the latest one.
    pub budget_bytes: Option<u64>,
    /// Values held on the device for backward, except weights and others that outlive the step.
    pub kept_bytes: u64,
    /// Values that autograd would have saved, but that were dropped.
    pub recomputed_bytes: u64,
    /// Values that left the device.
    pub swapped_bytes: u64,
    /// Operators that backward ran again.
    pub operators_rerun: u64,
    /// The matrix products and convolutions among those.
    pub matmuls_rerun: u64,
    /// The arithmetic of the operators that ran again, worked out from their shapes.
    pub flops_rerun: u64,
    /// What autograd has saved in it by itself, as it does in a region that is off.
    pub(crate) saved_bytes: u64,
    /// The time that its budget's planner expects to have added.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) planned_seconds: Option<f64>,
}

/// The traffic of one swap group.
///
/// ```
/// let ((), report) = remat::profile(|| { /* a training step */ });
/// for group in report.groups() {
///     println!("{}: {} bytes, {} misses", group.name, group.bytes_moved, group.prefetch_misses);
/// }
/// ```
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct GroupReport {
    /// The group's name.
    pub name: String,
    /// Bytes sent off the device. Their way back is not counted again.
    pub bytes_moved: u64,
    /// Copies started, in both directions.
    pub transfers: u64,
    /// Times that backward needed a value that was not yet on its way back.
    pub prefetch_misses: u64,
    /// How long computation waited for copies, on the host or on an accelerator.
    pub stalled_seconds: f64,
    /// The most pinned memory or disk space that the group had at once.
    pub peak_host_bytes: u64,
    /// Pinned buffers allocated, or files opened.
    pub host_allocations: u64,
    /// Bytes that stayed because of `host_limit` or a failure.
    pub bytes_refused: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct DevicePeak {
    pub device: String,
    pub peak_bytes: u64,
    /// The tensors that were there before the step.
    pub before_bytes: u64,
    /// On an accelerator: the most that its allocator had taken.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_bytes: Option<u64>,
    /// And how often that has had to empty its cache, which waits for the device.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flushes: Option<u64>,
    /// On the CPU: the process's resident size before the step, and the most during it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident_before_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resident_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Overlap {
    pub outer: String,
    pub inner: String,
}

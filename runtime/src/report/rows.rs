//! The rows that a report works out once the step is over.

use serde::Serialize;

/// Values of one region that are alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct HeldValue {
    pub region: String,
    pub operator: String,
    pub shape: Vec<i64>,
    pub kind: String,
    pub reason: String,
    pub swapped: bool,
    /// Of each one.
    pub bytes: u64,
    /// What is held for each one, which is more for a view.
    pub storage_bytes: u64,
    pub count: u64,
}

/// Memory at one moment of the step.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Sample {
    pub seconds: f64,
    pub measured_bytes: u64,
    /// Only those that hold anything.
    pub regions: Vec<RegionSample>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct RegionSample {
    /// An index into the report's regions.
    pub region: usize,
    pub kept_bytes: u64,
    pub recomputed_bytes: u64,
    pub swapped_bytes: u64,
}

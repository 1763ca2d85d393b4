//! Test support: the oracle, the workloads, a simulated accelerator, and what tch cannot reach.

pub mod allocators;
pub mod hazards;
pub mod native;
pub mod networks;
mod observation;
pub mod oracle;
pub mod programs;
pub mod sim;
pub mod target;
pub mod troubles;
pub mod workloads;

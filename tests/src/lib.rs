//! Test support: a simulated accelerator, and what tch cannot reach in libtorch.

pub mod native;
pub mod sim;

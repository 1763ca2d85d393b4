//! The integration tests. They share one binary, since each binary has to link libtorch.

mod control_flow;
mod operators;
mod random_programs;
mod randomness;
mod side_effects;
mod sim_device;

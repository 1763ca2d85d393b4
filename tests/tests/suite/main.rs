//! The integration tests. They share one binary, since each binary has to link libtorch.

mod budgets;
mod child;
mod control_flow;
mod models;
mod operators;
mod random_programs;
mod randomness;
mod side_effects;
mod sim_device;
mod swap_files;
mod swap_streams;
mod swapping;

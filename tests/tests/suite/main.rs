//! The integration tests. They share one binary, since each binary has to link libtorch.

mod sim_device;

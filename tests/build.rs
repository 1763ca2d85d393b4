//! Compiles the simulated accelerator and the C++ helpers against the libtorch that `torch-sys`
//! found.

#[path = "../runtime/build/libtorch.rs"]
mod libtorch;

use std::path::Path;

use libtorch::Libtorch;

const SOURCES: &[&str] = &[
    "allocators",
    "hazards",
    "helpers",
    "sim/backend",
    "sim/card",
    "sim/costs",
    "sim/exports",
    "sim/generator",
    "sim/kernels",
    "sim/launch",
    "sim/memory",
    "sim/streams",
    "sim/tensors",
    "sim/variation",
];

fn main() {
    println!("cargo::rerun-if-changed=native");
    println!("cargo::rerun-if-changed=../runtime/shim/compat.h");
    println!("cargo::rerun-if-changed=../runtime/shim/unstable/cuda_headers.h");
    let libtorch = Libtorch::find().unwrap();
    println!("cargo::rustc-check-cfg=cfg(asks_cuda_directly)");
    if libtorch.has_cuda() && libtorch.version < (2, 10) {
        println!("cargo::rustc-cfg=asks_cuda_directly");
    }
    // clippy runs this script anew, and links nothing.
    if cfg!(clippy) {
        return;
    }
    if libtorch.version < (2, 7) {
        println!("cargo::rustc-link-arg=-Wl,--wrap=at_manual_seed");
    }
    libtorch
        .compiler(Path::new("../runtime/shim"))
        .opt_level(1)
        .files(SOURCES.iter().map(|name| format!("native/{name}.cpp")))
        .compile("remat_tests_native");
}

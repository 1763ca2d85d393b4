//! Compiles the simulated accelerator and the C++ helpers against the libtorch that `torch-sys`
//! found.

use std::env;
use std::path::PathBuf;

const SOURCES: &[&str] = &[
    "allocators",
    "helpers",
    "sim/backend",
    "sim/card",
    "sim/costs",
    "sim/exports",
    "sim/generator",
    "sim/kernels",
    "sim/launch",
    "sim/memory",
    "sim/pool",
    "sim/streams",
    "sim/tensors",
    "sim/variation",
];

fn main() {
    println!("cargo::rerun-if-changed=native");
    let include = libtorch_root().join("include");
    let abi = variable("LIBTORCH_CXX11_ABI").unwrap_or_else(|| "1".into());
    // clippy runs this script anew, and links nothing.
    if cfg!(clippy) {
        return;
    }
    cc::Build::new()
        .cpp(true)
        .std("c++20")
        .opt_level(1)
        .debug(false)
        .warnings(false)
        .define("_GLIBCXX_USE_CXX11_ABI", abi.as_str())
        .define("GLOG_USE_GLOG_EXPORT", None)
        .include(include.join("torch/csrc/api/include"))
        .include(include)
        .files(SOURCES.iter().map(|name| format!("native/{name}.cpp")))
        .compile("remat_tests_native");
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

fn libtorch_root() -> PathBuf {
    variable("LIBTORCH_INCLUDE")
        .map(PathBuf::from)
        .or_else(|| Some(PathBuf::from(variable("DEP_TCH_LIBTORCH_LIB")?).join("..")))
        .expect("torch-sys found no libtorch: set LIBTORCH")
}

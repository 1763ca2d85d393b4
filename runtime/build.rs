//! Compiles the C++ shim against the libtorch that `torch-sys` found.

#[path = "build/libtorch.rs"]
mod libtorch;

use std::fs;
use std::path::{Path, PathBuf};

use libtorch::{Libtorch, variable};

const SOURCES: &[&str] = &[
    "accelerator",
    "call",
    "dispatch",
    "error",
    "fingerprint",
    "generator",
    "heap",
    "install",
    "meter",
    "rates",
    "resize",
    "retry",
    "segments",
    "settings",
    "storage",
    "stream",
    "watch",
    "weak_tensor",
    "unstable/allocations",
    "unstable/borrowed",
    "unstable/cuda_blocks",
    "unstable/custom_node",
    "unstable/engine",
    "unstable/handoff",
    "unstable/key",
    "unstable/out_of_memory",
    "unstable/python",
    "unstable/saved_hooks",
    "unstable/saved_input",
];
const OLDEST_LIBTORCH: (u32, u32) = (2, 4);
const NEWEST_TESTED_LIBTORCH: (u32, u32) = (2, 15);

fn main() {
    if let Err(message) = build() {
        println!("cargo::error={message}");
    }
}

fn build() -> Result<(), String> {
    println!("cargo::rerun-if-changed=shim");
    // clippy runs this script anew, and links nothing.
    if cfg!(clippy) || variable("DOCS_RS").is_some() || variable("CARGO_FEATURE_DOC_ONLY").is_some()
    {
        return Ok(());
    }
    if variable("CARGO_CFG_UNIX").is_none() {
        return Err("remat supports only Linux and other Unix systems".into());
    }
    let libtorch = Libtorch::find()?;
    check(&libtorch)?;
    let Libtorch { include, library, .. } = &libtorch;

    // One translation unit: parsing libtorch's headers is most of the compile time.
    let out = PathBuf::from(variable("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let unit = out.join("shim.cpp");
    let storage = fs::read_to_string(include.join("c10/core/StorageImpl.h")).unwrap_or_default();
    let trap = if storage.contains("set_materializer") {
        "unstable/trap"
    } else {
        "unstable/trap_by_flag"
    };
    let cuda = library.join("libtorch_cuda.so").exists().then_some("unstable/keep_cuda");
    let sources = SOURCES.iter().copied().chain([trap]).chain(cuda);
    let text: String = sources.map(|name| format!("#include \"{name}.cpp\"\n")).collect();
    fs::write(&unit, text).map_err(|error| format!("cannot write {}: {error}", unit.display()))?;

    libtorch
        .compiler(Path::new("shim"))
        .opt_level(2)
        .define("NDEBUG", None)
        .include("shim")
        .file(unit)
        // `keep_cuda.cpp` must be linked even if the program has no region.
        .link_lib_modifier("+whole-archive")
        .try_compile("remat_shim")
        .map_err(|error| format!("remat's C++ shim did not compile: {error}"))
}

fn check(libtorch: &Libtorch) -> Result<(), String> {
    let text = |(major, minor)| format!("{major}.{minor}");
    let (version, folder) = (text(libtorch.version), libtorch.include.display());
    if libtorch.version < OLDEST_LIBTORCH {
        let oldest = text(OLDEST_LIBTORCH);
        return Err(format!(
            "remat needs libtorch {oldest} or later, but {folder} is from {version}"
        ));
    }
    if libtorch.version > NEWEST_TESTED_LIBTORCH {
        println!(
            "cargo::warning=libtorch {version} is newer than any that remat has been tested with, \
             which is {} at most: run a step under a policy with `verify = true`",
            text(NEWEST_TESTED_LIBTORCH)
        );
    }
    let is_told = ["LIBTORCH_USE_PYTORCH", "LIBTORCH_CXX11_ABI"].map(variable) != [None, None];
    if !is_told && !libtorch.has_cxx11_abi() {
        println!(
            "cargo::warning=this libtorch has the old C++ ABI, and tch will not link unless it is \
             told so: set LIBTORCH_CXX11_ABI=0"
        );
    }
    Ok(())
}

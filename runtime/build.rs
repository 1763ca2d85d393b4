//! Compiles the C++ shim against the libtorch that `torch-sys` found.

use std::path::{Path, PathBuf};
use std::{env, fs};

const SOURCES: &[&str] = &[
    "storage",
    "watch",
    "stream",
    "generator",
    "call",
    "retry",
    "dispatch",
    "errand",
    "python",
    "engine",
    "meter",
    "card",
    "observe",
];
const OLDEST_LIBTORCH: (u32, u32) = (2, 11);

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
    let include = include_folder()?;
    check_version(&include)?;

    // One translation unit: parsing libtorch's headers is most of the compile time.
    let out = PathBuf::from(variable("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    let unit = out.join("shim.cpp");
    let storage = fs::read_to_string(include.join("c10/core/StorageImpl.h")).unwrap_or_default();
    let trap = if storage.contains("set_materializer") { "trap" } else { "trap_by_flag" };
    let library = PathBuf::from(variable("DEP_TCH_LIBTORCH_LIB").unwrap_or_default());
    let cuda = library.join("libtorch_cuda.so").exists().then_some("keep_cuda");
    let sources = SOURCES.iter().copied().chain(["heap", trap]).chain(cuda);
    let text: String = sources.map(|name| format!("#include \"{name}.cpp\"\n")).collect();
    fs::write(&unit, text).map_err(|error| format!("cannot write {}: {error}", unit.display()))?;

    let abi = variable("LIBTORCH_CXX11_ABI").unwrap_or_else(|| "1".into());
    cc::Build::new()
        .cpp(true)
        .std("c++20")
        .opt_level(2)
        .debug(false)
        .warnings(false)
        .define("_GLIBCXX_USE_CXX11_ABI", abi.as_str())
        .define("NDEBUG", None)
        .define("GLOG_USE_GLOG_EXPORT", None)
        .include("shim")
        .include(include.join("torch/csrc/api/include"))
        .include(include)
        .file(unit)
        // `keep_cuda.cpp` must be linked even if the program has no region.
        .link_lib_modifier("+whole-archive")
        .try_compile("remat_shim")
        .map_err(|error| format!("remat's C++ shim did not compile: {error}"))
}

fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

fn include_folder() -> Result<PathBuf, String> {
    let beside_library = || Some(Path::new(&variable("DEP_TCH_LIBTORCH_LIB")?).parent()?.into());
    let root: Option<PathBuf> = variable("LIBTORCH_INCLUDE")
        .map(PathBuf::from)
        .or_else(|| variable("LIBTORCH_LIB").and(variable("LIBTORCH")).map(PathBuf::from))
        .or_else(beside_library);
    let root = root.ok_or(
        "torch-sys found no libtorch: set LIBTORCH, or turn on remat's `doc-only` feature to \
         build only the documentation",
    )?;
    Ok(root.join("include"))
}

fn check_version(include: &Path) -> Result<(), String> {
    let headers = ["torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h"];
    let text: String =
        headers.iter().filter_map(|name| fs::read_to_string(include.join(name)).ok()).collect();
    let number = |name: &str| -> Option<u32> {
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    };
    let version = number("#define TORCH_VERSION_MAJOR")
        .zip(number("#define TORCH_VERSION_MINOR"))
        .ok_or_else(|| {
            format!("{} holds no libtorch headers: set LIBTORCH_INCLUDE", include.display())
        })?;
    if version < OLDEST_LIBTORCH {
        return Err(format!(
            "remat needs libtorch {}.{} or later, but {} is from {}.{}",
            OLDEST_LIBTORCH.0,
            OLDEST_LIBTORCH.1,
            include.display(),
            version.0,
            version.1
        ));
    }
    Ok(())
}

//! The libtorch that `torch-sys` has found, and how to compile C++ against it.

use std::path::{Path, PathBuf};
use std::{env, fs};

pub struct Libtorch {
    pub include: PathBuf,
    pub library: PathBuf,
    /// Major and minor.
    pub version: (u32, u32),
}

pub fn variable(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

impl Libtorch {
    pub fn find() -> Result<Self, String> {
        // The engine calls none of tch's C++. The Python package builds none, so torch-sys says nothing.
        let library =
            variable("DEP_TCH_LIBTORCH_LIB").or_else(|| Some(variable("LIBTORCH")? + "/lib"));
        let library = PathBuf::from(library.ok_or(
            "torch-sys found no libtorch: set LIBTORCH, or turn on remat's `doc-only` feature to \
             build only the documentation",
        )?);
        let apart = variable("LIBTORCH_INCLUDE")
            .or_else(|| variable("LIBTORCH_LIB").and(variable("LIBTORCH")))
            .filter(|_| variable("LIBTORCH_USE_PYTORCH").is_none());
        let root = apart.as_deref().map(Path::new).or(library.parent()).unwrap_or(&library);
        let include = root.join("include");
        Ok(Self { version: version_of(&include)?, include, library })
    }

    /// Whether it has C++11's `std::string`. Python's wheels before 2.7 have the older one.
    pub fn has_cxx11_abi(&self) -> bool {
        let names = ["libc10.so", "libc10.a"];
        let c10 = names.iter().find_map(|name| fs::read(self.library.join(name)).ok());
        let c10 = c10.unwrap_or_default();
        let has = |symbol: &[u8]| c10.windows(symbol.len()).any(|bytes| bytes == symbol);
        // `c10::Device::str` returns a string, so its symbol says which.
        has(b"_ZNK3c106Device3strB5cxx11Ev")
            || !has(b"_ZNK3c106Device3strEv")
                && variable("LIBTORCH_CXX11_ABI").is_none_or(|abi| abi != "0")
    }

    /// Whether the shim can call libtorch's CUDA code, where there is no general interface.
    pub fn has_cuda(&self) -> bool {
        self.library.join("libc10_cuda.so").exists()
    }

    /// A compiler that can include the shim's headers, which are in the folder `shim`.
    pub fn compiler(&self, shim: &Path) -> cc::Build {
        let mut build = cc::Build::new();
        build.include(shim.join("unstable/without_cuda"));
        if self.has_cuda() {
            build.define("REMAT_HAS_CUDA", None);
            println!("cargo::rustc-link-lib=c10_cuda");
        }
        build
            .cpp(true)
            .std("c++20")
            .debug(false)
            .warnings(false)
            .define("_GLIBCXX_USE_CXX11_ABI", if self.has_cxx11_abi() { "1" } else { "0" })
            .define("GLOG_USE_GLOG_EXPORT", None)
            .include(self.include.join("torch/csrc/api/include"))
            .include(&self.include);
        build
    }
}

fn version_of(include: &Path) -> Result<(u32, u32), String> {
    let headers = ["torch/headeronly/version.h", "torch/csrc/api/include/torch/version.h"];
    let text: String =
        headers.iter().filter_map(|name| fs::read_to_string(include.join(name)).ok()).collect();
    let number = |name: &str| -> Option<u32> {
        text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    };
    number("#define TORCH_VERSION_MAJOR").zip(number("#define TORCH_VERSION_MINOR")).ok_or_else(
        || format!("{} holds no libtorch headers: set LIBTORCH_INCLUDE", include.display()),
    )
}

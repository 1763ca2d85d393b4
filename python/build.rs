//! Links to the torch package in `LIBTORCH`, and writes down its version for `import remat` to check.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    if let Err(message) = build() {
        println!("cargo::error={message}");
    }
}

fn build() -> Result<(), String> {
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let cure = "build with pip, or set LIBTORCH to the folder of Python's torch package";
    let torch = PathBuf::from(env::var_os("LIBTORCH").ok_or(format!("torch is missing: {cure}"))?);
    let file = torch.join("version.py");
    println!("cargo::rerun-if-changed={}", file.display());
    let text = fs::read_to_string(&file).unwrap_or_default();
    let version = text.lines().find_map(|line| line.strip_prefix("__version__ = "));
    let version = version.ok_or(format!("{} gives no version: {cure}", file.display()))?;
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo did not set OUT_DIR")?);
    fs::write(out.join("torch_version.txt"), version.trim_matches(['\'', '"']))
        .map_err(|error| format!("cannot write to {}: {error}", out.display()))?;

    let libraries = torch.join("lib");
    println!("cargo::rustc-link-search=native={}", libraries.display());
    for name in ["torch_cuda", "torch_cpu", "c10"] {
        if libraries.join(format!("lib{name}.so")).exists() {
            println!("cargo::rustc-link-lib={name}");
        }
    }
    Ok(())
}

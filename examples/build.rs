//! Keeps libtorch's CUDA library in the binaries.

fn main() {
    // No symbol is taken from libtorch.so, which is what loads CUDA, so the linker would drop it
    // and every GPU would go unseen.
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        println!("cargo::rustc-link-arg=-Wl,--push-state,--no-as-needed,-ltorch,--pop-state");
    }
    println!("cargo::rerun-if-changed=build.rs");
}

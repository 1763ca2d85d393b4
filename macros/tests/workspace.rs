//! The overlap check finds its way through the files, features and crates of a real workspace.

use std::fs;
use std::path::Path;
use std::process::Command;

/// Each package, with the rest of its manifest.
const PACKAGES: [(&str, &str); 3] = [
    ("layers", ""),
    ("facade", "dependencies.layers.path = '../layers'"),
    ("app", "dependencies.zoo = { package = 'facade', path = '../facade' }\nfeatures.fine = []"),
];

const FILES: [(&str, &str); 8] = [
    ("layers/src/lib.rs", "\u{feff}mod block;\r\npub use block::*;\r\n"),
    ("layers/src/block/mod.rs", "mod forward; pub struct Block;"),
    (
        "layers/src/block/forward.rs",
        "impl super::Block { #[rm::swap(crate = rm)] pub fn run(&self) {} }",
    ),
    ("facade/src/lib.rs", "pub use layers::Block;"),
    (
        "app/src/lib.rs",
        "mod nested { #[path = 'other name.rs'] pub mod file; } pub use nested::file::inner;",
    ),
    (
        "app/src/nested/other name.rs",
        "#[cfg_attr(feature = 'fine', rm::checkpoint(crate = rm))] pub fn inner() {}
         /* é */ #[rm::checkpoint(crate = rm)] pub fn outer() { crate::inner() }",
    ),
    ("app/src/main.rs", "#[macro_use] extern crate rm; mod model; fn main() {}"),
    (
        "app/src/model.rs",
        "#[checkpoint(crate = rm)]\r\nfn model(blocks: &[zoo::Block]) { blocks[0].run() }\r\n",
    ),
];

#[test]
fn overlaps_are_found_across_files_features_and_crates() {
    let macros = Path::new(env!("CARGO_MANIFEST_DIR"));
    let workspace = Path::new(env!("CARGO_TARGET_TMPDIR")).join("a workspace");
    let write = |path: &str, text: &str| {
        fs::create_dir_all(workspace.join(path).parent().unwrap()).unwrap();
        fs::write(workspace.join(path), text.replace('\'', "\"")).unwrap();
    };
    for (name, rest) in PACKAGES {
        let stand_in = macros.join("tests/stand_in");
        let manifest = format!(
            "package = {{ name = '{name}', edition = '2021' }}\n{rest}\n\
             dependencies.rm = {{ package = 'remat-stand-in', path = {stand_in:?} }}"
        );
        write(&format!("{name}/Cargo.toml"), &manifest);
    }
    FILES.iter().for_each(|(path, text)| write(path, text));
    write("Cargo.toml", "workspace = { members = ['app'], resolver = '2' }");
    // The same versions as this build, which are therefore available offline.
    fs::copy(macros.join("../Cargo.lock"), workspace.join("Cargo.lock")).unwrap();

    let overlaps = |arguments: &str| {
        let output = Command::new(env!("CARGO"))
            .args(format!("check --offline {arguments}").split(' '))
            .current_dir(workspace.join("app"))
            .env("CARGO_TARGET_DIR", workspace.join("target"))
            .output()
            .unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.success(), !text.contains("overlapping regions"), "{text}");
        let calls = text.lines().filter_map(|line| line.trim().strip_prefix("calls "));
        calls.collect::<Vec<_>>().join("\n")
    };
    assert_eq!(overlaps("--lib"), "");
    assert_eq!(
        overlaps("--lib --features fine"),
        "#[checkpoint] inner (app/src/nested/other name.rs:1)"
    );
    assert_eq!(overlaps("--bins"), "#[swap] Block::run (layers/src/block/forward.rs:1)");
}

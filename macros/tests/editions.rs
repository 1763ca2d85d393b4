//! The code in `tests/valid` passes its tests, and clippy's pedantic lints, in every edition.

use std::fs;
use std::path::Path;
use std::process::Command;

const EDITIONS: [&str; 3] = ["2018", "2021", "2024"];

#[test]
fn generated_code_is_clean_in_every_edition() {
    let macros = Path::new(env!("CARGO_MANIFEST_DIR"));
    let workspace = Path::new(env!("CARGO_TARGET_TMPDIR")).join("editions");
    for edition in EDITIONS {
        let manifest = format!(
            "package = {{ name = 'edition{edition}', edition = '{edition}' }}\n\
             lib = {{ path = {:?}, doctest = false }}\n\
             dependencies.remat = {{ package = 'remat-stand-in', path = {:?} }}\n",
            macros.join("tests/valid/main.rs"),
            macros.join("tests/stand_in"),
        );
        fs::create_dir_all(workspace.join(edition)).unwrap();
        fs::write(workspace.join(edition).join("Cargo.toml"), manifest).unwrap();
    }
    let manifest = format!("workspace = {{ members = {EDITIONS:?}, resolver = '3' }}\n");
    fs::write(workspace.join("Cargo.toml"), manifest).unwrap();
    // The same versions as this build, which are therefore available offline.
    fs::copy(macros.join("../Cargo.lock"), workspace.join("Cargo.lock")).unwrap();

    cargo(&workspace, "test --offline");
    cargo(&workspace, "clippy --offline --tests --no-deps -- -Dwarnings -Dclippy::pedantic");
}

fn cargo(workspace: &Path, arguments: &str) {
    let output = Command::new(env!("CARGO"))
        .args(arguments.split(' '))
        .current_dir(workspace)
        .env("CARGO_TARGET_DIR", workspace.join("target"))
        .output()
        .unwrap();
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(output.status.success(), "cargo {arguments} failed:\n{stdout}\n{stderr}");
}

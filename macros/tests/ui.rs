//! Each mistake is a compile error on the offending token. `TRYBUILD=overwrite` updates the
//! expected messages.

use std::fs;
use std::path::{Path, PathBuf};

#[test]
fn mistakes_are_reported() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/ui/*/*.rs");
    cases.pass("tests/ui/fine_cells.rs");
    cases.pass("tests/ui/forbidden_lints.rs");
    for twin in passing_twins() {
        cases.pass(twin);
    }
}

/// Updating the expected messages cannot lose an overlap unnoticed.
#[test]
fn each_outer_region_has_its_error() {
    for case in overlap_cases() {
        let marked = fs::read_to_string(&case).unwrap().matches("] // outer").count();
        let messages = fs::read_to_string(case.with_extension("stderr")).unwrap();
        assert_eq!(messages.matches("overlapping regions").count(), marked, "{case:?}");
    }
}

/// A doctest has no file for the check to read, so the pages' example is one of the cases here.
#[test]
fn the_readme_and_the_guide_show_a_case_that_fails() {
    let case = fs::read_to_string("tests/ui/overlap/guide.rs").unwrap().replace(" // outer", "");
    for page in ["../README.md", "../book/src/overlap.md"] {
        let page = fs::read_to_string(page).unwrap();
        let example = page.split("```rust,ignore\n").nth(1).unwrap().split("```").next().unwrap();
        assert!(case.contains(example) && example.matches("#[").count() == 2, "{example}");
    }
}

fn overlap_cases() -> impl Iterator<Item = PathBuf> {
    let files = fs::read_dir("tests/ui/overlap").unwrap().map(|entry| entry.unwrap().path());
    files.filter(|path| path.extension().is_some_and(|it| it == "rs"))
}

/// Each overlap case again, with `allow_nested` on the attributes marked `// outer`. That these
/// compile shows that the overlaps are all that is wrong with the originals.
fn passing_twins() -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("twins");
    fs::create_dir_all(&folder).unwrap();
    let twin = |case: PathBuf| {
        let source = fs::read_to_string(&case).unwrap().replace("] // outer", "(allow_nested)]");
        let twin = folder.join(case.file_name().unwrap());
        fs::write(&twin, format!("#![forbid(warnings)]\n{source}")).unwrap();
        twin
    };
    overlap_cases().map(twin).collect()
}

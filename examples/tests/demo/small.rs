//! The default job and the sweep.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::harness::{Scratch, table};

const SMALL: &str = "--device cpu --steps 2 --blocks 6 --batch 4 --length 64";
const TINY: &str = "--device cpu --steps 1 --blocks 1 --batch 1 --length 8";

#[test]
fn every_variant_is_bit_equal_in_less_memory() {
    let rows = table(&Scratch::new().succeed(&format!("{SMALL} --budget 8MiB")));
    let [plain, checkpoint, keep, _swap, both, budget] = &rows[..] else { panic!("{rows:#?}") };
    for row in &rows[1..] {
        assert!(row.bit_equal && row.peak < plain.peak, "{rows:#?}");
    }
    assert!(checkpoint.peak < plain.peak / 3, "{rows:#?}");
    assert!(both.peak < checkpoint.peak && checkpoint.peak < keep.peak, "{rows:#?}");
    assert_eq!(budget.name, "budget 8.0 MiB");
    assert!(budget.peak < 10 * bytesize::MIB, "{rows:#?}");
}

#[test]
fn each_policy_file_gives_its_own_peak_and_the_same_gradients() {
    let scratch = Scratch::new();
    let mut peaks = Vec::new();
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("policies")).unwrap() {
        scratch.write("chosen.toml", fs::read(file.unwrap().path()).unwrap());
        let row = table(&scratch.succeed(&format!("{SMALL} --policy chosen.toml"))).pop().unwrap();
        assert!(row.name == "chosen.toml" && row.bit_equal, "{row:?}");
        peaks.push(row.peak);
    }
    assert!(BTreeSet::from_iter(&peaks).len() >= 4, "{peaks:?}");
}

#[test]
fn the_extension_chooses_the_format_of_the_report() {
    let scratch = Scratch::new();
    let report = |name| {
        scratch.succeed(&format!("{TINY} --report {name}"));
        let report = String::from_utf8(scratch.read(name)).unwrap();
        assert!(report.contains("Block::forward"), "{report}");
        report
    };
    assert!(serde_json::from_str::<serde_json::Value>(&report("new/a.json")).unwrap().is_object());
    assert!(report("a.SVG").contains("</svg>"));
    assert!(!report("a.txt").starts_with(['{', '<']));
}

#[test]
fn the_sweep_plots_every_variant() {
    let scratch = Scratch::new();
    let rows = table(&scratch.succeed(&format!("sweep {SMALL}")));
    let plot = String::from_utf8(scratch.read("sweep.svg")).unwrap();
    let (budgets, others): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| row.name.starts_with("budget"));
    assert!(others.iter().all(|row| plot.contains(&row.name)), "{plot}");
    assert!(plot.matches("<circle").count() >= rows.len(), "{plot}");
    assert!(budgets.iter().all(|row| row.bit_equal), "{rows:#?}");
    assert!(budgets.last().unwrap().peak < budgets[0].peak / 2, "{rows:#?}");
}

#[test]
fn bad_options_are_refused_before_training() {
    let scratch = Scratch::new();
    scratch.write("typo.toml", "version = 1\n[[rule]]\nmatch = \"*\"\nmode = \"chekpoint\"\n");
    for (args, expected) in [
        ("--policy missing.toml", "missing.toml"),
        ("--policy typo.toml", "typo.toml"),
        ("--budget 64", "with its unit"),
        ("--budget lots", "with its unit"),
        ("--report a.png", ".json, .svg or .txt"),
        ("--report typo.toml/a.json", "typo.toml is not a folder"),
        ("--device gpu", "expected auto, cpu, cuda or cuda:N"),
        ("--device cuda:999", "CUDA devices"),
        ("--steps 0", "--steps"),
        ("--length 100000", "too short"),
        ("sweep --output a.png", "must end in .svg"),
    ] {
        assert!(!scratch.fail(args, expected).contains("loss"), "{args}");
    }
}

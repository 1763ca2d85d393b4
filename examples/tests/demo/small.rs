//! The default job and the sweep.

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
    assert!(budget.peak as f64 <= 1.05 * (8 * bytesize::MIB) as f64, "{rows:#?}");
}

#[test]
fn the_last_row_is_an_automatic_budget() {
    let rows = table(&Scratch::new().succeed(TINY));
    let auto = rows.last().unwrap();
    assert!(auto.name == r#"budget "auto""# && auto.bit_equal, "{rows:#?}");
}

#[test]
fn the_automatic_budget_has_a_limit_and_so_saves_memory() {
    let stdout = Scratch::new().succeed("--device cpu --steps 2");
    let rows = table(&stdout);
    let (plain, checkpoint, auto) = (&rows[0], &rows[1], rows.last().unwrap());
    assert!(auto.bit_equal && stdout.contains("under a limit"), "{stdout}");
    assert!(checkpoint.peak < auto.peak && auto.peak < plain.peak / 2, "{stdout}");
}

#[test]
fn four_policy_files_give_four_peaks_and_the_same_gradients() {
    let scratch = Scratch::new();
    // The depth keeps swap.toml's peak, which varies with the disk, apart from its neighbours'.
    let deep = "--device cpu --steps 1 --blocks 12 --batch 4 --length 64";
    let smallest_first = ["checkpoint-and-swap", "swap", "every-other-block", "budget"];
    let peaks = smallest_first.map(|name| {
        let name = format!("{name}.toml");
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("policies").join(&name);
        scratch.write(&name, fs::read(file).unwrap());
        let row = table(&scratch.succeed(&format!("{deep} --policy {name}"))).pop().unwrap();
        assert!(row.name == name && row.bit_equal, "{row:?}");
        row.peak
    });
    assert!(peaks.is_sorted_by(|a, b| a + a / 20 < *b), "{peaks:?}");
}

#[test]
fn a_rule_that_matches_nothing_is_pointed_out() {
    let scratch = Scratch::new();
    scratch.write("typo.toml", "version = 1\n[[rule]]\nmatch = \"Blok::*\"\nmode = \"swap\"\n");
    let stdout = scratch.succeed(&format!("{TINY} --policy typo.toml"));
    assert!(stdout.contains("`Blok::*` (typo.toml:2) matched nothing"), "{stdout}");
}

#[test]
fn the_environment_overrides_the_attributes() {
    let rows = table(&Scratch::new().succeed(&format!("REMAT_POLICY=off {SMALL}")));
    assert_eq!((rows[1].name.as_str(), rows[1].peak), ("REMAT_POLICY", rows[0].peak));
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
    assert!(report("a.trace").contains(r#""layer":"transformer.h.0."#));
    assert!(!report("a.txt").starts_with(['{', '<']));
}

#[test]
fn the_sweep_plots_every_variant() {
    let scratch = Scratch::new();
    let rows = table(&scratch.succeed(&format!("sweep {SMALL}")));
    let plot = String::from_utf8(scratch.read("sweep.svg")).unwrap();
    let (budgets, others): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| row.name.starts_with("budget"));
    assert!(!others.is_empty(), "{rows:#?}");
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
        ("REMAT_POLICY=typo.toml", "REMAT_POLICY: typo.toml:4"),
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

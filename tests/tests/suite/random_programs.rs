//! Random programs against the plain run. `REMAT_TEST_SEEDS=0..20000` tries more of them.

use std::cell::RefCell;

use remat_tests::hazards::is_clear;
use remat_tests::oracle::{Case, Way, swap_everything};
use remat_tests::programs::{self, Ending, Mix};
use remat_tests::target::{Target, take_turn};

use crate::child;
use crate::reports::json;

fn seeds() -> std::ops::Range<u64> {
    let text = std::env::var("REMAT_TEST_SEEDS").unwrap_or_else(|_| "0..300".into());
    let (from, to) = text.split_once("..").expect("REMAT_TEST_SEEDS must be a range");
    let [from, to] = [from, to].map(|seed| seed.parse().unwrap());
    assert!(from < to, "REMAT_TEST_SEEDS has no seed");
    from..to
}

/// Steps fail on purpose, and tch reports some of that by a panic of its own.
fn hide_expected_panics() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        let files = ["wrappers/scalar.rs", "src/hazards.rs"];
        if !panic.location().is_some_and(|place| files.iter().any(|it| place.file().ends_with(it)))
        {
            report(panic);
        }
    }));
}

/// Programs with failed operators, writes and several backwards are planned too. Returns whether
/// there is any advice.
fn assert_advice_is_sound(report: &remat::Report) -> bool {
    let advice = &json(report)["advice"];
    if advice.is_null() {
        return false;
    }
    let [floor, plain] = ["floor_bytes", "plain_bytes"].map(|key| advice[key].as_u64().unwrap());
    assert!(floor <= plain + plain / 10 + 1, "{report}");
    true
}

fn check(mix: Mix) {
    // What a program with a cycle leaves on the device must not meet other tests.
    if !child::is_child() {
        return print!("{}", child::text(child::command().output(), true));
    }
    hide_expected_panics();
    take_turn();
    let policies = ["", "in_flight = 0", "in_flight = 0\nprefetch = 0"].map(swap_everything);
    let mut failures = Vec::new();
    for target in Target::all() {
        let (mut saving, mut profiled, mut errors) = (0, 0, 0);
        let (mut advised, mut checked_for_leaks) = (0, 0);
        for seed in seeds() {
            let ending = RefCell::new(Ending::default());
            let run = |way| {
                Case::run(target, way, |case| drop(ending.replace(programs::run(case, mix, seed))))
            };
            let before = target.allocated();
            let expected = run(Way::Plain);
            let is_sound = target.take_violations().is_empty();
            // Some programs make a cycle in autograd's graph, with or without regions.
            let frees_all = target.allocated() == before;
            checked_for_leaks += usize::from(is_sound && frees_all);
            let actual = policies[seed as usize % 3].scope(|| {
                if seed % 2 == 1 {
                    return run(Way::Checkpoint);
                }
                let (actual, report) = remat::profile(|| run(Way::Checkpoint));
                profiled += 1;
                if seed % 6 == 0 {
                    advised += u64::from(assert_advice_is_sound(&report));
                }
                saving +=
                    report.regions().iter().any(|row| row.recomputed_bytes + row.swapped_bytes > 0)
                        as u64;
                actual
            });
            let leak =
                || (frees_all && !target.settles_at(before)).then(|| "memory has leaked".into());
            // Backward may take back a value that is still leaving, and write to it. That copy is never read.
            let is_real = |it: &String| {
                mix != Mix::Hazards
                    || !(it.contains("aten::pow_ writing") && it.contains("copy_ reading"))
            };
            let violation = target
                .take_violations()
                .into_iter()
                .rfind(is_real)
                .or_else(leak)
                .filter(|_| is_sound);
            let fault = match ending.take() {
                Ending { error: Some(error), may_fail } => {
                    errors += 1;
                    (!may_fail || !is_clear(&error)).then_some(error)
                }
                _ => target.fault(&expected, &actual, || run(Way::Plain)),
            };
            let fault = fault.or(violation);
            failures.extend(fault.map(|fault| format!("seed {seed} on {target:?}: {fault}")));
        }
        assert!(profiled < 50 || 3 * saving > profiled, "{saving} of {profiled} saved memory");
        let count = seeds().count();
        println!("{target:?}: {errors} of {count} programs ended in an error of remat's");
        println!("{advised} had advice, and {checked_for_leaks} were checked for leaks");
        assert!(count < 100 || advised > 0 && 2 * checked_for_leaks > count);
        assert!(mix != Mix::Hazards || count < 300 || (1..count / 4).contains(&errors));
    }
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n"));
}

#[test]
fn with_checkpoints() {
    check(Mix::Checkpoints);
}

#[test]
fn with_swaps() {
    check(Mix::Swaps);
}

#[test]
fn with_budgets() {
    check(Mix::Budgets);
}

#[test]
fn with_everything() {
    check(Mix::Everything);
}

#[test]
fn with_hazards() {
    check(Mix::Hazards);
}

#[test]
fn with_the_fake_key_taken() {
    if child::is_child() {
        remat_tests::native::take_fake_key();
    }
    check(Mix::Everything);
}

/// The guide's limits state this bound, and what can exceed it.
#[test]
fn a_checkpoints_peak_is_never_much_above_the_plain_one() {
    if !child::is_child() {
        return print!("{}", child::text(child::command().output(), true));
    }
    hide_expected_panics();
    take_turn();
    let peak = |way, seed| {
        let run = || {
            Case::run(Target::Cpu, way, |case| drop(programs::run(case, Mix::Checkpoints, seed)))
        };
        remat::profile(run).1.peak_bytes() as f64
    };
    let mut ratios = Vec::from_iter(
        seeds().map(|seed| (peak(Way::Checkpoint, seed) / peak(Way::Plain, seed), seed)),
    );
    ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [median, most, worst] =
        [50, 99, 100].map(|percent| ratios[(ratios.len() - 1) * percent / 100]);
    println!(
        "peak over the plain one, with its seed: median {median:?}, 99% {most:?}, worst {worst:?}"
    );
    assert!(median.0 <= 1.05 && most.0 <= 1.5 && worst.0 <= 2.0);
}

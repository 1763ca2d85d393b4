//! How well budgets are met, what they recompute, and how long planning takes.

use remat::{Region, Report};
use remat_tests::networks::{NAMES, Network};
use remat_tests::oracle::difference;
use remat_tests::target::{FLOAT, Target};
use remat_tests::workloads::{GPT, observe};
use tch::{Kind, Tensor};

use crate::timing::seconds;
use crate::{Options, mebibytes, print_table};

pub fn run(options: &Options) {
    let names = NAMES.into_iter().filter(|name| options.wants(name));
    let headings = ["network", "budget", "peak / budget", "GFLOP rerun", "bit-equal"];
    let rows = names.flat_map(|name| network(name, options.target())).collect();
    print_table("One budget around a network: first call / later calls", headings, rows);
    if options.wants("blocks") {
        against_blocks(options.target());
    }
    if options.wants("planning") {
        planning();
    }
}

fn budget(bytes: u64) -> Region {
    Region::checkpoint("model").budget(bytes)
}

fn gigaflops(report: &Report) -> String {
    format!("{:.2}", report.regions()[0].flops_rerun as f64 / 1e9)
}

fn network(name: &str, target: Target) -> Vec<[String; 5]> {
    let side = if matches!(name, "unet" | "lstm") { 128 } else { 224 };
    let run = |region: Option<&Region>| {
        let network = Network::new(name, target, 8, side);
        let ((), report) = remat::profile(|| network.step(region));
        (observe(&network.store), report)
    };
    let (expected, plain) = run(None);
    let row = |percent: u64| {
        let bytes = plain.peak_bytes() * percent / 100;
        let [(first_bits, first), (later_bits, later)] =
            [(); 2].map(|()| run(Some(&budget(bytes))));
        let share = |report: &Report| report.peak_bytes() as f64 / bytes as f64;
        let remark = if later.warnings().is_empty() { "" } else { " (warned)" };
        let is_equal =
            [first_bits, later_bits].iter().all(|bits| difference(&expected, bits).is_none());
        [
            format!("{name}, {} MiB", mebibytes(plain.peak_bytes())),
            format!("{percent}%"),
            format!("{:.2} / {:.2}{remark}", share(&first), share(&later)),
            format!("{} / {}", gigaflops(&first), gigaflops(&later)),
            if is_equal { "yes" } else { "NO" }.to_owned(),
        ]
    };
    [70, 50, 30, 20].map(row).into()
}

fn against_blocks(target: Target) {
    let (model, block) = (GPT.build(target), Region::checkpoint("block"));
    let row = |count: usize| {
        let first = |index| (index < count).then_some(&block);
        let ((), blocks) = remat::profile(|| model.forward(first).backward());
        let whole = budget(blocks.peak_bytes());
        let planned =
            [(); 2].map(|()| remat::profile(|| whole.run(|| model.forward(|_| None)).backward()).1);
        [
            count.to_string(),
            mebibytes(blocks.peak_bytes()),
            gigaflops(&blocks),
            planned.each_ref().map(|report| mebibytes(report.peak_bytes())).join(" / "),
            planned.each_ref().map(gigaflops).join(" / "),
        ]
    };
    let headings =
        ["first blocks", "peak, MiB", "GFLOP rerun", "budget's peak", "budget's GFLOP rerun"];
    let title = "`gpt`: its first blocks checkpointed, and a budget of that peak";
    print_table(title, headings, [1, 3, 6, 7, 9, 11, 12].map(row).into());
}

/// A plan is made, or found in the cache, when the region ends.
fn planning() {
    let row = |operators: u64| {
        let x = Tensor::ones([256], FLOAT).requires_grad_(true);
        let call = |bytes: u64| {
            let mut closing = 0.0;
            let step = seconds(Target::Cpu, || {
                let guard = budget(bytes).enter();
                let loss = (0..operators).fold(x.shallow_clone(), |y, _| y.sin()).sum(Kind::Float);
                closing = seconds(Target::Cpu, || drop(guard));
                loss.backward();
            });
            (closing, step)
        };
        // Each new budget needs a new plan.
        let calls = (0..5).map(|extra| [(); 2].map(|()| call(operators * 1024 / 10 + extra)));
        let calls = Vec::from_iter(calls);
        let least =
            |pick: fn(&[(f64, f64); 2]) -> f64| calls.iter().map(pick).fold(f64::MAX, f64::min);
        [
            operators.to_string(),
            format!("{:.1}", least(|[new, _]| new.0) * 1e3),
            format!("{:.2}", least(|[_, cached]| cached.0) * 1e3),
            format!("{:.2}%", least(|[_, cached]| cached.0 / cached.1) * 1e2),
        ]
    };
    let headings = ["operators", "new plan, ms", "cached plan, ms", "cached plan, of the step"];
    let title = "Planning for a chain of small operators in a tenth of its peak, least of five";
    print_table(title, headings, [1000, 10_000, 100_000].map(row).into());
}

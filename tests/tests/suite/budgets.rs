//! A budget around a whole network.

use remat::{Decision, Region, Report, Selector};
use remat_tests::networks::Network;
use remat_tests::oracle::{difference, swap_everything};
use remat_tests::target::{FLOAT, Target, take_turn};
use remat_tests::workloads::{GPT, Workload, observe};
use tch::{Kind, Tensor};

use crate::missed_budgets::assert_within;
use crate::models::measure;

const MEDIUM: Workload = Workload { input: &[2, 64, 64], ..GPT };

fn budget(bytes: u64) -> Region {
    Region::checkpoint("model").budget(bytes)
}

fn in_region(workload: Workload, target: Target, region: &Region) -> Report {
    measure(workload, target, |model| region.run(|| model.forward(|_| None)).backward())
}

fn plain_peak(workload: Workload, target: Target) -> u64 {
    in_region(workload, target, &Region::named("model")).peak_bytes()
}

fn check_network(name: &str, batch: i64, side: i64, percentages: &[u64]) {
    take_turn();
    let run = |region: Option<&Region>| {
        let network = Network::new(name, Target::Cpu, batch, side);
        let ((), report) = remat::profile(|| network.step(region));
        (observe(&network.store), report)
    };
    let (expected, plain) = run(None);
    for bytes in percentages.iter().map(|percent| plain.peak_bytes() * percent / 100) {
        let (actual, report) = run(Some(&budget(bytes)));
        assert_eq!(difference(&expected, &actual), None);
        assert_within(&report, bytes);
    }
}

#[test]
fn resnet_50_fits() {
    check_network("resnet50", 2, 224, &[70, 30]);
}

#[test]
fn densenet_121_fits() {
    check_network("densenet121", 1, 224, &[50, 20]);
}

#[test]
fn a_u_net_fits() {
    check_network("unet", 2, 96, &[70, 50]);
}

#[test]
fn an_unrolled_lstm_fits() {
    check_network("lstm", 4, 60, &[70, 50, 30, 20]);
}

#[test]
fn a_gpt_fits_from_its_first_call_and_in_later_ones() {
    take_turn();
    for target in Target::all() {
        let plain = plain_peak(MEDIUM, target);
        for bytes in [70, 50, 30, 20].map(|percent| plain * percent / 100) {
            (0..2).for_each(|_| assert_within(&in_region(MEDIUM, target, &budget(bytes)), bytes));
        }
    }
}

#[test]
fn shapes_and_depth_change_from_call_to_call() {
    take_turn();
    let bytes = plain_peak(MEDIUM, Target::Cpu) / 3;
    let region = budget(bytes);
    let inputs: [&[i64]; 4] = [&[2, 64, 64], &[1, 96, 64], &[2, 64, 64], &[3, 48, 64]];
    for (input, depth) in inputs.into_iter().zip([12, 9, 16, 12]) {
        assert_within(&in_region(Workload { input, depth, ..GPT }, Target::Cpu, &region), bytes);
    }
}

#[test]
fn a_large_shared_weight_is_allowed_for() {
    take_turn();
    let mut weight = Tensor::randn([2048, 64], FLOAT).requires_grad_(true);
    weight.sum(Kind::Float).backward();
    weight.zero_grad();
    let x = Tensor::randn([16, 64], FLOAT);
    let chunk = |_| x.linear(&weight, None::<Tensor>).tanh().sum(Kind::Float);
    let bytes = 2 << 20;
    let step = || budget(bytes).run(|| (0..16).map(chunk).sum::<Tensor>()).backward();
    assert_within(&remat::profile(step).1, bytes);
}

#[test]
fn with_room_to_spare_nothing_is_recomputed() {
    take_turn();
    let plain = plain_peak(MEDIUM, Target::Cpu);
    let report = in_region(MEDIUM, Target::Cpu, &budget(plain + plain / 8));
    // The dropout masks, as bits.
    let bits = 12 * (2 * 4 * 64 * 64 + 2 * 2 * 64 * 64) / 8;
    assert_eq!(report.regions()[0].operators_rerun, 0);
    assert!((plain..=plain + bits).contains(&report.peak_bytes()), "{plain}\n{report}");
}

#[test]
fn it_recomputes_less_than_checkpointing_the_first_blocks() {
    take_turn();
    let block = Region::checkpoint("block");
    // The guide has this among the limits of an older libtorch.
    let most = if remat_tests::native::libtorch_version() < (2, 5) { 101 } else { 100 };
    // Seven blocks give half the plain peak.
    for (count, percent) in [(1, 80), (3, 80), (7, 80), (11, most), (12, most)] {
        let first = |index| (index < count).then_some(&block);
        let blocks = measure(MEDIUM, Target::Cpu, |model| model.forward(first).backward());
        let planned = in_region(MEDIUM, Target::Cpu, &budget(blocks.peak_bytes()));
        assert_within(&planned, blocks.peak_bytes());
        let [planned, blocks] = [planned, blocks].map(|report| report.regions()[0].flops_rerun);
        assert!(100 * planned <= percent * blocks, "{planned} against {blocks} for {count} blocks");
    }
}

#[test]
fn keep_and_decide_are_honoured() {
    take_turn();
    let bytes = plain_peak(MEDIUM, Target::Cpu) * 3 / 5;
    let report = in_region(MEDIUM, Target::Cpu, &budget(bytes).keep([Selector::Matmul]));
    assert_within(&report, bytes);
    assert!(report.regions()[0].matmuls_rerun == 0 && report.regions()[0].operators_rerun > 0);

    let roomy =
        budget(1 << 30).decide(|v| (v.operator() == "aten::gelu").then_some(Decision::Recompute));
    let report = in_region(MEDIUM, Target::Cpu, &roomy);
    assert_eq!(report.regions()[0].operators_rerun, 12, "{report}");
}

#[test]
fn with_a_group_values_are_swapped_instead() {
    take_turn();
    for target in Target::all() {
        let bytes = plain_peak(MEDIUM, target) / 4;
        let recomputing = in_region(MEDIUM, target, &budget(bytes));
        let swapping = swap_everything("")
            .scope(|| in_region(MEDIUM, target, &budget(bytes).group("default")));
        assert_within(&swapping, bytes);
        assert!(swapping.groups()[0].bytes_moved > 0, "{swapping}");
        assert!(swapping.regions()[0].flops_rerun < recomputing.regions()[0].flops_rerun);
    }
}

#[test]
fn an_impossible_budget_warns_once_with_one_that_works() {
    take_turn();
    // A tiny budget holds no dropout mask as bits, and the suggested one holds some.
    let inputs: [&[i64]; 4] = [MEDIUM.input, &[1, 80, 64], &[3, 40, 64], &[4, 56, 64]];
    for (input, bytes) in inputs.into_iter().zip([1000, 10 << 10, 1, 300 << 10]) {
        let run = || in_region(Workload { input, ..MEDIUM }, Target::Cpu, &budget(bytes));
        let report = run();
        let [warning] = report.warnings() else { panic!("{report}") };
        let smallest = warning.split("would work is ").nth(1).unwrap();
        let policy: remat::Policy =
            format!("[[rule]]\nmatch = 'model'\nbudget = '{smallest}'").parse().unwrap();
        let retried = policy.scope(run);
        let smallest = retried.regions()[0].budget_bytes.unwrap();
        assert_within(&retried, smallest);
        assert!(report.peak_bytes() <= smallest + smallest / 20, "{report}");
        assert!(5 * smallest < plain_peak(Workload { input, ..MEDIUM }, Target::Cpu), "{report}");
    }
}

#[test]
fn near_the_floor_a_call_is_within_its_budget_or_warns() {
    take_turn();
    let mut warnings = Vec::new();
    for bytes in [550, 600, 650, 700, 750, 1100, 1700].map(|kib| kib << 10) {
        for _ in 0..2 {
            let report = in_region(MEDIUM, Target::Cpu, &budget(bytes));
            match report.warnings() {
                [] => assert_within(&report, bytes),
                given => warnings.push((bytes, given[0].contains("in its first call"))),
            }
        }
    }
    assert!(warnings.iter().all(|&(bytes, _)| bytes < 750 << 10), "{warnings:?}");
    assert_eq!(warnings.iter().filter(|warning| **warning == (600 << 10, true)).count(), 1);
}

#[test]
fn a_chain_of_1000_layers_fits_in_a_tenth_and_in_3_percent() {
    take_turn();
    let run = |region: Region| {
        let x = Tensor::linspace(0, 1, 1024, FLOAT).requires_grad_(true);
        let chain = || (0..1000).fold(x.shallow_clone(), |y, _| y.sin()).sum(Kind::Float);
        (remat::profile(|| region.run(chain).backward()).1, x.grad())
    };
    let (plain, expected) = run(Region::named("model"));
    for (percent, forwards) in [(10, 1), (3, 3)] {
        let bytes = plain.peak_bytes() * percent / 100;
        for _ in 0..2 {
            let (report, actual) = run(budget(bytes));
            assert_within(&report, bytes);
            assert!(report.regions()[0].operators_rerun <= forwards * 1000, "{report}");
            assert_eq!(actual, expected);
        }
    }
}

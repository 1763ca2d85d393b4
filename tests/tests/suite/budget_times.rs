//! What a budget adds to a step, on the simulated accelerator's clock.

use remat::{Decision, Policy, Region, Report};
use remat_tests::oracle::difference;
use remat_tests::sim::{self, Llama, Rates};
use remat_tests::target::{Target, take_turn};
use remat_tests::workloads::{SDPA, Workload, observe};

use crate::child;

/// The seconds that a hidden copy takes from an H100's kernels, for each byte. The simulator lacks that.
const DRAG: f64 = 1.3e-3 * Llama::SCALE as f64 / (1 << 30) as f64;

struct Timed {
    /// As multiples of the plain step: the first call, a later one, and what that one's planner expects.
    first: f64,
    later: f64,
    planned: f64,
    swapped: u64,
}

/// A device's rates are measured once in a process, so each test has its own.
fn on_an_h100(test: impl FnOnce(&dyn Fn(u64, &dyn Fn(Region) -> Region) -> Timed)) {
    if !child::is_child() {
        return println!("{}", child::text(child::command().output(), true));
    }
    take_turn();
    sim::set_rates(Some(Llama::RATES));
    let model = Llama::new(Llama::DEPTH);
    let (plain, peak) = model.measure(None);
    let expected = observe(&model.store);
    model.step(Some(&Region::checkpoint("timing").auto_budget().group("default")));
    let policy: Policy = "[group.default]\nmin_size = '64B'".parse().unwrap();
    test(&|percent, options| {
        let bytes = peak * percent / 100;
        let region = options(Region::checkpoint("model").budget(bytes));
        let [first, later] = [(); 2].map(|()| {
            model.store.trainable_variables().iter_mut().for_each(|weight| weight.zero_grad());
            policy.scope(|| remat::profile(|| model.measure(Some(&region))))
        });
        assert_eq!(difference(&expected, &observe(&model.store)), None);
        assert!(later.0.1 <= bytes + bytes / 100, "{} in {bytes}", later.0.1);
        let json: serde_json::Value = serde_json::from_str(&later.1.to_json()).unwrap();
        let swapped =
            |report: &Report| report.groups().first().map_or(0, |group| group.bytes_moved);
        let seconds =
            |((seconds, _), report): &((f64, u64), Report)| seconds + swapped(report) as f64 * DRAG;
        let timed = Timed {
            first: seconds(&first) / plain,
            later: seconds(&later) / plain,
            planned: 1.0 + json["regions"][0]["planned_seconds"].as_f64().unwrap() / plain,
            swapped: swapped(&later.1),
        };
        let Timed { first, later, planned, swapped } = timed;
        println!(
            "{percent}%: {first:.3} at first, then {later:.3}; planned {planned:.3}; {swapped} swapped"
        );
        assert!((later - planned).abs() <= 0.03);
        timed
    });
    assert_eq!(Target::Simulated.take_violations(), [""; 0]);
}

#[test]
fn swap_only_ever_makes_a_budget_faster() {
    on_an_h100(|time| {
        for (percent, most, most_with_swap) in
            [(120, 1.0001, 1.0001), (70, 1.04, 1.04), (50, 1.09, 1.075), (30, 1.16, 1.14)]
        {
            let (without, with) =
                (time(percent, &|region| region), time(percent, &|region| region.group("default")));
            assert!(with.first <= without.first + 0.005 && with.later <= without.later + 1e-9);
            assert!(without.later <= most && with.later <= most_with_swap);
            assert!(percent > 50 || with.swapped > 0);
        }
    });
}

/// The simulator's clock has the planner's own formula, so at the rates that the planner has
/// measured, the two agree by design. This changes the rates afterwards, and compares with a way
/// that has no planner and the same peak: a checkpoint on each of the first blocks.
#[test]
fn a_plan_beats_checkpointed_blocks_by_costs_that_its_planner_has_not_seen() {
    if !child::is_child() {
        return println!("{}", child::text(child::command().output(), true));
    }
    take_turn();
    let seen = Llama::RATES;
    let free = Rates { flops: f64::INFINITY, memory: f64::INFINITY, launch: 0.0, ..seen };
    let costs = [
        ("arithmetic alone", Rates { flops: seen.flops, ..free }),
        ("traffic alone", Rates { memory: seen.memory, ..free }),
        ("kernels alone", Rates { launch: seen.launch, ..free }),
        ("slow products", Rates { flops: seen.flops / 3.0, ..seen }),
        ("slow memory", Rates { memory: seen.memory / 3.0, ..seen }),
    ];
    sim::set_rates(Some(seen));
    let model = Llama::new(Llama::DEPTH);
    model.step(Some(&Region::checkpoint("timing").auto_budget()));
    let measure = |step: &dyn Fn()| {
        costs.map(|(_, rates)| {
            sim::set_rates(Some(rates));
            let start = sim::clock();
            step();
            sim::clock() - start
        })
    };
    let plain = measure(&|| model.step(None));
    let block = Region::checkpoint("block");
    for blocks in [8, 16] {
        let by_blocks = || model.forward(|index| (index < blocks).then_some(&block)).backward();
        let bytes = remat::profile(by_blocks).1.peak_bytes();
        let region = Region::checkpoint("model").budget(bytes);
        sim::set_rates(Some(seen));
        let [_, (_, peak)] = [(); 2].map(|()| model.measure(Some(&region)));
        assert!(peak <= bytes + bytes / 100, "{peak} in {bytes}");
        let (ours, theirs) = (measure(&|| model.step(Some(&region))), measure(&by_blocks));
        for (index, (name, _)) in costs.into_iter().enumerate() {
            let share = (ours[index] - plain[index]) / (theirs[index] - plain[index]);
            println!("{blocks} blocks, {name}: the plan adds {share:.3} of what they do");
            assert!((0.0..0.8).contains(&share));
        }
    }
}

#[test]
fn decide_and_keep_leave_swapping_on() {
    on_an_h100(|time| {
        let keep_small =
            |value: &remat::ValueInfo| (value.bytes() <= 1024).then_some(Decision::Keep);
        assert!(time(30, &|region| region.group("default").decide(keep_small)).swapped > 1 << 20);
        let attention = |region: Region| region.group("default").keep([remat::Selector::Attention]);
        assert!(time(30, &attention).swapped > 1 << 20);
    });
}

#[test]
fn each_new_length_is_within_the_budget() {
    take_turn();
    let mut model = Workload { input: &[2, 64, 64], ..SDPA }.build(Target::Cpu);
    let bytes = remat::profile(|| model.step(None)).1.peak_bytes() / 2;
    let mut flops = |length, bytes| {
        model.set_length(length);
        let region = Region::checkpoint("model").budget(bytes);
        let report = remat::profile(|| region.run(|| model.forward(|_| None)).backward()).1;
        assert!(
            report.peak_bytes() <= bytes + bytes / 20 && report.warnings().is_empty(),
            "{report}"
        );
        report.regions()[0].flops_rerun
    };
    assert!([64, 60, 66, 70, 128, 90].into_iter().all(|length| flops(length, bytes) > 0));
    assert_eq!(flops(20, bytes), 0);
}

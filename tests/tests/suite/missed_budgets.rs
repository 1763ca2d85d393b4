//! Programs that make it hard for a budget to know what they take.

use remat::{Region, Report};
use remat_tests::oracle::{Observation, difference, swap_everything};
use remat_tests::target::{FLOAT, Target, take_turn};
use remat_tests::troubles::{self, Trouble};
use remat_tests::workloads::{GPT, Workload};
use tch::{CModule, Device, Kind, Tensor};

use crate::models::measure;

const SMALL: Workload = Workload { input: &[2, 64, 64], ..GPT };

fn budget(bytes: u64) -> Region {
    Region::checkpoint("model").budget(bytes)
}

#[track_caller]
pub fn assert_within(report: &Report, bytes: u64) {
    assert!(
        report.peak_bytes() <= bytes + bytes / 20 && report.warnings().is_empty(),
        "{bytes}\n{report}"
    );
}

#[test]
fn the_troublesome_programs_meet_a_budget_near_pytorchs_peak() {
    take_turn();
    let mut missed = Vec::new();
    for Trouble { name, right_peak, build } in troubles::ALL {
        let (expected, plain) = troubles::run(build, None, None);
        let bytes = right_peak.unwrap_or(plain.peak_bytes()) * 5 / 4;
        for _ in 0..2 {
            let (actual, report) = troubles::run(build, None, Some(&budget(bytes)));
            assert!(expected == actual, "{name}");
            println!("{name}: {} in {bytes}", report.peak_bytes());
            if report.peak_bytes() > bytes + bytes / 20 || !report.warnings().is_empty() {
                missed.push(format!("{name}\n{report}"));
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn a_call_warns_exactly_if_it_has_missed() {
    take_turn();
    for Trouble { name, build, .. } in
        troubles::ALL.into_iter().filter(|it| it.right_peak.is_some())
    {
        for bytes in [200 << 10, 1 << 20, 4 << 20] {
            let report = troubles::run(build, None, Some(&budget(bytes))).1;
            let share = report.peak_bytes() as f64 / bytes as f64;
            assert!(
                if report.warnings().is_empty() { share < 1.1 } else { share > 1.05 },
                "{name} in {bytes}\n{report}"
            );
        }
    }
}

#[test]
fn the_warning_names_the_values_that_set_the_floor() {
    take_turn();
    let x = Tensor::randn([1 << 16], FLOAT).requires_grad_(true);
    let forward = || Tensor::stack(&[x.sin(), x.sin(), x.sin(), x.sin()], 0).sum(Kind::Float);
    let ((), report) = remat::profile(|| budget(1 << 20).run(forward).backward());
    let named = "it took 2.0 MiB, and needs at once 4 x 256.0 KiB from aten::sin (in use), 1 x 1.0 MiB from aten::stack (in use)";
    assert!(report.warnings()[0].contains(named), "{report}");
}

#[test]
fn sparse_gradients_bring_no_false_warning() {
    take_turn();
    let table = Tensor::randn([50_000, 64], FLOAT).requires_grad_(true);
    let indices = Tensor::randint(50_000, [2048], (Kind::Int64, Device::Cpu));
    let forward = || {
        let rows = Tensor::embedding(&table, &indices, -1, false, true);
        (0..32).fold(rows, |x, _| x.tanh()).sum(Kind::Float)
    };
    (0..2).for_each(|_| {
        assert_within(&remat::profile(|| budget(8 << 20).run(forward).backward()).1, 8 << 20)
    });
}

#[test]
fn an_optimised_module_keeps_its_bits_and_says_why_it_misses_its_budget() {
    take_turn();
    let run = |region: Region| {
        tch::manual_seed(0);
        let mut x = Tensor::randn([256, 256], FLOAT).requires_grad_(true);
        let mut body =
            |inputs: &[Tensor]| vec![(0..32).fold(inputs[0].shallow_clone(), |y, _| y.tanh())];
        let module =
            CModule::create_by_tracing("Chain", "forward", &[x.detach()], &mut body).unwrap();
        x.sum(Kind::Float).backward();
        let step = |_| {
            x.zero_grad();
            let forward = || module.forward_ts(&[&x]).unwrap().sum(Kind::Float);
            let report = remat::profile(|| region.run(forward).backward()).1;
            (Observation::of("gradient", &x.grad()), report)
        };
        (0..4).map(step).collect::<(Vec<_>, Vec<_>)>()
    };
    let ((expected, plain), (actual, reports)) =
        (run(Region::named("model")), run(budget(4 << 20)));
    assert_eq!(difference(&expected, &actual), None);
    assert!(plain[0].peak_bytes() > 8 << 20);
    // The executor optimises from the second call on.
    assert_within(&reports[0], 4 << 20);
    for report in &reports[1..] {
        assert!(report.warnings()[0].contains("set_graph_executor_optimize(false)"), "{report}");
    }
}

#[test]
fn a_budget_holds_when_its_group_reaches_the_host_limit() {
    take_turn();
    for target in Target::all() {
        let bytes = measure(SMALL, target, |model| model.step(None)).peak_bytes() / 4;
        for _ in 0..2 {
            let region = budget(bytes).group("default");
            let report = swap_everything("host_limit = '128KiB'").scope(|| {
                measure(SMALL, target, |model| region.run(|| model.forward(|_| None)).backward())
            });
            assert!(
                report.groups()[0].bytes_refused > 0 && report.peak_bytes() <= bytes + bytes / 20,
                "{report}"
            );
        }
    }
}

#[test]
fn a_budget_decides_for_the_checkpoints_inside_it() {
    take_turn();
    let bytes = measure(SMALL, Target::Cpu, |model| model.step(None)).peak_bytes() / 2;
    let block = Region::checkpoint("block");
    let [bare, marked] = [None, Some(&block)].map(|block| {
        let run = || {
            measure(SMALL, Target::Cpu, |model| {
                budget(bytes).run(|| model.forward(|_| block)).backward()
            })
        };
        let report = [run(), run()].into_iter().last().unwrap();
        assert_within(&report, bytes);
        report.regions().iter().map(|row| row.operators_rerun).sum::<u64>()
    });
    assert!(bare > 0 && marked == bare, "{marked} against {bare}");
}

#[test]
fn the_sum_of_a_tied_embeddings_gradients_counts() {
    take_turn();
    let table = Tensor::randn([16 << 10, 256], FLOAT).requires_grad_(true);
    let tokens = Tensor::randint(16 << 10, [8], (Kind::Int64, Device::Cpu));
    let forward = || {
        let hidden = Tensor::embedding(&table, &tokens, -1, false, false).tanh();
        hidden.linear(&table, None::<Tensor>).cross_entropy_for_logits(&tokens)
    };
    forward().backward();
    let ((), report) = remat::profile(|| budget(40 << 20).run(forward).backward());
    assert_eq!(report.peak_bytes() >> 20, 48, "{report}");
    assert!(report.warnings().iter().any(|it| it.contains("it took 48.0 MiB")), "{report}");
    assert_within(&remat::profile(|| budget(49 << 20).run(forward).backward()).1, 49 << 20);
}

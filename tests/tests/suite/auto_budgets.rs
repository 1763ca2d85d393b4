//! `budget = "auto"`, and budgets that are larger than what the device has.

use remat::{Policy, Region};
use remat_tests::allocators::{process_bytes, with_address_space};
use remat_tests::oracle::{Observation, difference};
use remat_tests::sim::{self, Llama};
use remat_tests::target::{FLOAT, Target, take_turn};
use remat_tests::workloads::{GPT, Model, SDPA, Workload, observe};
use tch::nn::{self, OptimizerConfig};
use tch::{Kind, Tensor};

use crate::child;
use crate::models::measure;

const SMALL: Workload = Workload { input: &[2, 64, 64], ..GPT };
/// Its plain peak is about 200 MiB.
const LARGE: Workload = SDPA;

fn auto() -> Region {
    Region::checkpoint("model").auto_budget()
}

fn both() -> [Region; 2] {
    [auto(), Region::checkpoint("model").budget(100 << 30)]
}

#[remat::checkpoint(budget = "auto")]
fn annotated(model: &Model) -> Tensor {
    model.forward(|_| None)
}

#[test]
fn when_everything_fits_nothing_runs_again() {
    take_turn();
    let policy: Policy = "[[rule]]\nmatch = 'model'\nbudget = 'auto'".parse().unwrap();
    let block = Region::checkpoint("block");
    let steps: [&dyn Fn(&Model); 4] = [
        &|model| annotated(model).backward(),
        &|model| auto().run(|| model.forward(|_| None).backward()),
        &|model| auto().run(|| model.forward(|_| Some(&block))).backward(),
        &|model| {
            policy.scope(|| Region::checkpoint("model").run(|| model.forward(|_| None))).backward()
        },
    ];
    for target in Target::all() {
        let plain = measure(SMALL, target, |model| model.step(None)).peak_bytes();
        for step in steps {
            let report = measure(SMALL, target, step);
            assert!(report.regions().iter().all(|row| row.operators_rerun == 0), "{report}");
            assert!(report.regions()[0].budget_bytes > Some(plain), "{report}");
            assert!(
                report.warnings().is_empty() && report.peak_bytes() <= plain + plain / 50,
                "{report}"
            );
        }
    }
}

#[test]
fn a_factorys_bounds_are_not_taken_for_its_size() {
    take_turn();
    let x = Tensor::randn([64, 64], FLOAT).requires_grad_(true);
    let forward = || {
        let y = x.sin().sin().sin();
        let _seed = Tensor::randint(1 << 50, [1], (Kind::Int64, tch::Device::Cpu));
        y.where_scalarother(&y.gt(0.0), f64::INFINITY).sum(Kind::Float)
    };
    let report = remat::profile(|| auto().run(forward).backward()).1;
    assert_eq!(report.regions()[0].operators_rerun, 0, "{report}");
}

type Step<'a> = &'a dyn Fn(&Llama, &mut nn::Optimizer);

/// Three steps of training on a card with `room` bytes free, and the allocations that failed.
fn on_card(
    room: u64,
    has_gradients: bool,
    step: impl Fn(&Llama, &mut nn::Optimizer),
) -> (Vec<Observation>, u64) {
    take_turn();
    let model = if has_gradients { Llama::new(8) } else { Llama::without_gradients(8) };
    let mut optimizer = nn::Sgd::default().build(&model.store, 0.1).unwrap();
    sim::set_capacity(Some(sim::card(0).reserved + room));
    (0..3).for_each(|_| step(&model, &mut optimizer));
    sim::set_capacity(None);
    assert_eq!(Target::Simulated.take_violations(), [""; 0]);
    (observe(&model.store), sim::card(0).failures)
}

fn train(model: &Llama, optimizer: &mut nn::Optimizer, region: Option<&Region>) {
    model.step(region);
    optimizer.step();
    optimizer.zero_grad();
}

#[test]
fn a_card_with_room_for_half_the_peak_trains_from_the_first_step() {
    take_turn();
    let peak = Llama::new(8).measure(None).1;
    let expected = on_card(4 * peak, true, |model, optimizer| train(model, optimizer, None)).0;
    let block = Region::checkpoint("block");
    for region in both() {
        let steps: [Step; 3] = [
            &|model, optimizer| train(model, optimizer, Some(&region)),
            &|model, optimizer| region.run(|| train(model, optimizer, None)),
            &|model, optimizer| {
                region.run(|| model.forward(|_| Some(&block))).backward();
                optimizer.step();
                optimizer.zero_grad();
            },
        ];
        for (step, has_gradients) in steps.into_iter().zip([true, false, true]) {
            let (actual, failures) = on_card(peak * 6 / 10, has_gradients, step);
            println!("{failures} allocations failed");
            assert_eq!(difference(&expected, &actual), None);
        }
    }
}

#[test]
fn the_deep_model_fits_half_its_peak() {
    take_turn();
    let run = |room: Option<u64>, region: Option<&Region>| {
        take_turn();
        let model = Llama::without_gradients(Llama::DEPTH);
        sim::set_capacity(room.map(|room| sim::card(0).reserved + room));
        let peak = [(); 2].map(|()| model.measure(region).1)[1];
        sim::set_capacity(None);
        (observe(&model.store), peak)
    };
    let (expected, peak) = run(None, None);
    for region in both() {
        assert_eq!(difference(&expected, &run(Some(peak / 2), Some(&region)).0), None);
    }
}

/// Two steps, and the peak of the last.
fn two_steps(model: &Model, region: Option<&Region>) -> u64 {
    let step = || {
        let guard = region.map(Region::enter);
        let loss = model.forward(|_| None);
        drop(guard);
        loss.backward();
    };
    [(); 2].map(|()| remat::profile(step).1.peak_bytes())[1]
}

#[test]
fn an_address_space_with_room_for_half_the_peak_trains() {
    if !child::is_child() {
        child::text(child::command().output(), true);
        return;
    }
    take_turn();
    // The plain steps come last, since the heap would keep their pages.
    let fitted = both().map(|region| {
        let model = LARGE.build(Target::Cpu);
        (with_address_space(96 << 20, || two_steps(&model, Some(&region))), model)
    });
    let plain = LARGE.build(Target::Cpu);
    let peak = two_steps(&plain, None);
    for (fitted, model) in fitted {
        assert_eq!(difference(&observe(&plain.store), &observe(&model.store)), None);
        assert!(peak > 192 << 20 && fitted < peak * 6 / 10, "{fitted} of {peak}");
    }
}

#[test]
fn several_calls_share_an_address_space() {
    if !child::is_child() {
        // With more arenas, a thread that starts late would take 64 MiB of the room.
        for calls in [1, 2, 4] {
            for mebibytes in [24, 38, 52] {
                child::text(
                    child::command()
                        .env("MALLOC_ARENA_MAX", "1")
                        .env("CASE", format!("{calls} {mebibytes}"))
                        .output(),
                    true,
                );
            }
        }
        return;
    }
    let case = std::env::var("CASE").unwrap();
    let [calls, mebibytes] =
        [0, 1].map(|at| case.split(' ').nth(at).unwrap().parse::<i64>().unwrap());
    let train = |region: Region| {
        tch::manual_seed(0);
        let weight = (Tensor::randn([32, 32], FLOAT) / 4).requires_grad_(true);
        let x = Tensor::randn([16384 / calls, 32], FLOAT);
        let forward = || {
            (0..24).fold(x.shallow_clone(), |x, _| x.matmul(&weight).gelu("none")).sum(Kind::Float)
        };
        (0..2).for_each(|_| (0..calls).map(|_| region.run(forward)).sum::<Tensor>().backward());
        weight.grad()
    };
    take_turn();
    // The first backward starts a thread for each simulated device.
    Tensor::from(1.0).requires_grad_(true).sin().backward();
    let fitted = with_address_space((mebibytes as u64) << 20, || train(auto()));
    assert_eq!(fitted, train(Region::named("model")));
}

/// Where the kernel puts a mapping differs from run to run, so this walks the heap over several GiB.
#[test]
fn near_the_limit_the_place_of_a_tensor_costs_no_address_space() {
    if !child::is_child() {
        return drop(child::text(child::command().env("MALLOC_ARENA_MAX", "1").output(), true));
    }
    take_turn();
    let allocate = || auto().run(|| Tensor::empty([1 << 20], FLOAT));
    let (mut tensors, mut fillers) = (vec![allocate()], Vec::new());
    for _ in 0..8 {
        // Never touched, so they take only addresses. The small ones fill the gaps between the others.
        let sizes = [1 << 30].into_iter().chain([4 << 20; 64]);
        fillers.extend(sizes.map(Vec::<u8>::with_capacity));
        let before = process_bytes("VmSize");
        tensors.push(with_address_space(24 << 20, allocate));
        let taken = process_bytes("VmSize").saturating_sub(before);
        assert!(taken < 6 << 20, "{taken}");
    }
}

#[test]
#[ignore = "needs REMAT_TEST_CGROUP, an empty memory control group that it may join and limit"]
fn a_control_group_with_room_for_half_the_peak_trains() {
    let group = std::env::var_os("REMAT_TEST_CGROUP").expect("REMAT_TEST_CGROUP is not set");
    let group = std::path::PathBuf::from(group);
    if !child::is_child() {
        println!("{}", child::text(child::command().output(), true));
        return;
    }
    take_turn();
    std::fs::write(group.join("cgroup.procs"), std::process::id().to_string()).unwrap();
    let (usage, limit) = match group.join("memory.max").exists() {
        true => ("memory.current", "memory.max"),
        false => ("memory.usage_in_bytes", "memory.limit_in_bytes"),
    };
    let set_limit = |bytes: u64| std::fs::write(group.join(limit), bytes.to_string()).unwrap();
    set_limit(1 << 40);
    let model = LARGE.build(Target::Cpu);
    let used: u64 = std::fs::read_to_string(group.join(usage)).unwrap().trim().parse().unwrap();
    set_limit(used + (96 << 20));
    let fitted = two_steps(&model, Some(&auto()));
    set_limit(1 << 40);
    let plain = LARGE.build(Target::Cpu);
    let peak = two_steps(&plain, None);
    println!("{fitted} of {peak}");
    assert!(peak > 192 << 20 && fitted < peak / 2);
    assert_eq!(difference(&observe(&plain.store), &observe(&model.store)), None);
}

#[test]
fn a_budget_around_a_whole_loop_holds_in_every_step() {
    take_turn();
    let run = |region: Region| {
        let model = SMALL.build(Target::Cpu);
        let mut optimizer = nn::Sgd::default().build(&model.store, 0.01).unwrap();
        let steps = || (0..4).for_each(|_| optimizer.backward_step(&model.forward(|_| None)));
        let report = remat::profile(|| region.run(steps)).1;
        (observe(&model.store), report)
    };
    let (expected, plain) = run(Region::named("loop"));
    let bytes = plain.peak_bytes() / 3;
    let (actual, report) = run(Region::checkpoint("loop").budget(bytes));
    assert_eq!(difference(&expected, &actual), None);
    // The optimiser frees the weights' gradients, and the new ones are no part of a budget.
    let gradients = 12 * 50_000 * 4;
    assert!(report.peak_bytes() <= bytes + gradients && report.warnings().is_empty(), "{report}");
}

#[test]
fn gradients_that_an_optimiser_has_freed_bring_no_false_warning() {
    take_turn();
    for target in Target::all() {
        let model = Workload { input: &[1, 8, 128], ..GPT }.build(target);
        let mut optimizer = nn::Sgd::default().build(&model.store, 0.01).unwrap();
        let region = Region::checkpoint("model").budget(1 << 20);
        for _ in 0..3 {
            let report =
                remat::profile(|| optimizer.backward_step(&region.run(|| model.forward(|_| None))))
                    .1;
            assert!(report.warnings().is_empty(), "{report}");
        }
    }
}

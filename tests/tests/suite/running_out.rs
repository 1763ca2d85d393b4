//! Under a budget, an allocation that fails is tried again, with the same bits.

use remat::Region;
use remat_tests::allocators::with_address_space;
use remat_tests::native::{counted_calls, counted_double};
use remat_tests::oracle::{Observation, difference, swap_everything};
use remat_tests::sim::{self, Llama};
use remat_tests::target::{FLOAT, Target, take_turn};
use remat_tests::workloads::observe;
use tch::nn::{self, ModuleT, VarStore};
use tch::{Device, Kind, Tensor};

use crate::child;

/// A step with random numbers, running statistics, writes in place, an input that changes, and a
/// loss outside the region. Returns what it gives, and how many allocations it has made.
fn small_step(region: Option<&Region>, failing: Option<u64>) -> (Vec<Observation>, u64) {
    take_turn();
    tch::manual_seed(3);
    let store = VarStore::new(Device::Cpu);
    let layers = [0, 1, 2].map(|index| {
        let path = store.root() / index;
        (
            nn::linear(&path / "linear", 16, 16, Default::default()),
            nn::batch_norm1d(&path / "norm", 16, Default::default()),
        )
    });
    Target::Simulated.adopt(&store);
    let mut input = Target::Simulated.place(&Tensor::randn([64, 16], FLOAT));
    let before = sim::allocations();
    sim::fail_allocation(failing);

    let guard = region.map(Region::enter);
    let mut x = &input + 1;
    for (linear, norm) in &layers {
        x = norm.forward_t(&x.apply(linear), true).relu_().dropout(0.3, true);
        x = (&x + x.rand_like()).tanh();
    }
    drop(guard);
    let _ = input.fill_(0.0);
    x.square().sum(Kind::Float).backward();

    sim::fail_allocation(None);
    let allocations = sim::allocations() - before;
    let mut observations = observe(&store);
    observations.extend([Observation::of("output", &x), Observation::of("next", &x.rand_like())]);
    assert_eq!(Target::Simulated.take_violations(), [""; 0]);
    (observations, allocations)
}

#[test]
fn each_single_allocation_may_fail() {
    let expected = small_step(None, None).0;
    let model = || Region::checkpoint("model");
    for region in
        [model().auto_budget(), model().budget(40 << 10), model().budget(40 << 10).group("default")]
    {
        swap_everything("").scope(|| {
            // Steps differ in how many of their replays are checked, and so in their allocations.
            let most = [(); 2].map(|()| small_step(Some(&region), None).1)[1];
            let mut failures = 0;
            for failing in 0..most {
                let (actual, count) = small_step(Some(&region), Some(failing));
                let context = format!("allocation {failing} of {region:?}");
                assert_eq!(difference(&expected, &actual), None, "{context}");
                assert_eq!(sim::card(0).failures, u64::from(failing < count), "{context}");
                failures += sim::card(0).failures;
            }
            println!("{failures} of {most} have failed");
            assert!(failures > 50);
        });
    }
}

#[test]
fn memory_that_vanishes_during_a_step_is_made_up_for() {
    let run = |region: Option<Region>| {
        take_turn();
        let model = Llama::new(Llama::DEPTH);
        let idle = sim::card(0).reserved;
        let guard = region.as_ref().map(Region::enter);
        let loss = model.forward(|block| {
            // Another process takes the card.
            if block == 3 && region.is_some() {
                sim::set_capacity(Some(idle + (7 << 20)));
            }
            None
        });
        drop(guard);
        loss.backward();
        sim::set_capacity(None);
        (observe(&model.store), sim::card(0).failures)
    };
    let (actual, failures) = run(Some(Region::checkpoint("model").auto_budget()));
    assert!(failures > 0);
    assert_eq!(difference(&run(None).0, &actual), None);
}

#[test]
fn with_nothing_left_the_error_says_what_holds_the_memory() {
    take_turn();
    let x = Target::Simulated.place(&Tensor::ones([16 << 10], FLOAT)).requires_grad_(true);
    let error = Region::checkpoint("model")
        .auto_budget()
        .keep(["op:aten::exp".parse().unwrap()])
        .run(|| {
            let mut y = x.exp();
            sim::set_capacity(Some(1 << 20));
            loop {
                match y.f_neg().and_then(|y| y.f_exp()) {
                    Ok(next) => y = next,
                    Err(error) => break error.to_string(),
                }
            }
        });
    let parts = [
        "out of memory",
        "nothing left to drop or swap: checkpoint `model`",
        "x 64.0 KiB from aten::exp (kept because `keep` selects it)",
    ];
    assert!(parts.iter().all(|part| error.contains(part)), "{error}");

    sim::set_capacity(None);
    Region::checkpoint("model").auto_budget().run(|| x.sin().sum(Kind::Float)).backward();
    assert_eq!(x.grad().to_device(Device::Cpu), x.cos().to_device(Device::Cpu));
}

#[test]
fn a_target_that_could_not_grow_grows_at_the_second_try() {
    if !child::is_child() {
        return drop(child::text(child::command().output(), true));
    }
    take_turn();
    const LARGE: i64 = 8 << 20;
    for is_resize in [true, false] {
        let x = Tensor::ones([LARGE], FLOAT).requires_grad_(true);
        let guard = Region::checkpoint("model").budget(1 << 30).enter();
        let loss = (0..4).fold(x.shallow_clone(), |y, _| y.sin()).sum(Kind::Float);
        let mut target = Tensor::zeros([1], FLOAT);
        let grow = || {
            if is_resize {
                target.resize_([LARGE]).fill_(-1.0)
            } else {
                x.detach().neg_out(&target)
            }
        };
        // There is room for it only once a value has been dropped.
        let grown = with_address_space(8 << 20, grow);
        drop(guard);
        assert_eq!(grown, -x.detach());
        loss.backward();
    }
}

#[test]
fn an_error_that_only_speaks_of_memory_takes_nothing_from_a_budget() {
    take_turn();
    let x = Tensor::ones([64, 64], FLOAT).requires_grad_(true);
    for words in [
        "out of memory",
        "[out of memory]",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED",
        "DefaultCPUAllocator: can't allocate memory",
        "could not create a primitive descriptor",
        "GET was unable to find an engine",
    ] {
        let forward = || {
            let y = x.sin().sin().sin();
            let error = y.f_div_tensor_mode(&y, words).unwrap_err().to_string();
            assert!(error.contains(words) && !error.contains("nothing left"), "{error}");
            y.sum(Kind::Float)
        };
        let region = Region::checkpoint("model").auto_budget();
        let report = remat::profile(|| region.run(forward).backward()).1;
        assert_eq!(report.regions()[0].operators_rerun, 0, "{words}: {report}");
    }
}

#[test]
fn another_try_never_repeats_the_numbers_of_another_thread() {
    take_turn();
    let huge = Tensor::ones([1], FLOAT).expand([1 << 50], false);
    let run_out = || {
        assert!(Tensor::f_randn([1 << 50], FLOAT).is_err());
        assert!(huge.f_native_dropout(0.5, true).is_err());
    };
    let mut numbers = std::thread::scope(|scope| {
        let drawer = scope.spawn(|| {
            let mut number = Tensor::from(0_i64);
            Vec::from_iter((0..200_000).map(|_| number.random_().int64_value(&[])))
        });
        while !drawer.is_finished() {
            Region::checkpoint("model").auto_budget().run(|| {
                run_out();
                Region::exclude("unrecorded").run(run_out);
            });
        }
        drawer.join().unwrap()
    });
    numbers.sort_unstable();
    assert_eq!(numbers.windows(2).filter(|pair| pair[0] == pair[1]).count(), 0);
}

#[test]
fn a_random_operator_that_runs_out_draws_the_same_numbers_again() {
    let run = |draw: &dyn Fn(&Tensor) -> Tensor, failing| {
        take_turn();
        tch::manual_seed(3);
        let x = Target::Simulated.place(&Tensor::randn([1, 1, 8, 8], FLOAT));
        let unrecorded = || {
            sim::fail_allocation(failing);
            Region::exclude("unrecorded").run(|| draw(&x))
        };
        let region = Region::checkpoint("model").auto_budget();
        let y = region.run(unrecorded);
        assert_eq!(sim::card(0).failures, u64::from(failing.is_some()));
        [Observation::of("output", &y), Observation::of("next", &x.rand_like())]
    };
    let fault =
        |draw: &dyn Fn(&Tensor) -> Tensor| difference(&run(draw, None), &run(draw, Some(0)));
    assert_eq!(fault(&|x| x.dropout(0.5, true)), None);
    let attend = |x: &Tensor| {
        let attention = Tensor::internal_scaled_dot_product_efficient_attention;
        attention(x, x, x, None::<Tensor>, false, 0.5, false, None).0
    };
    assert_eq!(fault(&attend), None);
}

/// Many values that a budget can drop, and then `last`, for which no room is left.
fn with_little_room(last: impl Fn(&Tensor) -> Tensor, target: Target) -> Tensor {
    let x = target.place(&Tensor::linspace(0, 1, 8 << 20, FLOAT)).requires_grad_(true);
    let guard = Region::checkpoint("model").budget(1 << 30).enter();
    let y = (0..6).fold(x.shallow_clone(), |y, _| y.sin());
    let z = match target {
        Target::Cpu => with_address_space(8 << 20, || last(&y)),
        _ => {
            sim::set_capacity(Some(sim::card(0).reserved));
            let z = last(&y);
            sim::set_capacity(None);
            z
        }
    };
    let loss = z.sum(Kind::Float);
    drop(guard);
    loss.backward();
    x.grad().to_device(Device::Cpu)
}

#[test]
fn another_librarys_operator_gets_room_and_runs_once() {
    if !child::is_child() {
        return drop(child::text(child::command().output(), true));
    }
    take_turn();
    let x = Tensor::linspace(0, 1, 8 << 20, FLOAT).requires_grad_(true);
    counted_double(&(0..6).fold(x.shallow_clone(), |y, _| y.sin())).sum(Kind::Float).backward();
    for target in [Target::Cpu, Target::Simulated] {
        let before = counted_calls();
        assert_eq!(with_little_room(counted_double, target), x.grad(), "{target:?}");
        assert_eq!(counted_calls(), before + 1);
    }
    assert!(sim::card(0).failures > 0);
}

#[test]
fn a_step_that_cannot_fit_is_told_a_size_that_does() {
    let step = |room: u64| {
        take_turn();
        let x = Target::Simulated.place(&Tensor::ones([1 << 20], FLOAT)).requires_grad_(true);
        x.sum(Kind::Float).backward();
        sim::set_capacity(Some(sim::card(0).reserved + room));
        let forward = || (0..8).try_fold(x.f_sin()?, |y, _| y.f_sin())?.f_sum(Kind::Float);
        let result = Region::checkpoint("model").auto_budget().run(forward);
        let result = result.and_then(|loss| loss.f_backward());
        sim::set_capacity(None);
        result.map_err(|error| error.to_string())
    };
    let error = step(10 << 20).unwrap_err();
    let least =
        error.split("and needs ").nth(1).and_then(|rest| rest.split_once(" MiB at the least"));
    let least: f64 = least.unwrap_or_else(|| panic!("{error}")).0.parse().unwrap();
    assert!((12.0..=24.0).contains(&least), "{error}");
    assert_eq!(step((least * 8.0 / 7.0 * 1048576.0) as u64), Ok(()));
    let room = error.split_once(" MiB free with its margin").and_then(|it| it.0.rsplit(' ').next());
    let room: f64 = room.unwrap_or_else(|| panic!("{error}")).parse().unwrap();
    assert!((least * 8.0 / 7.0..least * 1.2).contains(&room), "{error}");
}

//! The habits of CUDA that a replay has to allow for. The simulated accelerator shares them.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};

use remat::Region;
use remat_tests::native;
use remat_tests::oracle::{Case, Observation, Way, assert_equal, check_on, fault, swap_everything};
use remat_tests::sim::{self, Role};
use remat_tests::target::{FLOAT, Target, take_turn};
use tch::nn::{self, RNN};
use tch::{Cuda, Device, Kind, Reduction, Tensor};

use crate::child;
use crate::side_effects::layer;

const NONE: Option<&Tensor> = None;

fn check(program: impl Fn(&Case)) {
    check_on(&[Target::accelerator()], program);
}

fn slow_down_kernels() {
    if Target::accelerator() == Target::Simulated {
        sim::slow_down(Role::Compute);
    }
}

fn convolutions(case: &Case) -> Tensor {
    let filters = [3, 1, 5].map(|side| case.weight(&[8, 8, side, side]));
    (0..8).fold(case.input(&[4, 8, 16, 16]), |x, _| {
        let convolve = |x: Tensor, filter: &Tensor| {
            (x.conv2d(filter, NONE, 1, filter.size()[2] / 2, 1, 1) * 0.1_f64).sin()
        };
        case.region(|| filters.iter().fold(x, convolve))
    })
}

#[test]
fn a_benchmarked_convolution_runs_again_with_its_own_kernel() {
    let program = |case: &Case| {
        Cuda::cudnn_set_benchmark(true);
        case.backward(convolutions(case));
    };
    check(program);
    let (target, policy) = (Target::accelerator(), swap_everything(""));
    let plain = remat::profile(|| Case::run(target, Way::Plain, program)).1;
    let report = assert_equal(target, Way::Checkpoint, &policy, program);
    assert_eq!(report.regions()[0].matmuls_rerun, 8 * 3, "{report}");
    assert!(2 * report.peak_bytes() < plain.peak_bytes(), "{plain}\n{report}");
}

#[test]
fn a_benchmarked_convolution_is_right_when_backward_runs_on_another_thread() {
    // What remat learns here lasts for the process.
    if !child::is_child() {
        let text = child::text(child::command().output(), true);
        return assert_eq!(text.matches("ran on another thread").count(), 1, "{text}");
    }
    take_turn();
    Cuda::cudnn_set_benchmark(true);
    let program = |case: &Case| {
        let loss = case.loss(convolutions(case));
        std::thread::spawn(move || loss.backward()).join().unwrap();
    };
    let report =
        assert_equal(Target::accelerator(), Way::Checkpoint, &swap_everything(""), program);
    let row = &report.regions()[0];
    assert!(row.matmuls_rerun == 0 && row.recomputed_bytes > 0, "{report}");
}

#[test]
fn an_error_ends_a_backward_that_replays_convolutions_on_two_devices() {
    take_turn();
    for _ in 0..20 {
        Case::run(Target::accelerator(), Way::Checkpoint, |case| {
            let on_host = Tensor::ones([4], FLOAT).requires_grad_(true).exp();
            let loss = convolutions(case).sum(Kind::Float) + on_host.sum(Kind::Float);
            let _ = on_host.detach().zero_();
            assert!(loss.f_backward().unwrap_err().to_string().contains("inplace operation"));
        });
    }
}

/// Each takes a matrix and one row number for each of its rows.
const ACCUMULATORS: [fn(&Tensor, &Tensor) -> Tensor; 9] = [
    |x, rows| x.narrow(0, 0, 4).zeros_like().index_add(0, rows, x),
    |x, rows| x.narrow(0, 0, 4).zeros_like().index_add_(0, rows, x),
    |x, rows| x.zeros_like().scatter_add(0, &rows.unsqueeze(1).expand_as(x), x),
    |x, rows| x.narrow(0, 0, 4).zeros_like().index_reduce(0, rows, x, "mean", true),
    |x, rows| x.narrow(0, 0, 4).zeros_like().index_copy(0, rows, x),
    |x, _| x.view([-1]).cumsum(0, None).view([-1, 8]),
    |x, _| x.logcumsumexp(0),
    |x, rows| {
        let scores = x.view([1, 8, 64, 8]).log_softmax(1, None);
        scores.nll_loss2d(&rows.view([1, 64, 8]), NONE, Reduction::Sum, -100).view([1, 1])
    },
    |x, _| x.view([8, 8, 8, 8]).conv_transpose2d(&x.view([8, 32, 4, 4]), NONE, 2, 0, 0, 1, 1),
];

fn accumulate(case: &Case, operator: fn(&Tensor, &Tensor) -> Tensor) {
    let x = case.input(&[512, 8]);
    let rows = case.target.place(&Tensor::randint(4, [512], (Kind::Int64, Device::Cpu)));
    // The maximum is still alive in backward, which looks for the elements that equal it.
    let largest = case.region(|| operator(&x.sin().sin(), &rows).amax(0, false));
    case.backward(largest.shallow_clone());
}

#[test]
fn the_results_of_kernels_that_add_in_any_order_are_held() {
    for operator in ACCUMULATORS {
        check(|case| {
            native::allow_any_order();
            accumulate(case, operator);
        });
    }
}

#[test]
fn with_deterministic_algorithms_only_those_that_have_none_are_held() {
    take_turn();
    native::use_deterministic_algorithms();
    let holds = |operator| {
        let program = |case: &Case| accumulate(case, operator);
        let report =
            assert_equal(Target::accelerator(), Way::Checkpoint, &"".parse().unwrap(), program);
        report.to_json().contains("other bits")
    };
    let cumsum = native::libtorch_version() < (2, 6);
    assert_eq!(
        ACCUMULATORS.map(holds),
        [false, false, false, true, false, cumsum, true, true, false]
    );
}

#[test]
fn a_recurrent_layers_dropout_does_not_notice_a_region() {
    check(|case| {
        let config = nn::RNNConfig { num_layers: 2, dropout: 0.5, ..Default::default() };
        let (lstm, weight) =
            (case.model(|path| nn::lstm(path, 8, 8, config)), case.weight(&[8, 8]));
        for _ in 0..3 {
            let x = case.input(&[4, 5, 8]);
            let state = || x.narrow(1, 0, 2).transpose(0, 1).contiguous();
            let h = match case.target {
                Target::Simulated => sim::recurrent_dropout(&x),
                _ => lstm.seq_init(&x, &nn::LSTMState((state(), state()))).0,
            };
            case.backward(case.region(|| layer(&(h.dropout(0.5, true) + h.rand_like()), &weight)));
        }
    });
}

#[test]
fn every_form_of_dropout_gives_the_plain_numbers() {
    check(|case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| {
            let forms = [(0.3, true), (0.3, false), (0.0, true), (1.0, true)];
            let dropped = forms.map(|(p, train)| x.tr().sin().native_dropout(p, train));
            dropped.iter().for_each(|(_, mask)| case.observe("mask", mask));
            layer(&dropped.into_iter().map(|(y, _)| y).sum::<Tensor>().tr(), &weight)
        }));
    });
}

/// The numbers that another thread draws while `work` runs.
fn drawn_during(work: impl FnOnce()) -> Vec<Tensor> {
    let (is_done, model) =
        (AtomicBool::new(false), Target::accelerator().place(&Tensor::ones([8], FLOAT)));
    std::thread::scope(|scope| {
        let is_done = &is_done;
        let drawer = scope.spawn(move || {
            let draws = std::iter::repeat_with(|| model.rand_like());
            Vec::from_iter(draws.take_while(|_| !is_done.load(Ordering::Relaxed)).take(20_000))
        });
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        let drawn = drawer.join().unwrap();
        worked.map_or_else(|panic| std::panic::resume_unwind(panic), |()| drawn)
    })
}

#[test]
fn another_thread_draws_from_the_devices_generator_throughout() {
    take_turn();
    let target = Target::accelerator();
    let attend = |x: &Tensor| {
        let q = x.detach().view([1, 1, -1, 64]).narrow(2, 0, 64);
        let attention = Tensor::internal_scaled_dot_product_efficient_attention;
        attention(&q, &q, &q, None::<Tensor>, false, 0.5, false, None).0.sum(Kind::Float)
    };
    let drawn = drawn_during(|| {
        for way in Way::ALL.into_iter().cycle().take(60) {
            let x = target.place(&Tensor::ones([1 << 16], FLOAT)).requires_grad_(true);
            let y = way.run(|| x.dropout(0.5, true) * attend(&x));
            y.sum(Kind::Float).backward();
            assert!(x.grad().equal(&y), "{way:?}");
        }
    });
    let bits = |numbers: &Tensor| {
        Vec::<i32>::try_from(numbers.to_device(Device::Cpu).view_dtype(Kind::Int))
    };
    let distinct = std::collections::BTreeSet::from_iter(drawn.iter().map(|n| bits(n).unwrap()));
    assert_eq!(distinct.len(), drawn.len(), "the other thread got some numbers twice");
}

#[test]
fn a_pinned_buffer_is_refilled_once_backward_has_returned() {
    check(|case| {
        let x = case.input(&[64, 64]);
        let mut pinned = case.target.pin(&Tensor::randn([64, 64], FLOAT));
        let loss = case.loss(case.region(|| (&x * native::copy_beside(&pinned, &x)).sin()));
        case.target.synchronize();
        slow_down_kernels();
        case.flush();
        loss.backward();
        let _ = pinned.fill_(9.0);
        case.target.synchronize();
    });
}

#[test]
fn a_pinned_buffer_is_filled_and_read_by_the_device_alone() {
    let program = |case: &Case| {
        let x = case.input(&[64, 64]);
        let pinned = sim::pinned_like(&x);
        sim::slow_down(Role::Compute);
        let outputs = [(); 3].map(|()| {
            sim::copy_non_blocking(&pinned, &x.detach().rand_like());
            case.region(|| (&x * native::copy_beside(&pinned, &x)).sin())
        });
        case.backward(Tensor::cat(&outputs, 0));
        sim::synchronize();
    };
    if Target::accelerator() == Target::Simulated {
        check(program);
    }
}

#[test]
fn frozen_weights_from_the_host_do_not_stay_on_the_device() {
    take_turn();
    let (target, weight_bytes) = (Target::accelerator(), 256 * 256 * 4);
    let program = |case: &Case| {
        let weights = [(); 16].map(|()| target.pin(&(Tensor::randn([256, 256], FLOAT) / 16)));
        let block = |x: Tensor, w: &Tensor| case.region(|| layer(&x, &native::copy_beside(w, &x)));
        case.backward(weights.iter().fold(case.input(&[4, 256]), block));
        target.synchronize();
    };
    let report = assert_equal(target, Way::Checkpoint, &swap_everything(""), program);
    assert!(report.peak_bytes() < 3 * weight_bytes, "{report}");
}

#[test]
fn small_inputs_that_travel_together_are_read_by_a_replay() {
    check(|case| {
        let (a, b) = (case.input(&[4, 8]), case.input(&[4, 8]));
        let y = case.region(|| (&a * 2_i64 + &b).sin().sin());
        drop((a, b));
        case.backward(y);
    });
}

#[test]
fn a_thread_that_has_swapped_ends() {
    thread_local!(static GRAPH: RefCell<Option<Tensor>> = const { RefCell::new(None) });
    take_turn();
    let target = Target::accelerator();
    for keeps_its_graph in [false, true] {
        let train = move || {
            GRAPH.take();
            let x = target.place(&Tensor::ones([1 << 16], FLOAT)).requires_grad_(true);
            let forward = || (0..6).fold(&x + 1, |y, _| Region::swap("block").run(|| y.sin()));
            let ((), report) = remat::profile(|| forward().sum(Kind::Float).backward());
            assert!(report.groups()[0].bytes_moved > 0);
            GRAPH.set(keeps_its_graph.then(forward));
        };
        std::thread::spawn(train).join().unwrap();
        assert_eq!(target.take_violations(), [""; 0]);
        assert!(target != Target::Simulated || sim::counters().pinned_bytes == 0);
    }
}

#[test]
fn a_plain_program_that_does_not_repeat_is_told_from_a_fault() {
    let run = |numbers: [f32; 2]| numbers.map(|n| Observation::of("x", &Tensor::from(n))).to_vec();
    let runs = Cell::new(0.0);
    let plain = || run([1.0, 2.0 + runs.replace(runs.get() + 1.0) * 1e-6]);
    let expected = plain();
    assert_eq!(fault(&expected, &run([1.0, 2.001]), plain), None);
    for (wrong, item) in [([1.000001, 2.0], 0), ([1.0, 2.2], 1), ([1.0, f32::NAN], 1)] {
        let found = fault(&expected, &run(wrong), plain).unwrap();
        assert!(found.starts_with(&format!("item {item} differs")), "{found}");
    }
}

//! Unusual ways into and out of regions and backward.

use std::panic::{AssertUnwindSafe, catch_unwind};

use remat::{Decision, Region};
use remat_tests::oracle::{Case, Way, check, swap_everything};
use remat_tests::target::{FLOAT, Target, take_turn};
use tch::{Kind, TchError, Tensor};

use crate::child;
use crate::side_effects::layer;

#[test]
fn a_gradient_penalty() {
    check(|case| {
        let (x, weight) = (case.weight(&[4, 8]), case.weight(&[8, 8]));
        let score = case.loss(case.region(|| layer(&layer(&x, &weight), &weight)));
        case.flush();
        let slope = Tensor::run_backward(&[&score], &[&x], true, true).remove(0);
        case.backward(slope.square() + score);
    });
}

#[test]
fn a_gradient_is_taken_inside_the_region() {
    check(|case| {
        let (x, weight) = (case.weight(&[4, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| {
            let energy = layer(&x, &weight).sum(Kind::Float);
            layer(&Tensor::run_backward(&[energy], &[&x], true, true)[0], &weight)
        }));
    });
}

#[test]
fn backward_runs_three_times() {
    check(|case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        let loss = case.loss(case.region(|| layer(&x.dropout(0.5, true), &weight)));
        case.flush();
        case.observe("first", &Tensor::run_backward(&[&loss], &[&weight], true, false)[0]);
        loss.backward();
        assert!(loss.f_backward().is_err());
    });
}

#[test]
fn the_model_is_dropped_and_backward_runs_on_another_thread() {
    check(|case| {
        let x = case.input(&[4, 8]);
        let (weight, bias) = (case.randn(&[8, 8]), case.randn(&[8]));
        let loss = case.loss(case.region(|| layer(&(&x + &bias), &weight)));
        drop((x, weight, bias));
        case.flush();
        std::thread::spawn(move || loss.backward()).join().unwrap();
    });
}

#[test]
fn errors_and_panics_leave_the_region() {
    check(|case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        let failed: Result<_, TchError> = case.region(|| layer(&x, &weight).f_matmul(&x)?.f_sin());
        assert!(failed.is_err());
        let body = || case.region(|| layer(&x.dropout(0.5, true), &weight).view([5]));
        assert!(catch_unwind(AssertUnwindSafe(body)).is_err());
        case.backward(case.region(|| {
            let mut y = layer(&x, &weight);
            assert!(y.f_add_(&weight).is_err());
            layer(&y, &weight)
        }));
    });
}

#[test]
fn a_panic_in_decide_names_the_region_and_spares_later_steps() {
    // The count of bytes is the whole process's.
    if !child::is_child() {
        return drop(child::text(child::command().output(), true));
    }
    check(|case| {
        let idle = case.target.allocated();
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        assert!(case.target.allocated() > idle, "{:?} would show no leak", case.target);
        let decide = |_: &remat::ValueInfo| -> Option<Decision> { panic!("no opinion") };
        for region in [Region::checkpoint("picky"), Region::swap("picky")] {
            let (region, before) = (region.decide(decide), case.target.allocated());
            let panic = catch_unwind(AssertUnwindSafe(|| region.run(|| layer(&x, &weight))));
            let message = *panic.unwrap_err().downcast::<String>().unwrap();
            assert!(message.contains("`picky`") && message.contains("no opinion"), "{message}");
            assert!(case.target.allocated() <= before, "the body's result has leaked");
        }
        case.backward(case.region(|| layer(&x, &weight)));
    });
}

#[test]
fn only_the_pass_with_gradients_records() {
    take_turn();
    let program = |case: &Case| {
        let (mut x, weight) = (case.randn(&[4, 8]), case.weight(&[8, 8]));
        let ((), report) = remat::profile(|| {
            for _ in 0..3 {
                x = tch::no_grad(|| case.region(|| layer(&x, &weight)));
            }
        });
        assert!(report.regions().is_empty());
        let ((), report) = remat::profile(|| case.backward(case.region(|| layer(&x, &weight))));
        assert_eq!(report.regions().is_empty(), case.way == Way::Plain);
    };
    let expected = Case::run(Target::Cpu, Way::Plain, program);
    assert!(Way::ALL.iter().all(|&way| Case::run(Target::Cpu, way, program) == expected));
}

#[test]
fn memory_is_flat_over_steps_with_an_unused_branch() {
    take_turn();
    for (target, way) in Target::all().into_iter().flat_map(|t| Way::ALL.map(|way| (t, way))) {
        let program = |case: &Case| {
            let (x, weight) = (case.randn(&[64, 64]), case.weight(&[64, 64]));
            let peak = |steps| {
                let step = |index: usize| {
                    let (y, _unused) =
                        case.region(|| (layer(&x, &weight), layer(&x.exp(), &weight)));
                    let y = case.region(|| layer(&y, &weight));
                    if index.is_multiple_of(2) {
                        y.sum(Kind::Float).backward();
                    }
                };
                remat::profile(|| (0..steps).for_each(step)).1.peak_bytes()
            };
            let (_, few, many) = (peak(2), peak(10), peak(200));
            assert!(many <= few + few / 2, "{way:?} on {target:?}: {few} became {many}");
        };
        swap_everything("in_flight = 0").scope(|| Case::run(target, way, program));
    }
}

#[test]
fn a_region_of_100_000_operators_needs_no_deep_stack() {
    take_turn();
    let step = |way: Way, runs_backward: bool| {
        let x = Tensor::linspace(0, 1, 4, FLOAT).requires_grad_(true);
        let chain = || (0..100_000).fold(x.detach(), |y, _| y.sin());
        let loss = way.run(|| (chain() * &x).sum(Kind::Float));
        let long =
            way.run(|| (0..100_000).fold(x.shallow_clone(), |y, _| y.sin()).sum(Kind::Float));
        runs_backward.then(|| {
            (loss + long).backward();
            x.grad()
        })
    };
    let expected = step(Way::Plain, true);
    for way in [Way::Checkpoint, Way::Budget(100_000)] {
        assert_eq!(step(way, true), expected);
        assert_eq!(step(way, false), None);
    }
}

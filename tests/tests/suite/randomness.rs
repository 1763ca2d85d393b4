//! Random operators, and the generators that they draw from.

use std::sync::atomic::{AtomicBool, Ordering};

use remat_tests::native::{self, Generator};
use remat_tests::oracle::{Case, Way, assert_equal, check, check_on, swap_everything};
use remat_tests::target::{FLOAT, Target, take_turn};
use tch::nn::{self, RNN};
use tch::{Kind, Tensor};

use crate::side_effects::layer;

#[test]
fn a_random_table_is_built_on_first_use() {
    check(|case| {
        let (weight, mut table) = (case.weight(&[8, 8]), None);
        for _ in 0..2 {
            let x = case.input(&[4, 8]);
            case.backward(case.region(|| {
                let table = table.get_or_insert_with(|| x.randn_like());
                layer(&(&x + &*table).dropout(0.5, true), &weight)
            }));
        }
    });
}

#[test]
fn masks_of_every_size_and_type_are_drawn_again_or_held_as_bits() {
    for kind in [Kind::Float, Kind::Double, Kind::BFloat16, Kind::Bool] {
        for count in [13, 40_001] {
            let program = |case: &Case| {
                let x = case.input(&[count]);
                case.backward(
                    case.region(|| (&x * x.zeros_like().to_kind(kind).bernoulli_float_(0.3)).sin()),
                );
            };
            check(program);
            for way in [Way::Checkpoint, Way::Keep] {
                let report = assert_equal(Target::Cpu, way, &swap_everything(""), program);
                let has_bits = count == 13 || way == Way::Keep;
                let bits = if has_bits { (count as u64).div_ceil(8) } else { 0 };
                assert_eq!(report.regions()[0].kept_bytes, 4 * count as u64 + bits, "{report}");
            }
        }
    }
}

#[test]
fn rrelu_is_the_last_operator() {
    check(|case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| native::training_rrelu(&layer(&x, &weight))));
    });
}

#[test]
fn the_seed_is_set_between_two_dropouts() {
    for excludes_first in [false, true] {
        check(|case| {
            let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
            case.backward(case.region(|| {
                let first = || x.dropout(0.5, true);
                let y = if excludes_first { case.exclude(first) } else { first() };
                tch::manual_seed(99);
                layer(&y.dropout(0.5, true), &weight)
            }));
        });
    }
}

#[test]
fn a_generator_of_the_programs_own_is_used() {
    check(|case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        let generator = Generator::beside(&x, 5);
        case.backward(case.region(|| {
            let mask = generator.bernoulli(&x.detach().sigmoid());
            layer(&(&x * mask + generator.randn(&[4, 8])), &weight)
        }));
        case.observe("its next numbers", &generator.randn(&[3]));
    });
}

#[test]
fn every_kind_of_random_factory_repeats() {
    check_on(&[Target::Cpu], |case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| {
            // An odd count leaves a spare normal number in the generator.
            let spare = Tensor::randn([1], FLOAT) + Tensor::randn([8], FLOAT);
            let whole = Tensor::randint(5, [8], FLOAT) + Tensor::randint_low(2, 5, [8], FLOAT);
            let order = Tensor::randperm(8, FLOAT) + Tensor::rand([8], FLOAT).multinomial(8, true);
            let (dropped, _) = x.native_dropout(0.5, true);
            layer(&(dropped + spare + whole + order + x.detach().abs().poisson()), &weight)
        }));
    });
}

#[test]
fn another_thread_draws_throughout() {
    take_turn();
    let is_done = AtomicBool::new(false);
    let mut wrong = Vec::new();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                let _ = Tensor::rand([16], FLOAT);
            }
        });
        for way in Way::ALL.into_iter().cycle().take(120) {
            let program = |case: &Case| {
                let x = Tensor::ones([30_000], FLOAT).requires_grad_(true);
                let y = case.region(|| x.dropout(0.5, true) + x.native_dropout(0.5, true).0);
                case.flush();
                // The output is the sum of the masks, and so is the gradient.
                if y.sum(Kind::Float).f_backward().is_err() || !x.grad().equal(&y) {
                    wrong.push(way);
                }
            };
            swap_everything("").scope(|| Case::run(Target::Cpu, way, program));
        }
        is_done.store(true, Ordering::Relaxed);
    });
    assert_eq!(wrong, []);
}

#[test]
fn an_lstm_with_dropout() {
    check_on(&[Target::Cpu], |case| {
        let config = nn::RNNConfig { num_layers: 2, dropout: 0.3, ..Default::default() };
        let lstm = case.model(|path| nn::lstm(path, 8, 8, config));
        let x = case.input(&[3, 5, 8]);
        case.backward(case.region(|| lstm.seq(&x).0.tanh().sin()));
    });
}

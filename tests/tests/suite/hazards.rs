//! Code that goes behind autograd's back gets the plain program's bits, or an error that says what to do.

use std::cell::RefCell;

use remat::Region;
use remat_tests::hazards::{self, Pointer, Setting, is_clear};
use remat_tests::oracle::{Case, Way, assert_equal, check, check_on, difference, swap_everything};
use remat_tests::sim::{self, Role, Stream};
use remat_tests::target::{FLOAT, Target, take_turn};
use tch::{IndexOp, Kind, Tensor};

use crate::side_effects::layer;

type Change = fn(Tensor);
type Body<'a> = &'a dyn Fn(&Tensor, &Tensor) -> Tensor;

const NONE: Option<&Tensor> = None;

/// Asserts that `program` fails in its first run, for `operator`, and has the plain bits in its second.
/// It is given its region, and returns its loss.
#[track_caller]
fn assert_fails_once(name: &str, operator: &str, program: impl Fn(&Case, &Region) -> Tensor) {
    assert_fails_once_on(&Target::all(), name, operator, program);
}

#[track_caller]
fn assert_fails_once_on(
    targets: &[Target],
    name: &str,
    operator: &str,
    program: impl Fn(&Case, &Region) -> Tensor,
) {
    take_turn();
    for &target in targets {
        // After an error, all results are checked for a step. This is about the checks that are always on.
        (0..2).for_each(|_| Tensor::from(1.0).requires_grad_(true).sin().backward());
        let run = |region: Region| {
            let error = RefCell::new(None);
            let observed = Case::run(target, Way::Plain, |case| {
                error.replace(program(case, &region).f_backward().err().map(|it| it.to_string()));
            });
            (observed, error.take())
        };
        let (expected, none) = run(Region::named(name));
        let [(_, first), (actual, second)] = [(); 2].map(|()| run(Region::checkpoint(name)));
        let error = first.unwrap_or_else(|| panic!("{name} has not failed on {target:?}"));
        assert!(is_clear(&error) && error.contains(name), "{error}");
        assert!(error.contains(&format!("cannot recompute aten::{operator}:")), "{error}");
        assert_eq!((none, second, difference(&expected, &actual)), (None, None, None), "{name}");
    }
}

#[test]
fn a_write_through_an_earlier_pointer_fails_one_step() {
    // Once an operator is well known, only the check of held inputs is left.
    for (is_weight, targets) in [(false, &Target::all()[..]), (true, &[Target::Cpu])] {
        check(|case| case.backward(case.region(|| (case.input(&[4, 8]) + 1_i64).sin().sin())));
        assert_fails_once_on(targets, &format!("offset {is_weight}"), "add", |case, region| {
            let (x, offset) = (case.input(&[4, 8]), case.randn(&[8]).set_requires_grad(is_weight));
            let pointer = Pointer::to(&offset);
            let loss = case.loss(region.run(|| (&x + &offset).sin()));
            let _ = pointer.target().i(3).fill_(9.0);
            loss
        });
    }
    assert_fails_once_on(&[Target::Cpu], "saved weight", "mm", |case, region| {
        let (x, weight) = (case.input(&[4, 64]), case.weight(&[64, 64]));
        let pointer = Pointer::to(&weight);
        let loss = case.loss(region.run(|| layer(&x, &weight)));
        let _ = pointer.target().neg_();
        loss
    });
}

#[test]
fn any_change_of_a_large_input_is_noticed() {
    let changes: [(&str, Change); 4] = [
        ("one element", |it| drop(it.i((700, 13)).neg_())),
        ("the last", |it| drop(it.i((1022, 514)).zero_())),
        ("every sign", |mut it| drop(it.neg_())),
        ("the order", |mut it| it.copy_(&it.flip([0]))),
    ];
    for ((name, change), kind) in
        changes.into_iter().flat_map(|it| [(it, Kind::Float), (it, Kind::Double)])
    {
        assert_fails_once(&format!("{name} of {kind:?}"), "add", |case, region| {
            let (x, table) = (case.input(&[1]), case.randn(&[1023, 515]).to_kind(kind));
            let pointer = Pointer::to(&table);
            let loss = case.loss(region.run(|| (&x + &table).sin()));
            change(pointer.target());
            loss
        });
    }
}

#[test]
fn a_convolution_that_differs_in_one_element_is_noticed() {
    assert_fails_once("large convolution", "convolution", |case, region| {
        let (x, filter) = (case.input(&[1, 1, 1200, 1024]), case.weight(&[1, 1, 1, 1]));
        let pointer = Pointer::to(&x);
        let loss = case.loss(region.run(|| x.conv2d(&filter, NONE, 1, 0, 1, 1).sin()));
        let _ = pointer.target().i((0, 0, 0, 130)).neg_();
        loss
    });
}

#[test]
fn a_write_beside_what_was_read_is_no_error() {
    check(|case| {
        let (x, buffer) = (case.input(&[32, 8]), case.randn(&[8, 8]));
        let pointer = Pointer::to(&buffer);
        let y = case.region(|| (&x + buffer.i((.., 2))).sin().sin());
        let _ = pointer.target().i((.., 3)).fill_(9.0);
        case.backward(y);
    });
}

#[test]
fn memory_that_is_left_undefined_is_no_error() {
    check(|case| {
        let (x, offset) = (case.input(&[4, 8]), case.randn(&[8]));
        let y = case.region(|| {
            let cache = x.detach().repeat([16, 1]).empty_like();
            cache.narrow(0, 0, 4).copy_(&x.sin());
            (cache * 2_i64 + &offset).narrow(0, 0, 4).sin()
        });
        // The replay's memory then has other contents than forward's had.
        drop([(); 8].map(|()| case.randn(&[64, 8])));
        case.backward(y);
    });
}

#[test]
fn memory_that_another_process_shares_is_copied() {
    check_on(&[Target::Cpu], |case| {
        let (x, file) = (case.input(&[4, 8]), tempfile::NamedTempFile::new().unwrap());
        std::fs::write(&file, [60; 32]).unwrap();
        let shared = Tensor::from_file(file.path().to_str().unwrap(), true, 8, FLOAT);
        let y = case.region(|| (&x + &shared).sin().sin());
        std::io::Write::write_all(&mut file.as_file(), &[63; 32]).unwrap();
        assert!(shared.double_value(&[0]) > 0.5);
        case.backward(y);
    });
}

/// Layers whose weights have memory only while they run, in forward or in backward.
fn sharded(case: &Case, around: &dyn Fn(&mut dyn FnMut() -> Tensor) -> Tensor) -> Tensor {
    let layers = [(); 12].map(|()| {
        [&[64_i64, 64][..], &[64]].map(|shape| {
            let weight = (case.randn(shape) / 8_i64).set_requires_grad(true);
            (hazards::free(&weight), weight)
        })
    });
    let x = case.input(&[256, 64]);
    around(&mut || {
        layers.iter().fold(x.shallow_clone(), |x, weights @ [(_, matrix), (_, bias)]| {
            weights.iter().for_each(|(contents, weight)| hazards::refill(weight, contents));
            let x = x.view([256, 64]);
            let y = case.region(|| layer(&(&x + bias), matrix));
            for (contents, weight) in weights {
                drop(hazards::free(weight));
                hazards::gather_for(&y, &x, weight, contents);
            }
            y
        })
    })
}

#[test]
fn weights_are_freed_after_each_layer_and_refilled_for_its_backward() {
    let program = |case: &Case| case.backward(sharded(case, &|body| body()));
    check(program);
    for target in Target::all() {
        let report = assert_equal(target, Way::Checkpoint, &swap_everything(""), program);
        assert!(!report.to_json().contains("a copy"), "{report}");
    }
}

#[test]
fn one_region_spans_layers_whose_weights_are_freed() {
    take_turn();
    for target in Target::all() {
        let run = |region: Region| {
            let program = |case: &Case| case.backward(sharded(case, &|body| region.run(body)));
            remat::profile(|| Case::run(target, Way::Plain, program))
        };
        let (expected, plain) = run(Region::named("model"));
        let region = || Region::checkpoint("model");
        for region in
            [region(), region().budget(1 << 20), region().budget(1 << 20).group("default")]
        {
            let (actual, report) = run(region);
            assert_eq!(difference(&expected, &actual), None);
            assert!(10 * report.peak_bytes() < 7 * plain.peak_bytes(), "{plain}\n{report}");
        }
    }
}

#[test]
fn an_input_that_is_freed_and_not_put_back_is_an_error() {
    assert_fails_once("refilled", "add", |case, region| {
        let (x, offset) = (case.input(&[4, 8]), case.randn(&[8]));
        let loss = case.loss(region.run(|| (&x + &offset).sin()));
        hazards::refill(&offset, &hazards::free(&offset).zeros_like());
        loss
    });
    for target in Target::all() {
        Case::run(target, Way::Checkpoint, |case| {
            let (x, offset) = (case.input(&[4, 8]), case.randn(&[8]));
            let loss = case.loss(case.region(|| (&x + &offset).sin()));
            drop(hazards::free(&offset));
            let error = loss.f_backward().unwrap_err().to_string();
            assert!(is_clear(&error) && error.contains("has been freed"), "{error}");
        });
    }
}

#[test]
fn a_result_that_is_kept_late_and_then_refilled_is_an_error() {
    take_turn();
    for target in Target::all() {
        (0..3).for_each(|_| {
            Case::run(target, Way::Checkpoint, |case| {
                let (x, offset) = (case.input(&[4, 8]), case.randn(&[8]));
                let (h, y) = case.region(|| {
                    let h = &x + &offset;
                    let y = (&h + 1_i64).sin();
                    drop(hazards::free(&offset));
                    (h, y * 2_i64)
                });
                hazards::refill(&h, &hazards::free(&h).zeros_like());
                let error = case.loss(y).f_backward().unwrap_err().to_string();
                assert!(is_clear(&error) && error.contains("has been freed"), "{error}");
            });
        });
    }
}

#[test]
fn a_result_that_the_program_frees_is_recomputed() {
    check(|case| {
        let (x, mut between) = (case.input(&[4, 8]), Tensor::new());
        let y = case.region(|| {
            between = &x * 2_i64;
            (&between + 1_i64).sin().sin()
        });
        drop(hazards::free(&between));
        case.backward(y);
    });
}

#[test]
fn a_backward_overwrites_what_it_saved() {
    for is_versioned in [false, true] {
        check(|case| {
            let x = case.input(&[4, 8]);
            let y = case.region(|| (&x * 3_i64).cos() + hazards::cube(&x, is_versioned));
            drop(x);
            case.backward(y);
        });
        check(|case| {
            let x = case.input(&[4, 8]);
            case.backward(case.region(|| {
                let h = &x + 1_i64;
                (&h * 3_i64).cos() + hazards::cube(&h, is_versioned)
            }));
        });
    }
}

#[test]
fn other_nodes_see_what_a_backward_has_written() {
    check(|case| {
        let x = case.input(&[4, 8]);
        let y = case.region(|| (&x + 1_i64).sin().tanh());
        let loss = case.loss(case.region(|| hazards::cube(&y, false)));
        drop(y);
        case.flush();
        case.observe("first", &Tensor::run_backward(&[&loss], &[&x], true, false)[0]);
        loss.backward();
    });
}

#[test]
fn a_graph_of_higher_order_sees_what_a_backward_has_written() {
    check(|case| {
        let x = case.weight(&[4, 8]);
        let (h, cube) = case.region(|| {
            let h = (&x + 1_i64).sin();
            let cube = hazards::cube(&h, false);
            (h, cube)
        });
        let loss = case.loss(case.region(|| (h * &x).sin()) + cube);
        case.flush();
        case.backward(Tensor::run_backward(&[&loss], &[&x], true, true).remove(0));
    });
}

#[test]
fn a_backward_overwrites_an_input_that_has_been_refilled() {
    check(|case| {
        let x = case.input(&[4, 8]);
        let y = case.region(|| x.sin().sin().sin() + hazards::cube(&x, false));
        hazards::refill(&x, &hazards::free(&x));
        case.backward(y);
    });
}

#[test]
fn a_backward_writes_to_a_part_that_two_regions_have_saved() {
    check(|case| {
        let wide = case.input(&[8, 64]);
        let part = || wide.slice(1, 8, None, 8);
        let y = case.region(|| part().sin().sin()) + case.region(|| hazards::cube(&part(), false));
        drop(wide);
        case.backward(y);
    });
}

#[test]
fn a_setting_ends_before_backward() {
    let convolve = |x: &Tensor, w: &Tensor| {
        x.view([16, 4, 16, 16]).conv2d(&w.view([-1, 4, 4, 4]), NONE, 1, 0, 1, 1)
    };
    let bodies: [Body; 4] = [
        &|x, _| x * 1e-38_f64 * 1e38_f64,
        &convolve,
        &|x, w| Setting::WithoutOneDnn.around(|| convolve(x, w)),
        &|x, w| x.matmul(w),
    ];
    for (setting, body) in Setting::ALL.into_iter().zip(bodies) {
        check_on(&[Target::Cpu], |case| {
            let (x, weight) = (case.input(&[128, 128]), case.weight(&[128, 128]));
            case.backward(setting.around(|| case.region(|| body(&x, &weight).sin().sin())));
            case.observe("afterwards", &body(&x, &weight));
        });
    }
}

#[test]
fn a_saved_tensor_gets_new_data_and_is_dropped() {
    check(|case| {
        let (x, mut outer, mut inner) = (case.input(&[4, 8]), case.randn(&[4, 8]), Tensor::new());
        let y = case.region(|| {
            inner = case.randn(&[4, 8]).cos();
            (&x * &outer * &inner).sin().sin()
        });
        outer.set_data(&case.randn(&[4, 8]));
        inner.set_data(&case.randn(&[4, 8]));
        drop((outer, inner));
        case.backward(y);
    });
}

#[test]
fn another_stream_refills_an_input_once_forward_has_read_it() {
    // A copy is the smaller for the first, and what depends on it for the second.
    for (rows, is_late) in [(1, false), (256, false), (1, true)] {
        let program = |case: &Case| {
            let (x, mut buffer) = (case.input(&[4, 64]), case.randn(&[rows, 64]));
            sim::slow_down(Role::Compute);
            let y = case.region(|| (&x + buffer.sum_dim_intlist(0, false, None)).sin().sin());
            let (main, side) = (Stream::current(0), Stream::new(0, Role::Side));
            side.wait(&main.record());
            let mut refill = || side.run(|| drop(buffer.fill_(9.0)));
            let loss = (&y * &y).sum(Kind::Float);
            if !is_late {
                refill();
            }
            case.flush();
            loss.backward();
            if is_late {
                refill();
            }
            sim::synchronize();
        };
        if Target::accelerator() == Target::Simulated {
            check_on(&[Target::Simulated], program);
        }
    }
}

//! What moves, when, and in what form: on disk and on the accelerator.

use remat::{Decision, GroupReport, Region, Report, Selector};
use remat_tests::oracle::{Case, Way, assert_equal, swap_everything};
use remat_tests::target::{Target, take_turn};
use remat_tests::workloads::{GPT, SDPA, Workload};
use tch::Tensor;

use crate::models::measure;
use crate::side_effects::layer;

const VALUE: u64 = 64 * 64 * 4;
pub const SMALL: Workload = Workload { input: &[2, 32, 32], ..GPT };

/// Checks a program under swap on both targets, and shows `then` each report.
fn check(settings: &str, program: impl Fn(&Case), then: impl Fn(&GroupReport, &Report)) {
    take_turn();
    for target in Target::all() {
        let report = assert_equal(target, Way::Swap, &swap_everything(settings), &program);
        then(&report.groups()[0], &report);
    }
}

fn moves(values: u64) -> impl Fn(&GroupReport, &Report) {
    move |group, report| assert_eq!(group.bytes_moved, values * VALUE, "{report}")
}

/// Eight regions that save three values each.
pub fn chain(case: &Case, weight: &Tensor) -> Tensor {
    (0..8).fold(case.input(&[64, 64]), |x, _| case.region(|| layer(&x, weight)))
}

#[test]
fn same_sized_values_that_reuse_an_address_are_stored_separately() {
    let program = |case: &Case| case.backward(chain(case, &case.weight(&[64, 64])));
    check("in_flight = 0", program, moves(24));
}

#[test]
fn the_newest_call_stays() {
    let program = |case: &Case| case.loss(chain(case, &case.weight(&[64, 64]))).backward();
    check("", program, |group, report| {
        // The last to go waits for its input, which the program still had.
        assert!((19 * VALUE..=21 * VALUE).contains(&group.bytes_moved), "{report}");
    });
}

#[test]
fn views_of_one_value_move_once() {
    let program = |case: &Case| {
        let x = case.input(&[64, 64]);
        let y = case.region(|| x.sin() + x.tr().cos() + x.narrow(1, 3, 1).square());
        drop(x);
        case.backward(y);
    };
    check("in_flight = 0", program, moves(1));
}

#[test]
fn a_value_is_saved_changed_and_saved_again() {
    let program = |case: &Case| {
        let mut x = case.input(&[64, 64]);
        let early = case.region(|| (&x + 1_i64).sin());
        x += 1;
        let late = case.region(|| x.tr().cos());
        drop(x);
        case.backward(early + late);
    };
    take_turn();
    for target in Target::all() {
        for way in [Way::Swap, Way::CheckpointSwap] {
            let report = assert_equal(target, way, &swap_everything("in_flight = 0"), program);
            moves(2)(&report.groups()[0], &report);
        }
    }
}

#[test]
fn a_padded_sliced_and_expanded_mask_does_not_grow() {
    let program = |case: &Case| {
        let x = case.weight(&[64, 13]);
        let mask =
            case.randn(&[1, 13]).constant_pad_nd([1, 2]).narrow(1, 1, 13).expand([64, 13], false);
        let y = case.region(|| &x * &mask);
        drop(mask);
        case.backward(y);
    };
    check("in_flight = 0", program, |group, _| assert_eq!(group.bytes_moved, 16 * 4));
}

#[test]
fn three_linears_move_their_input_once_and_no_weight() {
    let program = |case: &Case| {
        let weights = [case.weight(&[64, 64]), case.weight(&[64, 64]), case.randn(&[64, 64])];
        let x = case.input(&[64, 64]);
        let y = case.region(|| weights.iter().map(|w| x.linear(w, None::<Tensor>)).sum());
        drop(x);
        case.backward(y);
    };
    check("in_flight = 0", program, moves(1));
}

#[test]
fn a_skip_connection_still_reads_a_value() {
    let program = |case: &Case| {
        let weight = case.weight(&[64, 64]);
        let skip = case.region(|| layer(&case.input(&[64, 64]), &weight).tanh());
        let y = chain(case, &weight) + &skip;
        drop(skip);
        case.backward(y);
    };
    check("in_flight = 0", program, |group, _| assert!(group.bytes_moved >= 27 * VALUE));
}

#[test]
fn micro_batches_run_backward_in_any_order() {
    for order in [[3, 2, 1, 0], [0, 1, 2, 3], [2, 0, 3, 1]] {
        let program = |case: &Case| {
            let weight = case.weight(&[64, 64]);
            let losses = [(); 4].map(|()| case.loss(chain(case, &weight)));
            order.iter().for_each(|&index| losses[index].backward());
        };
        check("in_flight = 0", program, |group, report| {
            assert!(group.bytes_moved > 80 * VALUE && group.prefetch_misses == 0, "{report}");
        });
    }
}

#[test]
fn forwards_and_backwards_interleave() {
    let program = |case: &Case| {
        let weight = case.weight(&[64, 64]);
        let mut waiting = case.loss(chain(case, &weight));
        for _ in 0..4 {
            std::mem::replace(&mut waiting, case.loss(chain(case, &weight))).backward();
        }
    };
    check("in_flight = 0", program, |group, report| {
        assert!(group.bytes_moved > 80 * VALUE && group.prefetch_misses == 0, "{report}");
    });
}

#[test]
fn a_value_that_was_not_prefetched_is_fetched_and_counted() {
    let program = |case: &Case| case.backward(chain(case, &case.weight(&[64, 64])));
    check("in_flight = 0\nprefetch = 0", program, |group, _| assert!(group.prefetch_misses >= 8));
}

#[test]
fn host_bytes_stay_near_what_is_used_as_sizes_change() {
    let program = |case: &Case| {
        for extra in [1, 700, 30, 2000, 5] {
            let start = case.input(&[(1 << 15) + extra]);
            case.backward((0..8).fold(start, |x, _| case.region(|| x.sin())));
        }
    };
    check("in_flight = 0", program, |group, report| {
        assert!(group.peak_host_bytes < 8 * (4 << 15) * 5 / 4 + (256 << 10), "{report}");
    });
    check("in_flight = 0\nhost_limit = \"600KiB\"", program, |group, report| {
        assert!(group.peak_host_bytes <= 600 << 10 && group.bytes_moved > 0, "{report}");
        assert!(group.bytes_refused > 0 && report.warnings().len() == 1, "{report}");
        assert!(report.warnings()[0].contains("`host_limit` of 600.0 KiB"), "{report}");
    });
}

#[test]
fn what_fits_under_a_host_limit_still_lowers_the_peak() {
    take_turn();
    for target in Target::all() {
        let step = |region: Option<&Region>| measure(SMALL, target, |model| model.step(region));
        let limited = swap_everything("in_flight = 0\nhost_limit = '512KiB'");
        let (plain, report) = (step(None), limited.scope(|| step(Some(&Region::swap("block")))));
        let moved = report.groups()[0].bytes_moved;
        assert!(moved > 0 && report.groups()[0].bytes_refused > 0, "{report}");
        assert!(report.peak_bytes() + moved * 9 / 10 <= plain.peak_bytes(), "{plain}{report}");
    }
}

#[test]
fn only_decide_and_exclude_choose_what_moves() {
    take_turn();
    let tagged = || [Selector::Tag("wanted".into())];
    let is_gelu = |value: &remat::ValueInfo| value.operator() == "aten::gelu";
    let regions = [
        (Region::swap("all"), 3),
        (Region::swap("tag").only(tagged()), 1),
        (Region::swap("both").only(tagged()).only([Selector::Matmul]), 2),
        (Region::swap("keep").decide(move |v| is_gelu(v).then_some(Decision::Keep)), 2),
        (Region::swap("first").only(tagged()).decide(|_| Some(Decision::Swap)), 3),
        (Region::checkpoint("swap").decide(move |v| is_gelu(v).then_some(Decision::Swap)), 1),
        (Region::checkpoint("group").group("default"), 1),
        (Region::checkpoint("kept").group("default").keep([Selector::Matmul]), 2),
    ];
    for (target, (region, count)) in
        Target::all().into_iter().flat_map(|t| regions.clone().map(|r| (t, r)))
    {
        let program = |case: &Case| {
            let (x, weight) = (case.input(&[64, 64]), case.weight(&[64, 64]));
            let guard = (case.way != Way::Plain).then(|| region.enter());
            let hidden = x.matmul(&weight).gelu("none");
            remat::tag(&hidden, "wanted");
            let y = hidden.sin() + case.exclude(|| (&weight + 1).cos());
            drop((guard, hidden, x));
            case.backward(y);
        };
        let report = assert_equal(target, Way::Swap, &swap_everything("in_flight = 0"), program);
        // A checkpoint's group also takes what its exclude makes it keep.
        let excluded = u64::from(
            report.regions()[0].mode == "checkpoint" && report.regions()[0].name != "swap",
        );
        assert_eq!(report.groups()[0].bytes_moved, (count + excluded) * VALUE, "{report}");
    }
}

#[test]
fn small_values_stay_by_default() {
    take_turn();
    let report = measure(SMALL, Target::Cpu, |model| model.step(Some(&Region::swap("block"))));
    assert_eq!(report.groups()[0].bytes_moved, 0);
    assert!(report.to_string().contains("`block`") && report.to_string().contains("saves nothing"));
}

#[test]
fn default_settings_hold_a_third_of_the_plain_peak() {
    take_turn();
    let plain = measure(SDPA, Target::Cpu, |model| model.step(None));
    let swapped = measure(SDPA, Target::Cpu, |model| model.step(Some(&Region::swap("block"))));
    assert!(3 * swapped.peak_bytes() <= plain.peak_bytes(), "{plain}\n{swapped}");
    assert_eq!(swapped.groups()[0].prefetch_misses, 0);
}

#[test]
fn a_checkpoint_with_swap_has_a_peak_that_is_flat_in_depth() {
    take_turn();
    let region = Region::checkpoint("block").group("default");
    for target in Target::all() {
        let [shallow, deep] = [12, 120].map(|depth| {
            let step = || measure(Workload { depth, ..SMALL }, target, |m| m.step(Some(&region)));
            swap_everything("").scope(step).peak_bytes()
        });
        assert!(deep <= shallow + shallow / 10, "{shallow} became {deep} on {target:?}");
    }
}

#[test]
fn a_steady_step_neither_misses_nor_allocates() {
    take_turn();
    let (model, region) = (SMALL.build(Target::accelerator()), Region::swap("block"));
    let plain = remat::profile(|| model.step(None)).1;
    swap_everything("").scope(|| {
        for step in 0..4 {
            let ((), report) = remat::profile(|| model.step(Some(&region)));
            let group = &report.groups()[0];
            assert_eq!((group.prefetch_misses, group.host_allocations > 0), (0, step == 0));
            // Small values share a transfer.
            assert!(group.transfers <= 2 * 2 * 12, "{report}");
            assert!(2 * report.peak_bytes() < plain.peak_bytes(), "{plain}\n{report}");
        }
    });
}

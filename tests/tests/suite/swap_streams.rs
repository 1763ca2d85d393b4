//! The order of copies and computation, which only the simulated accelerator can check.

use remat::Region;
use remat_tests::oracle::{Case, Way, assert_equal, difference, swap_everything};
use remat_tests::sim::{self, Role, Wait};
use remat_tests::target::{Target, take_turn};

use crate::side_effects::layer;
use crate::swapping::{SMALL, chain};

fn program(case: &Case) {
    case.backward(chain(case, &case.weight(&[64, 64])));
}

fn check(prepare: impl Fn(), program: impl Fn(&Case)) {
    for way in [Way::Swap, Way::CheckpointSwap] {
        for settings in ["", "in_flight = 0", "in_flight = \"1GiB\"", "prefetch = 0"] {
            take_turn();
            prepare();
            let report = assert_equal(Target::Simulated, way, &swap_everything(settings), &program);
            assert!(report.groups()[0].bytes_moved > 0, "{report}");
        }
    }
}

#[test]
fn backward_starts_while_copies_out_are_running() {
    check(|| sim::slow_down(Role::Side), program);
}

#[test]
fn the_compute_stream_is_slow() {
    check(|| sim::slow_down(Role::Compute), program);
}

#[test]
fn the_step_runs_on_another_stream() {
    for role in [Role::Side, Role::Compute] {
        check(|| sim::slow_down(role), |case| sim::with_new_stream(0, || program(case)));
    }
}

#[test]
fn the_model_spans_two_devices() {
    let program = |case: &Case| {
        let weight = case.weight(&[64, 64]);
        let mut x = case.input(&[64, 64]);
        for device in [0, 0, 1, 1, 0, 1, 1] {
            x = case
                .region(|| layer(&sim::to_device(&x, device), &sim::to_device(&weight, device)));
        }
        case.backward(x);
    };
    check(|| sim::slow_down(Role::Side), program);
}

#[test]
fn a_steady_step_never_makes_the_host_wait() {
    take_turn();
    let (model, region) = (SMALL.build(Target::Simulated), Region::swap("block"));
    swap_everything("").scope(|| {
        model.step(Some(&region));
        let before = sim::counters();
        model.step(Some(&region));
        let after = sim::counters();
        assert!(after.device_to_host > before.device_to_host);
        assert_eq!(after.host_synchronizations, before.host_synchronizations);
        assert_eq!(after.pinned_allocations, before.pinned_allocations);
    });
}

#[test]
fn values_that_are_never_unpacked_give_their_room_back() {
    take_turn();
    let (model, region) = (SMALL.build(Target::Simulated), Region::swap("block"));
    let idle = sim::memory(0).current;
    swap_everything("in_flight = 0").scope(|| {
        drop(model.forward(|_| Some(&region)));
        let pinned = sim::counters().pinned_bytes;
        (0..5).for_each(|_| drop(model.forward(|_| Some(&region))));
        assert_eq!((sim::counters().pinned_bytes, sim::memory(0).current), (pinned, idle));
    });
}

#[test]
fn a_failed_pinned_allocation_leaves_values_in_place() {
    take_turn();
    sim::fail_pinned_allocations(true);
    let report = assert_equal(Target::Simulated, Way::Swap, &swap_everything(""), program);
    assert_eq!((report.groups()[0].bytes_moved, report.warnings().len()), (0, 1));
    assert!(report.warnings()[0].contains("cannot allocate pinned memory"), "{report}");
}

#[test]
fn removing_any_one_wait_is_caught() {
    // Each region saves one value, so no wait can stand in for another.
    let program = |case: &Case| {
        let y = (0..4).fold(case.input(&[64, 64]), |x, _| case.region(|| (x + 1_i64).sin()));
        case.flush();
        case.backward(y);
    };
    let policy = swap_everything("in_flight = 0\nprefetch = 0");
    let is_sound = |skipped: Option<(Wait, u64)>| {
        take_turn();
        let expected = Case::run(Target::Simulated, Way::Plain, program);
        sim::slow_down(Role::Side);
        skipped.inspect(|&(kind, nth)| sim::skip_nth_wait(kind, nth));
        let actual = policy.scope(|| Case::run(Target::Simulated, Way::Swap, program));
        let is_orderly = Target::Simulated.take_violations().is_empty();
        (is_orderly && difference(&expected, &actual).is_none(), sim::counters())
    };
    let (is_sound_with_all, counters) = is_sound(None);
    assert!(is_sound_with_all);
    for kind in [Wait::SideForCompute, Wait::ComputeForSide] {
        // Four copies out, and four back.
        assert_eq!(counters.waits(kind), 8);
        let unnoticed = Vec::from_iter((0..8).filter(|&nth| is_sound(Some((kind, nth))).0));
        assert_eq!(unnoticed, [0_u64; 0], "{kind:?}");
    }
}

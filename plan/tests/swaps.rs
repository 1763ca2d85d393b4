//! What a budget with a group sends to the host, where dropping would cost far more.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use remat_plan::graph::{PER_SECOND, Rates, ValueId};
use remat_plan::{Action, Call, Demand, Kernel, Limits, Player, Reserves, simulate};

const MIB: u64 = 1 << 20;
const SECOND: u64 = PER_SECOND as u64;

fn limits(budget: u64) -> Limits {
    let link = Rates::of_h100(2).link();
    Limits {
        swap_from: Some(MIB),
        may_offload: true,
        link,
        ..Limits::default().with_budget(budget)
    }
}

/// Eight operators, whose results of 64 MiB are saved. Backward of one `node` needs `workspace` besides.
fn call(cost: u64, may_rerun: bool, (node, workspace): (usize, u64)) -> Call {
    let (mut call, mut saves) = (Call::default(), Vec::new());
    for sequence in 0..8 {
        let kernel = Kernel { sequence, cost, ..Kernel::default() };
        let (_, mut results) = call.add(kernel, may_rerun.then_some(&[]), [(64 * MIB, None)]);
        let value = results.next().unwrap();
        call.let_go(value, true);
        saves.push((sequence, value));
    }
    call.end_forward(saves);
    call.reserves = Reserves::new(&call.trace);
    call.reserves.0[node].1.coming = workspace;
    call
}

fn reruns(call: &Call, budget: u64) -> usize {
    let mut count = 0;
    let progress = simulate(call, limits(budget), &Arc::default(), |_, _| count += 1);
    assert!(progress.peak <= budget, "{progress:?}");
    count
}

#[test]
fn a_victim_is_swapped_if_that_takes_less_time_than_making_it_again() {
    // Forward has room for all, so nothing leaves before backward runs short.
    assert_eq!(reruns(&call(SECOND, true, (3, 448 * MIB)), 512 * MIB), 0);
    assert_eq!(reruns(&call(1, true, (3, 448 * MIB)), 512 * MIB), 3);
}

#[test]
fn values_that_are_on_their_way_back_make_room_for_a_larger_node() {
    for node in 0..8 {
        assert_eq!(reruns(&call(1, false, (node, 192 * MIB)), 256 * MIB), 0);
    }
}

#[test]
fn a_group_that_was_full_takes_as_much_as_has_come_back() {
    let call = call(1, false, (0, 0));
    let mut player = Player::new(&call, limits(256 * MIB), &Arc::default());
    call.trace.events.iter().for_each(|&event| player.forward(event));
    player.planner.evictor.refuse(&call.graph, ValueId::new(7));
    player.begin_backward();
    let sent_for_more_room = |player: &mut Player| {
        player.planner.take_schedule();
        player.planner.evictor.make_room(&call.graph, 256 * MIB);
        player.planner.take_schedule().iter().filter(|it| matches!(it, Action::Offload(_))).count()
    };
    assert_eq!(sent_for_more_room(&mut player), 0);
    player.load(Demand::new(ValueId::new(0), 0, call.reserves.at(0)));
    player.planner.end_node(&call.graph, 0);
    assert_eq!(sent_for_more_room(&mut player), 1);
}

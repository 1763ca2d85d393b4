//! No size, rate or time overflows the planner, or keeps it from ending.

use std::sync::Arc;

use cranelift_entity::EntityRef;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use remat_plan::graph::{Rates, ValueId};
use remat_plan::{Call, Kernel, Limits, Planner, Reserves, choose, least_limit, simulate};

fn number(rng: &mut StdRng) -> u64 {
    match rng.gen_range(0..6) {
        0 => 0,
        1 => u64::MAX - rng.gen_range(0..2),
        2 => rng.r#gen::<u64>() >> rng.gen_range(0..64),
        3 => 1 << rng.gen_range(60..64),
        _ => rng.gen_range(1..1000),
    }
}

fn rate(rng: &mut StdRng) -> f64 {
    [0.0, f64::MIN_POSITIVE, 1.0, 5e10, f64::MAX, f64::INFINITY, f64::NAN][rng.gen_range(0..7)]
}

fn random_call(rng: &mut StdRng) -> Call {
    let (mut call, mut saves, count) = (Call::default(), Vec::new(), rng.gen_range(1..12));
    for index in 0..count {
        let [cost, workspace, backward_bytes, bytes] = [(); 4].map(|()| number(rng));
        let sequence = 2 * index as u64;
        let kernel = Kernel { sequence, cost, workspace, backward_bytes, ..Kernel::default() };
        let inputs = Vec::from_iter((index.max(2) - 2..index).map(ValueId::new));
        _ = call.add(kernel, rng.gen_bool(0.8).then_some(&inputs), [(bytes, None)]);
        let value = ValueId::new(index);
        saves.extend(rng.gen_bool(0.7).then_some((sequence, value)));
        call.trace.note_gradient(value, number(rng), index, count);
        call.trace.first_gradients.insert(value, (number(rng), index));
        for done in (index.max(2) - 2..=index).filter(|&it| it + 2 == index || index + 1 == count) {
            call.let_go(ValueId::new(done), saves.iter().any(|it| it.1.index() == done));
        }
    }
    call.end_forward(saves);
    Call { reserves: Reserves::new(&call.trace), ..call }
}

#[test]
fn any_call_is_planned_under_any_limits() {
    let mut rng = StdRng::seed_from_u64(0);
    for _ in 0..3000 {
        let (call, rng) = (random_call(&mut rng), &mut rng);
        let rates =
            Rates { flops: rate(rng), memory: rate(rng), link: rate(rng), ..Rates::of_h100(2) };
        let limits = Limits {
            budget: Some(number(rng)),
            slack: number(rng),
            is_automatic: rng.r#gen(),
            swap_from: rng.r#gen::<bool>().then(|| number(rng)),
            may_offload: rng.r#gen(),
            link: rates.link(),
            host_bytes: rng.r#gen::<bool>().then(|| number(rng)),
        };
        let plan = choose(&call, limits);
        let peaks =
            [&plan.weights, &Arc::default()].map(|it| simulate(&call, limits, it, |_, _| ()).peak);
        // A sum that had wrapped would be less than one of its terms.
        let largest = call.graph.values().map(|value| call.graph[value].bytes).max().unwrap();
        assert!(peaks.iter().all(|&peak| peak >= largest), "{peaks:?} for {call:?}");
        let least = least_limit(&call, limits);
        assert!(least == 0 || least >= largest, "{least} for {call:?}");
        for value in call.graph.values().filter(|&it| call.graph[it].producer.is_none()) {
            Planner::new(limits).before_write(
                &call.graph,
                value,
                number(rng),
                Some(&|_| false),
                &mut |_| None,
            );
        }
    }
}

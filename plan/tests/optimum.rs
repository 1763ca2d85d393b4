//! The planner against an exhaustive search, on graphs with no tensors.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use cranelift_entity::EntityRef;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use remat_plan::graph::{Rates, ValueId};
use remat_plan::{Call, Kernel, Limits, Reserves, choose, search, simulate};
use rustc_hash::FxHashSet;

/// The operator `i` makes the value `i`, and the node `i` needs the values in `saves`.
struct Layer {
    inputs: Vec<usize>,
    saves: Vec<usize>,
    bytes: u64,
    cost: u64,
}

fn random_layers(rng: &mut StdRng) -> Vec<Layer> {
    let layer = |index: usize| {
        let mut inputs = Vec::from_iter(index.checked_sub(1));
        if index > 1 && rng.gen_bool(0.3) {
            inputs.push(rng.gen_range(0..index - 1));
        }
        let saves = if rng.gen_bool(0.7) { inputs.clone() } else { vec![index] };
        Layer { inputs, saves, bytes: rng.gen_range(1..9), cost: 1000 * rng.gen_range(1..20) }
    };
    (0..10).map(layer).collect()
}

fn last_reader(layers: &[Layer], value: usize) -> usize {
    layers.iter().rposition(|layer| layer.inputs.contains(&value)).unwrap_or(value)
}

fn record(layers: &[Layer]) -> Call {
    let (mut call, mut saves) = (Call::default(), Vec::new());
    for (index, layer) in layers.iter().enumerate() {
        let kernel = Kernel { sequence: 2 * index as u64, cost: layer.cost, ..Kernel::default() };
        let inputs = Vec::from_iter(layer.inputs.iter().copied().map(ValueId::new));
        _ = call.add(kernel, Some(&inputs), [(layer.bytes, None)]);
        saves.extend(layer.saves.iter().map(|&value| (kernel.sequence, ValueId::new(value))));
        for value in (0..=index).filter(|&value| last_reader(layers, value) == index) {
            call.let_go(ValueId::new(value), saves.iter().any(|it| it.1.index() == value));
        }
    }
    call.end_forward(saves);
    Call { reserves: Reserves::new(&call.trace), ..call }
}

/// The least added cost of any schedule, by Dijkstra's search over what is in memory.
fn optimum(layers: &[Layer], budget: u64) -> Option<u64> {
    let count = layers.len();
    let set = |values: &[usize]| values.iter().fold(0_u32, |set, value| set | 1 << value);
    let members = |set: u32| (0..count).filter(move |value| set >> value & 1 == 1);
    let (mut seen, mut queue) = (FxHashSet::default(), BinaryHeap::from([(Reverse(0), 0, 0_u32)]));
    while let Some((Reverse(cost), stage, held)) = queue.pop() {
        if stage == 2 * count {
            return Some(cost);
        }
        let bytes: u64 = members(held).map(|value| layers[value].bytes).sum();
        if bytes > budget || !seen.insert((stage, held)) {
            continue;
        }
        let has = |values: &[usize]| set(values) & !held == 0;
        let is_in_use = |&value: &usize| stage < count && last_reader(layers, value) >= stage;
        for value in members(held).filter(|value| !is_in_use(value)) {
            queue.push((Reverse(cost), stage, held & !(1 << value)));
        }
        if stage < count {
            queue.push((Reverse(cost), stage + 1, held | 1 << stage));
            continue;
        }
        if has(&layers[2 * count - 1 - stage].saves) {
            queue.push((Reverse(cost), stage + 1, held));
        }
        for (value, layer) in layers.iter().enumerate().filter(|(_, layer)| has(&layer.inputs)) {
            queue.push((Reverse(cost + layer.cost), stage, held | 1 << value));
        }
    }
    None
}

/// Costs are those of the whole step: one forward, and what backward runs again.
#[test]
fn plans_are_near_the_optimum() {
    let (mut rng, mut excesses, mut unmet) = (StdRng::seed_from_u64(0), Vec::new(), 0);
    let (mut planned_added, mut least_added) = (0, 0);
    while excesses.len() < 300 {
        let layers = random_layers(&mut rng);
        let total: u64 = layers.iter().map(|layer| layer.bytes).sum();
        let budget = total * rng.gen_range(40..80) / 100;
        let Some(least) = optimum(&layers, budget).filter(|&least| least > 0) else { continue };
        let call = record(&layers);
        let limits = Limits { budget: Some(budget), ..Limits::default() };
        let plain = simulate(&call, limits.with_budget(u64::MAX), &Arc::default(), |_, _| ());
        let weights = search(&call, limits, plain.peak);
        let outcome = simulate(&call, limits, &weights, |_, _| ());
        if outcome.peak > budget {
            unmet += 1;
            continue;
        }
        assert!(outcome.added_cost >= least);
        let forward: u64 = layers.iter().map(|layer| layer.cost).sum();
        excesses.push((outcome.added_cost - least) as f64 / (forward + least) as f64);
        (planned_added, least_added) = (planned_added + outcome.added_cost, least_added + least);
    }
    let mean = excesses.iter().sum::<f64>() / excesses.len() as f64;
    let worst = excesses.iter().copied().fold(0.0, f64::max);
    let added = planned_added as f64 / least_added as f64 - 1.0;
    println!(
        "above the optimum: mean {mean:.4}, worst {worst:.4}, recomputation alone {added:.4}, {unmet} unmet"
    );
    // traces/README.md gives these figures.
    assert!(mean < 0.003 && worst < 0.155 && added < 0.015 && unmet <= 1);
}

#[test]
fn an_impossible_budget_gets_the_smallest_that_works() {
    let layer = |index: usize| {
        let inputs = Vec::from_iter(index.checked_sub(1));
        Layer { saves: inputs.clone(), inputs, bytes: 100, cost: 1000 }
    };
    let call = record(&Vec::from_iter((0..10).map(layer)));
    let smallest = |budget| choose(&call, Limits::default().with_budget(budget)).smallest_budget;
    let found = smallest(1).unwrap();
    assert!((200..=204).contains(&found), "{found}");
    assert_eq!(smallest(found), None);
}

/// Each product is followed by two cheap values, which backward needs before the product itself.
#[test]
fn a_swapped_value_is_back_in_time_for_what_is_made_from_it() {
    let layer = |index: usize| {
        let inputs = Vec::from_iter(index.checked_sub(1));
        let cost = if index.is_multiple_of(3) { 48_000_000 } else { 6_000_000 };
        Layer { saves: inputs.clone(), inputs, bytes: 64 << 10, cost }
    };
    let call = record(&Vec::from_iter((0..96).map(layer)));
    let [alone, with_group] = [false, true].map(|may_offload| {
        let (swap_from, link) = (may_offload.then_some(0), Rates::of_cpu(4).link());
        let limits =
            Limits { swap_from, may_offload, link, ..Limits::default() }.with_budget(1 << 20);
        simulate(&call, limits, &choose(&call, limits).weights, |_, _| ()).added_cost
    });
    assert!(with_group < alone / 10 * 8, "{with_group} against {alone}");
}

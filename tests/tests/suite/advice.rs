//! The report's advice, against what budgets and chunks then really do.

use remat::{LinearCrossEntropy, Region, Report};
use remat_tests::networks::Network;
use remat_tests::sim::{self, Llama};
use remat_tests::target::{FLOAT, Target, take_turn};
use remat_tests::workloads::{GPT, Workload, allocate_gradients};
use serde_json::Value;
use tch::{Device, Kind, Tensor, nn};

use crate::child;
use crate::reports::json;

fn advice(report: &Report) -> Value {
    json(report)["advice"].clone()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[track_caller]
fn assert_near(predicted: f64, actual: f64, tolerance: f64) {
    assert!(
        (predicted / actual - 1.0).abs() <= tolerance,
        "predicted {predicted}, but it is {actual}"
    );
}

/// A device's rates are measured once in a process, so this has its own.
#[test]
fn predicted_times_are_those_of_the_simulated_clock() {
    if !child::is_child() {
        return println!("{}", child::text(child::command().output(), true));
    }
    take_turn();
    sim::set_rates(Some(Llama::RATES));
    let model = Llama::new(Llama::DEPTH);
    remat::name_weights(&model.store);
    let ((plain, peak), report) = remat::profile(|| model.measure(None));
    println!("{report}");
    let advice = advice(&report);
    assert_near(number(&advice["plain_bytes"]), peak as f64, 0.03);
    model.step(Some(&Region::checkpoint("timing").auto_budget()));
    let budgets = advice["budgets"].as_array().unwrap();
    assert!(budgets.len() >= 3, "{report}");
    for prediction in budgets {
        let bytes = prediction["budget_bytes"].as_u64().unwrap();
        let region = Region::checkpoint("model").budget(bytes);
        // A first call has to guess at sizes, which the profile has seen.
        let [(seconds, _), (_, peak)] = [(); 2].map(|()| model.measure(Some(&region)));
        println!(
            "{bytes}: predicted {}, and took {:.3} in {peak}",
            prediction["time"],
            seconds / plain
        );
        assert!(peak <= bytes + bytes / 20, "{peak} in {bytes}");
        assert_near(number(&prediction["time"]), seconds / plain, 0.08);
    }
}

#[test]
fn the_floor_is_where_a_budget_stops_working_whatever_regions_the_step_had() {
    take_turn();
    let model = Workload { depth: 6, input: &[2, 128, 64], ..GPT }.build(Target::Cpu);
    let floor = |region| number(&advice(&remat::profile(|| model.step(region)).1)["floor_bytes"]);
    let plain = floor(None);
    let peak_within = |share: f64| {
        let region = Region::checkpoint("model").budget((plain * share) as u64);
        remat::profile(|| region.run(|| model.forward(|_| None)).backward()).1.peak_bytes() as f64
    };
    assert!(peak_within(1.1) <= 1.15 * plain, "{} for {plain}", peak_within(1.1));
    assert!(peak_within(0.7) >= 0.85 * plain, "{} for {plain}", peak_within(0.7));
    let (checkpoint, swap) = (Region::checkpoint("block"), Region::swap("block"));
    assert_near(floor(Some(&checkpoint)), plain, 0.15);
    assert_near(floor(Some(&swap)), plain, 0.15);
}

#[test]
fn logits_set_the_floor_until_they_are_in_chunks() {
    take_turn();
    let store = nn::VarStore::new(Device::Cpu);
    let linear = |name: &str, to| nn::linear(store.root() / name, 32, to, Default::default());
    let (body, head) = (linear("body", 32), linear("head", 2048));
    remat::name_weights(&store);
    allocate_gradients(&store);
    let x = Tensor::randn([1024, 32], FLOAT);
    let labels = Tensor::randint(2048, [1024], (Kind::Int64, Device::Cpu));
    let hidden = || x.apply(&body).tanh();

    let ((), report) =
        remat::profile(|| hidden().apply(&head).cross_entropy_for_logits(&labels).backward());
    let (text, advice) = (report.to_string(), advice(&report));
    let line = |start| text.lines().find(|line| line.starts_with(start)).unwrap();
    assert!(
        text.contains("x 8.0 MiB: Float [1024, 2048] from aten::_log_softmax in `head`"),
        "{text}"
    );
    assert!(line("chunks:").ends_with("LinearCrossEntropy with chunk_bytes(524288)"), "{text}");

    let loss = LinearCrossEntropy::default().chunk_bytes(1024 * 2048 * 4 / 16);
    let chunked = || loss.loss(&hidden(), &head.ws, head.bs.as_ref(), &labels).unwrap().backward();
    let peak = remat::profile(chunked).1.peak_bytes() as f64;
    assert!(peak < number(&advice["floor_bytes"]) / 5.0);
    assert_near(number(&advice["chunks"]["floor_bytes"]), peak, 0.35);
}

#[test]
fn chunks_are_not_advised_across_a_batch_norm_nor_anything_without_backward() {
    take_turn();
    let network = Network::new("unet", Target::Cpu, 2, 32);
    let ((), report) = remat::profile(|| network.step(None));
    assert!(
        advice(&report)["chunks"].is_null() && report.to_string().contains("would not lower"),
        "{report}"
    );
    let x = Tensor::ones([8], FLOAT).requires_grad_(true);
    assert!(advice(&remat::profile(|| x.exp()).1).is_null());
}

#[test]
fn chunks_are_not_advised_where_summing_their_gradients_costs_more() {
    take_turn();
    let weight = Tensor::randn([512, 512], FLOAT).requires_grad_(true);
    let x = Tensor::randn([16, 512], FLOAT);
    let ((), report) = remat::profile(|| x.matmul(&weight).tanh().sin().sum(None).backward());
    assert!(
        advice(&report)["floor_bytes"].is_u64() && advice(&report)["chunks"].is_null(),
        "{report}"
    );
}

#[test]
fn only_a_cross_entropy_is_sent_to_the_chunked_loss() {
    take_turn();
    let weight = Tensor::randn([8, 1024], FLOAT).requires_grad_(true);
    let x = Tensor::randn([1024, 8], FLOAT);
    let step = || x.matmul(&weight).log_softmax(-1, None).square().sum(None).backward();
    let text = remat::profile(step).1.to_string();
    assert!(text.contains("use remat::checkpoint_chunks"), "{text}");

    let labels = Tensor::zeros([1024], (Kind::Int64, Device::Cpu));
    let step = || {
        let as_large = x.repeat([2, 1]).matmul(&weight.narrow(1, 0, 512)).softmax(-1, None);
        (x.matmul(&weight).cross_entropy_for_logits(&labels) + as_large.square().sum(None))
            .backward();
    };
    let text = remat::profile(step).1.to_string();
    assert!(text.contains("use remat::checkpoint_chunks"), "{text}");
}

#[test]
fn half_a_step_or_a_graph_of_higher_order_gets_no_advice() {
    take_turn();
    let x = Tensor::ones([8], FLOAT).requires_grad_(true);
    let loss = || x.exp().sin().sum(None);
    let earlier = loss();
    assert!(advice(&remat::profile(|| earlier.backward()).1).is_null());
    let penalty = || Tensor::run_backward(&[loss()], &[&x], true, true)[0].square().sum(None);
    assert!(advice(&remat::profile(|| penalty().backward()).1).is_null());
}

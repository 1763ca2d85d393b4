//! What a report says about the peak: when it came, what was alive, and what lies around it.

use remat::{Policy, Region, Report};
use remat_tests::oracle::{Case, Way, difference, swap_everything};
use remat_tests::sim::{self, Llama};
use remat_tests::target::{FLOAT, Target, take_turn};
use remat_tests::workloads::{GPT, SDPA, Workload};
use serde_json::{Value, json};
use tch::nn::{self, Module, OptimizerConfig, VarStore};
use tch::{Device, Kind, Tensor};

use crate::child;
use crate::reports::json;

pub const MIB: u64 = 1 << 20;

fn bytes(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

pub fn values(report: &Report) -> Vec<Value> {
    json(report)["peak"]["values"].as_array().unwrap().clone()
}

pub fn total(values: impl IntoIterator<Item = Value>) -> u64 {
    values.into_iter().map(|row| bytes(&row["bytes"]) * bytes(&row["count"])).sum()
}

/// The list is no shorter than the peak, and no longer.
#[track_caller]
pub fn assert_explained(report: &Report) {
    let share = total(values(report)) as f64 / report.peak_bytes() as f64;
    assert!((0.95..=1.001).contains(&share), "{share}\n{report}");
}

pub fn linear(store: &VarStore, name: &str, from: i64, to: i64) -> nn::Linear {
    nn::linear(store.root() / name, from, to, Default::default())
}

#[test]
fn a_transformer_is_explained_in_every_way() {
    take_turn();
    let small = Workload { depth: 4, input: &[2, 128, 64], ..GPT };
    for (target, way) in Target::all().into_iter().flat_map(|it| Way::ALL.map(|way| (it, way))) {
        let (model, region) = (small.build(target), way.region());
        let step = || remat::profile(|| model.step(region.as_ref())).1;
        assert_explained(&swap_everything("").scope(step));
    }
}

#[test]
fn the_logits_of_a_checkpointed_llama_come_first() {
    take_turn();
    let (model, block) = (Llama::new(4), Region::checkpoint("block"));
    remat::name_weights(&model.store);
    let ((), report) = remat::profile(|| model.forward(|_| Some(&block)).backward());
    assert_explained(&report);
    let (peak, first) = (&json(&report)["peak"], &values(&report)[0]);
    assert_eq!(
        (&first["shape"], &first["layer"]),
        (&json!([128, 1000]), &json!("out")),
        "{report}"
    );
    let when = ["phase", "operator", "is_replay", "region"].map(|key| peak[key].clone());
    assert_eq!(json!(when), json!(["forward", "aten::_log_softmax", false, null]));
}

/// Each role's MiB at the peak.
fn roles(report: &Report) -> [u64; 4] {
    let peak = &json(report)["peak"];
    ["saved", "recomputed", "gradient", "program"]
        .map(|role| bytes(&peak[format!("{role}_bytes")]) / MIB)
}

#[test]
fn each_value_has_its_role() {
    take_turn();
    for target in Target::all() {
        let x = target.place(&Tensor::randn([512, 512], FLOAT)).requires_grad_(true);
        let forward = || {
            let idle = x.detach().repeat([3, 1]);
            (idle, x.exp().exp().sum(Kind::Float))
        };
        // Without backward, and with it. `exp` saves its result.
        assert_eq!(roles(&remat::profile(forward).1), [2, 0, 0, 3]);
        let step = |region: Region| {
            let (_idle, loss) = region.run(forward);
            drop(Tensor::run_backward(&[loss], &[&x], false, false));
        };
        let ((), plain) = remat::profile(|| step(Region::named("off")));
        assert_eq!(roles(&plain), [2, 0, 1, 3], "{plain}");
        assert_eq!(bytes(&json(&plain)["regions"][0]["saved_bytes"]) / MIB, 2, "{plain}");
        assert!(
            plain
                .to_string()
                .lines()
                .any(|row| row.starts_with("off") && row.contains("1  2.0 MiB"))
        );
        assert!(
            values(&plain)
                .iter()
                .filter(|row| bytes(&row["bytes"]) >= MIB)
                .all(|row| row["region"] == "off")
        );
        assert_eq!(roles(&remat::profile(|| step(Region::checkpoint("on"))).1), [0, 2, 1, 3]);
    }
}

#[test]
fn a_peak_in_a_replay_in_a_kernel_or_in_the_optimiser_is_said_to_be_there() {
    take_turn();
    let when = |report: &Report| report.to_string().lines().nth(1).unwrap().to_owned();
    let x = Tensor::randn([256, 256], FLOAT).requires_grad_(true);
    let wide = || x.detach().repeat([32, 1]).view([32, 256, 256]).amax(0, false);
    let ((), report) = remat::profile(|| {
        let loss = Region::checkpoint("wide").run(|| (&x * wide()).sum(Kind::Float));
        let _held = Tensor::ones([1024, 256], FLOAT);
        loss.backward();
    });
    assert_eq!(when(&report), "when: in a replay, at aten::amax, region `wide`");
    assert_explained(&report);

    let ((), report) = remat::profile(|| drop(x.detach().view(-1).median()));
    assert_eq!(values(&report)[0]["role"], "workspace", "{report}");
    assert_explained(&report);

    let store = VarStore::new(Device::Cpu);
    let (layer, x) = (linear(&store, "big", 512, 512), Tensor::randn([4, 512], FLOAT));
    let mut optimizer = nn::Adam::default().build(&store, 0.1).unwrap();
    remat::name_weights(&store);
    let ((), report) = remat::profile(|| optimizer.backward_step(&layer.forward(&x).sum(None)));
    assert!(when(&report).starts_with("when: in the optimiser, at aten::"), "{report}");
    assert!(report.to_string().contains("which no budget or chunk will lower"), "{report}");
    assert_explained(&report);
}

#[test]
fn a_value_that_dies_long_after_its_last_use_is_not_listed() {
    take_turn();
    for target in Target::all() {
        let small = target.place(&Tensor::ones([16], FLOAT));
        let ((), report) = remat::profile(|| {
            let early = small.repeat([1 << 14]);
            let _many = Vec::from_iter((0..300).map(|_| small.neg()));
            drop(early);
            drop(small.repeat([1 << 16]));
        });
        assert_eq!(values(&report)[1]["shape"], json!([16]), "{report}");
    }
}

/// The first profile of a process has to know the tensors from before remat was first used.
#[test]
fn gradients_that_the_step_frees_and_makes_again_add_nothing() {
    if !child::is_child() {
        return drop(child::text(child::command().output(), true));
    }
    let store = VarStore::new(Device::Cpu);
    let layers = Vec::from_iter((0..8).map(|index| linear(&store, &format!("l{index}"), 512, 512)));
    let mut optimizer = nn::Sgd::default().build(&store, 0.1).unwrap();
    let x = Tensor::randn([8, 512], FLOAT);
    let mut step = || {
        optimizer.zero_grad();
        layers.iter().fold(x.copy(), |x, layer| x.apply(layer)).sum(None).backward();
        optimizer.step();
    };
    step();
    let ((), report) = remat::profile(step);
    assert!(report.peak_bytes() < MIB / 8, "{report}");
    let json = json(&report);
    let weights = 8 * (512 * 512 + 512) * 4;
    assert_eq!(json["devices"][0]["before_bytes"], 2 * weights + 8 * 512 * 4);
    assert!(bytes(&json["peak"]["freed_bytes"]) > 7 * MIB, "{report}");
    assert!(report.to_string().contains("of older tensors that were freed"));

    // What another thread makes meanwhile was never counted, so freeing it takes nothing off.
    let (_, report) = remat::profile(|| {
        drop(std::thread::spawn(|| Tensor::ones([1 << 18], FLOAT)).join());
        Tensor::empty([1 << 18], FLOAT)
    });
    assert_eq!(report.peak_bytes(), MIB);

    let (_, report) = remat::profile(|| Tensor::ones([16 << 20], FLOAT));
    let cpu = &crate::reports::json(&report)["devices"][0];
    let rise = bytes(&cpu["resident_bytes"]) - bytes(&cpu["resident_before_bytes"]);
    assert!((48 * MIB..80 * MIB).contains(&rise), "{report}");
}

#[test]
fn an_accelerator_has_its_earlier_tensors_and_its_reserved_bytes() {
    take_turn();
    let before = sim::to_device(&Tensor::ones([1 << 19], FLOAT), 0);
    let (_, report) = remat::profile(|| before.neg());
    let device = &json(&report)["devices"][0];
    assert_eq!(bytes(&device["before_bytes"]) + 2 * MIB, sim::memory(0).peak as u64);
    assert_eq!(device["reserved_bytes"], sim::card(0).reserved_peak);
    assert!(report.to_string().contains("up to 4.0 MiB reserved"), "{report}");
    assert_eq!(device["flushes"], 0);
}

#[test]
fn a_view_is_shown_with_its_own_size() {
    take_turn();
    let ((), report) = remat::profile(|| {
        let part =
            Tensor::randn([8, 1024], FLOAT).requires_grad_(true).exp().narrow(0, 0, 1).detach();
        let weight = Tensor::ones([1024], FLOAT).requires_grad_(true);
        let loss = Region::checkpoint("block").run(|| (part * weight).sum(None));
        loss.backward();
    });
    let held = &json(&report)["held"][0];
    assert_eq!(
        json!([held["shape"], held["bytes"], held["storage_bytes"]]),
        json!([[1, 1024], 4096, 32768])
    );
    assert!(report.to_string().contains("it is a view, and holds 32.0 KiB"), "{report}");
}

#[test]
fn stalls_include_the_waits_of_the_device() {
    take_turn();
    sim::set_rates(Some(Llama::RATES));
    let (model, swap) = (Llama::new(6), Region::swap("block"));
    let seconds = |region| {
        let start = sim::clock();
        let ((), report) = remat::profile(|| model.forward(|_| region).backward());
        (sim::clock() - start, report)
    };
    let policy: Policy = "[group.default]\nmin_size = '64B'".parse().unwrap();
    let ((plain, _), (swapped, report)) = (seconds(None), policy.scope(|| seconds(Some(&swap))));
    let stalled = report.groups()[0].stalled_seconds;
    assert!(swapped > 1.5 * plain, "{swapped} against {plain}");
    assert!(
        (0.9..=1.001).contains(&(stalled / (swapped - plain))),
        "{stalled} of {swapped} - {plain}"
    );
    assert_eq!(Target::Simulated.take_violations(), [""; 0]);
}

#[test]
fn naming_keeps_no_weight_alive() {
    take_turn();
    let ((), report) = remat::profile(|| {
        for _ in 0..4 {
            let store = VarStore::new(Device::Cpu);
            let weight = store.root().zeros("weight", &[1 << 18]);
            remat::name_weights(&store);
            drop(weight.sum(None));
        }
    });
    assert!(report.peak_bytes() < MIB + MIB / 8, "{report}");
}

#[test]
fn a_profile_changes_no_result_of_a_plain_program() {
    take_turn();
    let program = |case: &Case| {
        let model = Workload { depth: 2, input: &[2, 32, 32], ..SDPA }.build(case.target);
        model
            .store
            .trainable_variables()
            .into_iter()
            .for_each(|weight| drop(case.variable(weight)));
        case.target.autocast(|| model.forward(|_| None)).backward();
        // Autograd follows an input to new data, even one that is then dropped.
        let mut input = case.input(&[8]);
        let output = input.sin().dropout(0.5, true);
        input.set_data(&case.randn(&[8]));
        drop(input);
        case.backward(output);
    };
    for target in Target::all() {
        let run = || Case::run(target, Way::Plain, program);
        let (expected, ((inner, report), outer)) = (run(), remat::profile(|| remat::profile(run)));
        assert_eq!(difference(&expected, &inner), None);
        assert_eq!(values(&report), values(&outer));
    }
}

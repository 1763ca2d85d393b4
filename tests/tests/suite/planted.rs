//! A report explains the peak of whole models, and names first a layer that is too large.

use remat::{Policy, Report};
use remat_examples::model::LanguageModel;
use remat_examples::{gpt, llama};
use remat_tests::networks::Network;
use remat_tests::target::{FLOAT, Target, take_turn};
use remat_tests::workloads::allocate_gradients;
use serde_json::{Value, json};
use tch::nn::{self, ModuleT, VarStore};
use tch::vision::resnet;
use tch::{CModule, Device, Kind, Tensor};

use crate::peaks::{MIB, assert_explained, linear, total, values};

#[track_caller]
fn assert_planted_first(report: &Report) {
    assert_explained(report);
    assert!(values(report)[0]["layer"].as_str().unwrap().starts_with("planted"), "{report}");
    let text = report.to_string();
    let mut rows = text.lines().skip_while(|line| !line.starts_with("alive at the peak"));
    assert!(rows.nth(1).unwrap().contains("planted"), "{text}");
}

fn prepare(store: &VarStore, target: Target) {
    // The names follow the weights to their device.
    remat::name_weights(store);
    target.adopt(store);
    allocate_gradients(store);
}

#[test]
fn a_plain_resnet_is_explained_and_a_planted_layer_comes_first() {
    take_turn();
    for target in Target::all() {
        let network = Network::new("resnet50", target, 2, 64);
        assert_explained(&remat::profile(|| network.step(None)).1);

        let store = VarStore::new(Device::Cpu);
        let up = nn::conv2d(store.root() / "planted" / "up", 3, 128, 1, Default::default());
        let down = nn::conv2d(store.root() / "planted" / "down", 128, 3, 1, Default::default());
        let model = resnet::resnet50(&store.root(), 10);
        prepare(&store, target);
        let x = target.place(&Tensor::randn([2, 3, 128, 128], FLOAT));
        let loss = || model.forward_t(&x.apply(&up).relu().apply(&down), true).square().mean(None);
        assert_planted_first(&remat::profile(|| loss().backward()).1);
    }
}

#[test]
fn a_torchscript_model_is_explained_before_and_after_it_is_optimised() {
    take_turn();
    for target in Target::all() {
        let store = VarStore::new(Device::Cpu);
        let widths = [("a", 32, 32), ("planted", 32, 512), ("b", 512, 32), ("c", 32, 32)];
        let weight =
            |(name, from, to)| store.root().randn(&format!("{name}_weight"), &[to, from], 0.0, 0.1);
        let mut inputs = vec![Tensor::randn([1024, 32], FLOAT)];
        inputs.extend(widths.map(weight));
        let mut body = |inputs: &[Tensor]| {
            let layer = |x: Tensor, weight| x.linear::<Tensor>(weight, None).sin().tanh() * 0.5;
            vec![inputs[1..].iter().fold(inputs[0].shallow_clone(), layer)]
        };
        let module = CModule::create_by_tracing("Stack", "forward", &inputs, &mut body).unwrap();
        prepare(&store, target);
        inputs[0] = target.place(&inputs[0]);
        for _ in 0..3 {
            let step = || module.forward_ts(&inputs).unwrap().square().mean(None).backward();
            let ((), report) = remat::profile(step);
            assert_explained(&report);
            let is_saved = |row: &Value| row["role"] == "saved" && row["layer"] == "planted";
            assert!(total(values(&report).into_iter().filter(is_saved)) >= 4 * MIB, "{report}");
            assert_eq!(values(&report)[0]["shape"], json!([1024, 512]), "{report}");
        }
    }
}

#[test]
fn the_demo_models_are_explained_and_a_planted_layer_comes_first() {
    take_turn();
    for (target, is_llama) in Target::all().into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let store = VarStore::new(Device::Cpu);
        let model: Box<dyn LanguageModel> = match is_llama {
            true => Box::new(llama::Llama::new(&store.root(), &llama::Config::small(2, 64))),
            false => Box::new(gpt::Gpt::new(&store.root(), &gpt::Config::small(2, 64))),
        };
        let planted = linear(&store, "planted", model.output_weight().size()[1], 2048);
        prepare(&store, target);
        let tokens = target.place(&Tensor::randint(256, [2, 64], (Kind::Int64, Device::Cpu)));
        for policy in [Policy::off(), "".parse().unwrap()] {
            let profile =
                |loss: &dyn Fn() -> Tensor| policy.scope(|| remat::profile(|| loss().backward())).1;
            assert_explained(&profile(&|| model.loss(&tokens, &tokens, true)));
            let wide = || model.hidden_states(&tokens, true).apply(&planted).tanh().mean(None);
            assert_planted_first(&profile(&wide));
        }
    }
}

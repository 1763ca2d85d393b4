//! The mean and the sum of `LinearCrossEntropy`, whose gradients are made in forward.

use remat::{LinearCrossEntropy, Policy, Region};
use remat_tests::oracle::{Case, Way, assert_equal, swap_everything};
use remat_tests::sim::{self, Rates};
use remat_tests::target::{FLOAT, Target, take_turn};
use tch::{Device, Kind, Reduction, Tensor};

const IGNORED: i64 = -100;
const SMOOTHING: f64 = 0.1;

/// An output layer's trainable tensors, and labels of which every third is ignored.
struct Layer {
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
}

impl Layer {
    fn new(target: Target, [rows, width, classes]: [i64; 3], kind: Kind) -> Self {
        let variable = |shape: &[i64], spread: f64| {
            target.place(&(Tensor::randn(shape, FLOAT) * spread).to_kind(kind)).requires_grad_(true)
        };
        let targets = Tensor::randint(classes, [rows], (Kind::Int64, Device::Cpu));
        let _ = targets.slice(0, 1, None, 3).fill_(IGNORED);
        Self {
            hidden: variable(&[rows, width], 1.0),
            weight: variable(&[classes, width], (width as f64).powf(-0.5)),
            bias: variable(&[classes], 0.5),
            targets: target.place(&targets),
        }
    }

    fn small(target: Target, kind: Kind) -> Self {
        Self::new(target, [26, 8, 30], kind)
    }

    fn variables(&self) -> [&Tensor; 3] {
        [&self.hidden, &self.weight, &self.bias]
    }

    fn in_double(&self) -> Self {
        let [hidden, weight, bias] = self.variables().map(|it| exact(it).requires_grad_(true));
        Self { hidden, weight, bias, targets: self.targets.to_device(Device::Cpu) }
    }

    fn head(&self, chunk_rows: i64) -> LinearCrossEntropy {
        LinearCrossEntropy::default().chunk_bytes((4 * chunk_rows * self.weight.size()[0]) as u64)
    }

    /// The smoothed loss of `hidden`, in chunks of seven rows or else by libtorch.
    fn loss_of(&self, hidden: &Tensor, reduction: Reduction, in_chunks: bool) -> Tensor {
        if in_chunks {
            let head = self.head(7).label_smoothing(SMOOTHING).reduction(reduction);
            return head.loss(hidden, &self.weight, Some(&self.bias), &self.targets).unwrap();
        }
        let logits = hidden.linear(&self.weight, Some(&self.bias));
        let kind = if logits.kind() == Kind::Double { Kind::Double } else { Kind::Float };
        let (logits, labels) = (logits.to_kind(kind), &self.targets);
        logits.cross_entropy_loss(labels, None::<Tensor>, reduction, IGNORED, SMOOTHING)
    }

    fn mean(&self, in_chunks: bool) -> Tensor {
        self.loss_of(&self.hidden, Reduction::Mean, in_chunks)
    }

    /// Keeps the graph.
    fn gradients(&self, loss: &Tensor, builds_graph: bool) -> Vec<Tensor> {
        Tensor::run_backward(&[loss], &self.variables(), true, builds_graph)
    }

    /// A loss whose `hidden` depends on the weight, and then its gradients up to the third order.
    fn three_orders(
        &self,
        reduction: Reduction,
        forward: impl Fn(&dyn Fn() -> Tensor) -> Tensor,
        in_chunks: bool,
    ) -> Vec<Tensor> {
        let mut scalar = forward(&|| {
            let hidden = (&self.hidden + self.weight.get(0)).tanh();
            self.loss_of(&hidden, reduction, in_chunks).sin().sum(None)
        });
        let mut results = self.gradients(&scalar, false);
        for order in 1..=3 {
            let gradients = self.gradients(&scalar, order < 3);
            scalar = gradients.iter().map(|it| it.square().sum(None)).reduce(|a, b| a + b).unwrap();
            results.extend(gradients);
        }
        results
    }
}

fn exact(tensor: &Tensor) -> Tensor {
    tensor.detach().to_device(Device::Cpu).to_kind(Kind::Double)
}

/// As a share of the expected tensor's norm.
fn error(actual: &Tensor, expected: &Tensor) -> f64 {
    ((exact(actual) - exact(expected)).norm() / exact(expected).norm()).double_value(&[])
}

#[track_caller]
fn assert_near(actual: &[Tensor], expected: &[Tensor], tolerance: f64) {
    let errors = Vec::from_iter(actual.iter().zip(expected).map(|(a, b)| error(a, b)));
    assert!(errors.iter().all(|&error| error <= tolerance), "{errors:?}");
}

#[test]
fn the_peak_is_the_gradients_and_one_chunk() {
    take_turn();
    const PYTORCHS: f64 = 5.6 * (1 << 20) as f64;
    for target in Target::all() {
        for way in [Way::Plain, Way::Checkpoint, Way::Swap, Way::Budget(1 << 30)] {
            let layer = Layer::new(target, [512, 256, 4096], Kind::Float);
            let targets = layer.targets.clamp_min(0);
            let loss =
                || layer.head(64).loss(&layer.hidden, &layer.weight, None, &targets).unwrap();
            let ((), report) = remat::profile(|| way.run(loss).backward());
            assert!(report.peak_bytes() as f64 <= 1.15 * PYTORCHS, "{way:?}\n{report}");
            assert!(report.regions().iter().all(|it| it.operators_rerun == 0), "{report}");
            assert!(report.warnings().is_empty(), "{report}");
        }
    }
}

#[test]
fn a_budget_around_a_model_and_its_loss_is_met() {
    take_turn();
    const BUDGET: u64 = 5 << 20;
    for target in Target::all() {
        // Each of 24 activations takes 256 KiB, and the weight's gradient and a chunk 1 MiB each.
        let layer = Layer::new(target, [512, 128, 2048], Kind::Float);
        let region = Region::checkpoint("model").budget(BUDGET);
        let forward = || {
            let hidden = (0..24).fold(layer.hidden.sin(), |x, _| x.sin());
            layer.head(128).loss(&hidden, &layer.weight, None, &layer.targets).unwrap()
        };
        forward().backward();
        for step in 0..3 {
            let ((), report) = remat::profile(|| region.run(forward).backward());
            assert!(report.peak_bytes() <= BUDGET + BUDGET / 20, "step {step}\n{report}");
            assert!(report.warnings().is_empty(), "{report}");
        }
    }
}

#[test]
fn the_weights_gradient_in_bfloat16_is_as_good_in_any_number_of_chunks() {
    take_turn();
    let mut layer = Layer::new(Target::Cpu, [4096, 32, 256], Kind::BFloat16);
    layer.targets = layer.targets.remainder(256);
    let gradient = |layer: &Layer, chunks: i64| {
        let loss =
            layer.head(4096 / chunks).loss(&layer.hidden, &layer.weight, None, &layer.targets);
        Tensor::run_backward(&[loss.unwrap()], &[&layer.weight], false, false).remove(0)
    };
    let double = layer.in_double();
    let logits = double.hidden.linear(&double.weight, None::<Tensor>);
    logits.cross_entropy_for_logits(&double.targets).backward();
    for chunks in [1, 16, 64, 256, 4096] {
        let error = error(&gradient(&layer, chunks), &double.weight.grad());
        assert!(error < 0.0039, "{chunks} chunks: {error}");
    }
}

#[test]
fn each_product_is_made_once_and_only_for_rows_and_gradients_that_count() {
    take_turn();
    if Target::accelerator() != Target::Simulated {
        return;
    }
    let mut layer = Layer::new(Target::Simulated, [512, 256, 4096], Kind::Float);
    let labels = Tensor::full([512], IGNORED, (Kind::Int64, Device::Cpu));
    let _ = labels.slice(0, 3, None, 8).fill_(5);
    layer.targets = Target::Simulated.place(&labels);
    // A second is one product over the 64 rows that count, and all else is free.
    let flops = 2.0 * 64.0 * 256.0 * 4096.0;
    sim::set_rates(Some(Rates { flops, memory: 1e30, link: 1e30, launch: 1e-12 }));
    let assert_products = |expected: f64| {
        let before = sim::clock();
        let loss = Region::checkpoint("model").run(|| layer.mean(true).exp());
        if loss.requires_grad() {
            loss.backward();
        }
        let products = sim::clock() - before;
        assert!((products - expected).abs() < 1e-3, "{products}, not {expected}");
    };
    assert_products(3.0);
    tch::no_grad(|| assert_products(1.0));
    let _ = layer.weight.set_requires_grad(false);
    assert_products(2.0);
    let _ = layer.hidden.set_requires_grad(false);
    assert_products(1.0);
}

#[test]
fn gradients_of_higher_order_are_libtorchs() {
    take_turn();
    for target in Target::all() {
        let layer = Layer::small(target, Kind::Double);
        for reduction in [Reduction::Mean, Reduction::Sum, Reduction::None] {
            let [actual, expected] =
                [true, false].map(|in_chunks| layer.three_orders(reduction, |f| f(), in_chunks));
            assert_near(&actual, &expected, 1e-9);
        }
        // Also under autocast, whose scope has ended by then.
        let layer = Layer::small(target, Kind::Float);
        let actual = layer.three_orders(Reduction::Mean, |f| target.autocast(f), true);
        assert_near(&actual, &layer.three_orders(Reduction::Mean, |f| f(), false), 0.1);
    }
}

#[test]
fn the_bits_are_the_same_in_any_region_and_under_any_policy() {
    take_turn();
    let rule = |mode| format!("[[rule]]\nmatch = 'LinearCrossEntropy'\nmode = '{mode}'");
    let policies = ["".into(), rule("checkpoint"), rule("swap")]
        .map(|rule: String| swap_everything(&format!("in_flight = 0\n{rule}")));
    for target in Target::all() {
        for kind in [Kind::BFloat16, Kind::Half, Kind::Float] {
            let program = |case: &Case| {
                let forward = |f: &dyn Fn() -> Tensor| (case.region(f), case.flush()).0;
                let results =
                    Layer::small(target, kind).three_orders(Reduction::Mean, forward, true);
                results.iter().for_each(|result| case.observe("gradient", result));
            };
            assert_equal(target, Way::Plain, &Policy::off(), program);
            // One type is enough for the rules that name the loss.
            let policies = &policies[..if kind == Kind::Float { 3 } else { 1 }];
            for (way, policy) in
                Way::ALL.iter().flat_map(|way| policies.iter().map(move |it| (*way, it)))
            {
                assert_equal(target, way, policy, program);
            }
        }
    }
}

#[test]
fn a_retained_graph_gives_the_same_gradients_again_at_any_scale() {
    take_turn();
    for target in Target::all() {
        for (kind, tolerance) in [(Kind::Float, 1e-5), (Kind::BFloat16, 1e-2), (Kind::Half, 2e-3)] {
            let layer = Layer::small(target, kind);
            let double = layer.in_double();
            let loss = layer.mean(true);
            let runs =
                [0.3, -7.0, 0.3].map(|scale| (scale, layer.gradients(&(&loss * scale), false)));
            for (scale, actual) in &runs {
                assert_near(
                    actual,
                    &double.gradients(&(double.mean(false) * *scale), false),
                    tolerance,
                );
            }
            assert_near(&runs[2].1, &runs[0].1, 0.0);
            loss.backward();
            let message = loss.f_backward().unwrap_err().to_string();
            assert!(message.contains("a second time"), "{message}");
        }
    }
}

#[test]
fn a_loss_scale_keeps_small_gradients_in_half_precision() {
    take_turn();
    for target in Target::all() {
        // The last class is never the target, and its probability is below the least `Half`.
        let mut layer = Layer::small(target, Kind::Half);
        layer.targets = layer.targets.clamp_max(28);
        let _ = layer.bias.detach().get(29).fill_(-16);
        let double = layer.in_double();
        let logits = double.hidden.linear(&double.weight, Some(&double.bias));
        let expected = logits.cross_entropy_for_logits(&double.targets);
        let actual =
            layer.head(7).loss(&layer.hidden, &layer.weight, Some(&layer.bias), &layer.targets);
        let [actual, expected] = [(&layer, actual.unwrap()), (&double, expected)]
            .map(|(layer, loss)| layer.gradients(&(loss * 65536.0), false));
        assert_near(&actual, &expected, 2e-3);
        assert_near(&[actual[1].get(29)], &[expected[1].get(29)], 2e-2);

        // Only `hidden` is in half precision, and a tiny weight makes its gradient tiny.
        let mut layer = Layer::small(target, Kind::Float);
        layer.hidden = layer.hidden.to_kind(Kind::Half);
        layer.weight = &layer.weight * 1e-6;
        let [actual, expected] = [true, false].map(|in_chunks| {
            layer.gradients(&(target.autocast(|| layer.mean(in_chunks)) * 65536.0), false)
        });
        assert_near(&actual, &expected, 2e-2);
    }
}

#[test]
fn strided_inputs_and_a_backward_for_some_of_them() {
    take_turn();
    for target in Target::all() {
        let mut layer = Layer::small(target, Kind::Float);
        let strided = |it: &Tensor| Tensor::stack(&[it, it], -1).select(-1, 1);
        layer.hidden = strided(&layer.hidden);
        layer.weight = layer.weight.tr().contiguous().tr();
        (layer.bias, layer.targets) = (strided(&layer.bias), strided(&layer.targets));
        let expected = layer.gradients(&layer.mean(false), false);
        for builds_graph in [false, true] {
            let loss = layer.mean(true);
            let one = |it| Tensor::run_backward(&[&loss], &[it], true, builds_graph).remove(0);
            assert_near(&layer.variables().map(one), &expected, 1e-5);
        }
    }
}

#[test]
fn with_every_label_ignored_the_gradients_are_zero_whatever_comes_from_above() {
    take_turn();
    for target in Target::all() {
        let mut layer = Layer::small(target, Kind::Float);
        let _ = layer.targets.fill_(IGNORED);
        for builds_graph in [false, true] {
            for gradient in layer.gradients(&layer.mean(true).square(), builds_graph) {
                assert_eq!(exact(&gradient).norm().double_value(&[]), 0.0);
            }
        }
    }
}

#[test]
fn a_change_in_place_is_an_error_where_it_is_one_in_libtorch() {
    take_turn();
    for target in Target::all() {
        for (changed, frozen) in (0..4).flat_map(|changed| (0..3).map(move |it| (changed, it))) {
            let [actual, expected] = [true, false].map(|in_chunks| {
                let layer = Layer::small(target, Kind::Float);
                let _ = layer.variables()[frozen].set_requires_grad(false);
                let loss = layer.mean(in_chunks);
                let all = [&layer.hidden, &layer.weight, &layer.bias, &layer.targets];
                let _ = all[changed].detach().zero_();
                loss.f_backward().map_err(|error| error.to_string().contains("inplace operation"))
            });
            assert_eq!(actual, expected, "input {changed} has changed, and {frozen} is frozen");
        }
    }
}

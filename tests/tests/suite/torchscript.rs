//! Models from Python, scripted and traced by fixtures/torchscript/export.py.

use remat::{Region, Selector};
use remat_tests::oracle::{Observation, difference};
use remat_tests::target::{FLOAT, take_turn};
use remat_tests::workloads::{allocate_gradients, observe};
use tch::nn::{self, OptimizerConfig};
use tch::{CModule, Device, IValue, Tensor, TrainableCModule, jit};

const DEPTH: i64 = 8;
const INPUT: [i64; 2] = [1024, 8];
/// The executor profiles a method's first call, and optimises its second. Fused kernels run in the
/// third.
const STEPS: usize = 3;
const FORMS: [Form; 2] = [Form::Scripted, Form::Traced];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Scripted,
    Traced,
}

struct Model {
    form: Form,
    module: TrainableCModule,
    store: nn::VarStore,
}

/// What some steps of training computed, and their peaks.
#[derive(Default)]
struct Run {
    observations: Vec<Observation>,
    peaks: Vec<u64>,
    advises_on_optimiser: bool,
}

impl Form {
    fn file(self) -> &'static [u8] {
        match self {
            Self::Scripted => include_bytes!("../../fixtures/torchscript/scripted.pt"),
            Self::Traced => include_bytes!("../../fixtures/torchscript/traced.pt"),
        }
    }

    fn load(self) -> Model {
        let store = nn::VarStore::new(Device::Cpu);
        let module = TrainableCModule::load_data(&mut self.file(), store.root()).unwrap();
        Model { form: self, module, store }
    }
}

impl Model {
    fn block(&self, index: i64, x: Tensor) -> Tensor {
        match self.form {
            Form::Scripted => {
                let output = self.module.method_is("block", &[IValue::Int(index), x.into()]);
                output.unwrap().try_into().unwrap()
            }
            Form::Traced => self.module.method_ts(&format!("block{index}"), &[x]).unwrap(),
        }
    }

    fn train_whole(&self, region: &Region) -> Run {
        self.train(|x| region.run(|| self.module.forward_ts(&[x]).unwrap().square().mean(None)))
    }

    fn train_by_block(&self, region: &Region) -> Run {
        self.train(|x| {
            (0..DEPTH).fold(x, |x, i| region.run(|| self.block(i, x))).square().mean(None)
        })
    }

    fn train(&self, loss_of: impl Fn(Tensor) -> Tensor) -> Run {
        tch::manual_seed(0);
        let mut optimizer = nn::Sgd::default().build(&self.store, 0.01).unwrap();
        let mut run = Run::default();
        for _ in 0..STEPS {
            allocate_gradients(&self.store);
            let x = Tensor::randn(INPUT, FLOAT);
            let ((), report) = remat::profile(|| loss_of(x).backward());
            optimizer.step();
            run.observations.extend(observe(&self.store));
            run.peaks.push(report.peak_bytes());
            let advises = |it: &String| it.contains("set_graph_executor_optimize(false)");
            run.advises_on_optimiser |= report.warnings().iter().any(advises);
        }
        run
    }
}

fn plain() -> Region {
    Region::named("plain")
}

fn unoptimized<R>(body: impl FnOnce() -> R) -> R {
    jit::set_graph_executor_optimize(false);
    let result = body();
    jit::set_graph_executor_optimize(true);
    result
}

#[test]
fn a_tight_budget_holds_with_the_optimiser_off() {
    take_turn();
    for form in FORMS {
        let expected = unoptimized(|| form.load().train_whole(&plain()));
        let bytes = expected.peaks[0] / 3;
        let budget = Region::checkpoint("model").budget(bytes);
        for region in [budget.clone(), budget.group("default")] {
            let Run { observations, peaks, advises_on_optimiser } =
                unoptimized(|| form.load().train_whole(&region));
            assert!(!advises_on_optimiser, "{form:?}");
            assert_eq!(difference(&expected.observations, &observations), None, "{form:?}");
            assert!(peaks.iter().all(|&peak| peak <= bytes + bytes / 20), "{form:?}: {peaks:?}");
        }
    }
}

#[test]
fn a_budget_leaves_the_optimiser_on_and_names_it_when_room_is_short() {
    take_turn();
    for form in FORMS {
        let expected = form.load().train_whole(&plain());
        let model = || Region::checkpoint("model");
        let tight = model().budget(expected.peaks[0] / 3);
        for (region, is_short) in [(model().auto_budget(), false), (tight, true)] {
            let actual = form.load().train_whole(&region);
            assert_eq!(difference(&expected.observations, &actual.observations), None, "{form:?}");
            assert_eq!(actual.advises_on_optimiser, is_short, "{form:?}");
        }
    }
}

#[test]
fn regions_around_blocks_are_bit_equal_in_less_memory() {
    take_turn();
    let checkpoint = || Region::checkpoint("block");
    let regions = [
        (checkpoint(), 0.35),
        (checkpoint().keep([Selector::Matmul]), 0.6),
        (checkpoint().group("blocks"), 0.35),
        (Region::swap("block"), 0.6),
    ];
    for form in FORMS {
        let expected = unoptimized(|| form.load().train_by_block(&plain()));
        for (region, share) in &regions {
            let case = format!("{form:?}, {region:?}");
            let Run { observations, peaks, .. } =
                unoptimized(|| form.load().train_by_block(region));
            assert_eq!(difference(&expected.observations, &observations), None, "{case}");
            let most = (share * expected.peaks[0] as f64) as u64;
            assert!(peaks.iter().all(|&peak| peak <= most), "{case}: {peaks:?}, {most}");
        }
    }
}

/// The peak is left open here: it depends on whether this libtorch fuses kernels.
#[test]
fn regions_around_optimised_blocks_give_the_plain_bits_call_for_call() {
    take_turn();
    for form in FORMS {
        let expected = form.load().train_by_block(&plain());
        for region in [Region::checkpoint("block"), Region::swap("block")] {
            let actual = form.load().train_by_block(&region);
            let found = difference(&expected.observations, &actual.observations);
            assert_eq!(found, None, "{form:?}, {region:?}");
        }
    }
}

#[test]
fn a_checkpoint_updates_the_modules_statistics_once() {
    take_turn();
    let evaluate = |region: Region| {
        let mut model = Form::Scripted.load();
        model.train_by_block(&region);
        model.module.set_eval();
        let output = model.module.forward_ts(&[Tensor::ones([4, 8], FLOAT)]).unwrap();
        [Observation::of("output", &output)]
    };
    assert_eq!(difference(&evaluate(plain()), &evaluate(Region::checkpoint("block"))), None);
}

#[test]
fn only_a_scripted_module_follows_set_eval() {
    take_turn();
    for form in FORMS {
        let mut module = CModule::load_data(&mut form.file()).unwrap();
        module.set_eval();
        let x = Tensor::randn([64, 8], FLOAT);
        let has_dropout = unoptimized(|| x.apply(&module) != x.apply(&module));
        assert_eq!(has_dropout, form == Form::Traced, "{form:?}");
    }
}

#[test]
fn a_wrapped_module_with_frozen_weights_passes_gradients_to_its_input() {
    take_turn();
    for form in FORMS {
        let run = |region: Region| {
            let module = CModule::load_data(&mut form.file()).unwrap();
            for (_, weight) in module.named_parameters().unwrap() {
                drop(weight.set_requires_grad(false));
            }
            let module = region.wrap(module);
            tch::manual_seed(0);
            let x = Tensor::randn(INPUT, FLOAT).requires_grad_(true);
            let ((), report) = remat::profile(|| x.apply(&module).sum(None).backward());
            ([Observation::of("gradient", &x.grad())], report.peak_bytes())
        };
        let (expected, plain_peak) = run(plain());
        let (actual, peak) = run(Region::checkpoint("frozen").budget(plain_peak / 3));
        assert_eq!(difference(&expected, &actual), None, "{form:?}");
        assert!(peak < plain_peak / 2, "{form:?}: {peak} of {plain_peak}");
    }
}

#[test]
fn a_report_names_the_layers_of_a_loaded_module() {
    take_turn();
    for form in FORMS {
        let (model, x) = (form.load(), Tensor::randn(INPUT, FLOAT));
        remat::name_weights(&model.store);
        allocate_gradients(&model.store);
        for _ in 0..STEPS {
            let step = || model.module.forward_ts(&[&x]).unwrap().square().mean(None).backward();
            let ((), report) = remat::profile(step);
            let text = report.to_string();
            let is_named = |row: &str| row.starts_with("saved") && row.contains("blocks_*_");
            assert!(text.lines().any(is_named), "{text}");
        }
    }
}

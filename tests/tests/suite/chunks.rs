//! `checkpoint_chunks` and `LinearCrossEntropy`.

use remat::{LinearCrossEntropy, Policy, Region, Report, checkpoint_chunks};
use remat_tests::oracle::{Case, Way};
use remat_tests::target::{FLOAT, Target, take_turn};
use tch::{Device, Kind, Reduction, Tensor};

const CLASSES: i64 = 500;
const WIDTH: i64 = 8;
const ROW_BYTES: u64 = 4 * CLASSES as u64;
const LABELS: (Kind, Device) = (Kind::Int64, Device::Cpu);
const REDUCTIONS: [Reduction; 3] = [Reduction::Mean, Reduction::Sum, Reduction::None];

/// Asserts that `program` gives the bits that it gives with its regions off. Returns the reports
/// with them off and on.
#[track_caller]
fn assert_bit_equal(target: Target, program: impl Fn(&Case)) -> [Report; 2] {
    let run = || Case::run(target, Way::Plain, &program);
    let plain = || Policy::off().scope(run);
    let ((expected, off), (profiled, on)) = (remat::profile(plain), remat::profile(run));
    for actual in [run(), profiled] {
        assert_eq!(target.fault(&expected, &actual, plain), None, "on {target:?}");
    }
    assert_eq!(target.take_violations(), [""; 0]);
    [off, on]
}

fn recomputed(report: &Report) -> u64 {
    report.regions().iter().map(|region| region.recomputed_bytes).sum()
}

fn on_cpu(tensor: &Tensor) -> Tensor {
    tensor.detach().to_device(Device::Cpu).to_kind(Kind::Double)
}

/// A loss of 3 x 37 positions, in chunks of 16 rows and a last one of 15.
#[derive(Clone, Copy, Debug)]
struct Setup {
    positions: &'static [i64],
    /// The flat positions from the first to the second are ignored, and every fifth other one.
    ignored: Option<[i64; 2]>,
    ignore_index: i64,
    smoothing: f64,
    reduction: Reduction,
    kind: Kind,
    has_bias: bool,
    is_tied: bool,
    is_frozen: bool,
    autocasts: bool,
}

const USUAL: Setup = Setup {
    positions: &[3, 37],
    ignored: None,
    ignore_index: -100,
    smoothing: 0.0,
    reduction: Reduction::Mean,
    kind: Kind::Float,
    has_bias: false,
    is_tied: false,
    is_frozen: false,
    autocasts: false,
};

impl Setup {
    /// The loss and the gradients, from remat or else from libtorch's loss of all the logits.
    fn run(self, case: &Case, in_chunks: bool) -> Vec<Tensor> {
        let variable = |shape: &[i64], trains| {
            case.variable((case.randn(shape) * 0.5).to_kind(self.kind).requires_grad_(trains))
        };
        let weight = variable(&[CLASSES, WIDTH], !self.is_frozen);
        let bias = self.has_bias.then(|| variable(&[CLASSES], !self.is_frozen));
        let input = variable(&[self.positions, &[WIDTH]].concat(), true);
        let labels = Tensor::randint(CLASSES, self.positions, LABELS);
        let mut hidden = input.tanh();
        if self.is_tied {
            hidden =
                &hidden + Tensor::embedding(&weight, &case.target.place(&labels), -1, false, false);
        }
        let targets = labels.flatten(0, -1).roll([1], [0]);
        if let Some([from, to]) = self.ignored {
            let _ = targets.slice(0, from, to, 1).fill_(self.ignore_index);
            let _ = targets.slice(0, 0, None, 5).fill_(self.ignore_index);
        }
        let targets = case.target.place(&targets.view(self.positions));

        let forward = || {
            if in_chunks {
                let head = LinearCrossEntropy::default().chunk_bytes(16 * ROW_BYTES);
                let head = head.ignore_index(self.ignore_index).label_smoothing(self.smoothing);
                let head = head.reduction(self.reduction);
                return head.loss(&hidden, &weight, bias.as_ref(), &targets).unwrap();
            }
            let kind = if self.kind == Kind::Double { Kind::Double } else { Kind::Float };
            let logits = hidden.linear(&weight, bias.as_ref()).to_kind(kind);
            let loss = logits.view([-1, CLASSES]).cross_entropy_loss(
                &targets.view([-1]),
                None::<Tensor>,
                self.reduction,
                self.ignore_index,
                self.smoothing,
            );
            if self.reduction == Reduction::None { loss.view(self.positions) } else { loss }
        };
        let loss = if self.autocasts { case.target.autocast(forward) } else { forward() };
        case.backward(loss.shallow_clone());
        let variables = [input, weight].into_iter().chain(bias);
        let trained = variables.filter(Tensor::requires_grad);
        std::iter::once(loss).chain(trained.map(|variable| variable.grad())).collect()
    }

    /// Each result is within `tolerance` of libtorch's, as a share of its largest element, and
    /// bit-equal to the same chunks without regions.
    #[track_caller]
    fn check(self, tolerance: f64) {
        take_turn();
        for target in Target::all() {
            let [whole, chunked] = [false, true].map(|in_chunks| {
                let mut results = Vec::new();
                Case::run(target, Way::Plain, |case| results = self.run(case, in_chunks));
                results
            });
            for (index, (whole, chunked)) in whole.iter().zip(&chunked).enumerate() {
                let context = format!("result {index} of {self:?} on {target:?}");
                assert_eq!(
                    (whole.size(), whole.kind()),
                    (chunked.size(), chunked.kind()),
                    "{context}"
                );
                let (whole, chunked) = (on_cpu(whole), on_cpu(chunked));
                let sizes = Vec::<f64>::try_from(whole.abs().flatten(0, -1)).unwrap();
                let margin = tolerance * sizes.into_iter().fold(0.0, f64::max);
                assert!(chunked.allclose(&whole, 0.0, margin, true), "{context}");
            }
            let [off, on] = assert_bit_equal(target, |case| drop(self.run(case, true)));
            if self.reduction != Reduction::None {
                assert_eq!(recomputed(&on), 0, "{self:?} on {target:?}\n{on}");
                continue;
            }
            let rows = self.positions.iter().product::<i64>() as u64;
            assert!(recomputed(&on) >= rows * ROW_BYTES, "{self:?} on {target:?}\n{on}");
            if rows > 100 {
                assert!(on.peak_bytes() + rows * ROW_BYTES / 3 < off.peak_bytes(), "{on}\n{off}");
            }
        }
    }
}

#[test]
fn the_loss_is_libtorchs_for_unequal_chunks_with_every_option() {
    // The second has two chunks in which every label is ignored.
    for ignored in [None, Some([10, 50])] {
        for reduction in REDUCTIONS {
            for (smoothing, has_bias) in [(0.0, false), (0.1, true), (1.0, false)] {
                Setup { ignored, reduction, smoothing, has_bias, ..USUAL }.check(1e-5);
            }
        }
    }
}

#[test]
fn a_class_can_be_the_ignored_label() {
    Setup { ignored: Some([96, 111]), ignore_index: 0, smoothing: 0.1, ..USUAL }.check(1e-5);
}

#[test]
fn with_no_label_to_count_the_loss_is_libtorchs() {
    for reduction in REDUCTIONS {
        for smoothing in [0.0, 0.1] {
            let setup = Setup { reduction, smoothing, has_bias: true, ..USUAL };
            Setup { ignored: Some([0, 111]), ..setup }.check(0.0);
            Setup { positions: &[3, 0], ..setup }.check(0.0);
        }
    }
}

#[test]
fn positions_have_any_rank() {
    for positions in [&[][..], &[1], &[17], &[2, 3, 7]] {
        Setup { positions, reduction: Reduction::None, ..USUAL }.check(1e-5);
    }
}

#[test]
fn weights_may_be_tied_or_frozen() {
    Setup { is_tied: true, ignored: Some([10, 50]), ..USUAL }.check(1e-5);
    Setup { is_frozen: true, has_bias: true, ..USUAL }.check(1e-5);
}

#[test]
fn other_precisions_are_as_close_as_their_rounding() {
    let setup = Setup { has_bias: true, ignored: Some([10, 50]), ..USUAL };
    Setup { kind: Kind::Double, ..setup }.check(1e-12);
    Setup { kind: Kind::Half, ..setup }.check(2e-3);
    Setup { kind: Kind::BFloat16, ..setup }.check(2e-2);
    Setup { autocasts: true, ..setup }.check(2e-2);
    Setup { autocasts: true, is_tied: true, ..setup }.check(2e-2);
}

#[test]
fn a_sum_too_large_for_half_precision_still_gives_its_mean() {
    take_turn();
    let zeros = |rows| Tensor::zeros([rows, WIDTH], (Kind::Half, Device::Cpu));
    let targets = Tensor::zeros([20_000], LABELS);
    let loss = LinearCrossEntropy::default().loss(&zeros(20_000), &zeros(CLASSES), None, &targets);
    assert!((loss.unwrap().double_value(&[]) - (CLASSES as f64).ln()).abs() < 1e-4);
}

#[test]
fn shifted_views_need_no_copy_by_the_caller_and_no_gradients() {
    take_turn();
    let (hidden, weight) =
        (Tensor::randn([3, 9, WIDTH], FLOAT), Tensor::randn([CLASSES, WIDTH], FLOAT));
    let tokens = Tensor::randint(CLASSES, [3, 9], LABELS);
    let (hidden, targets) = (hidden.narrow(1, 0, 8), tokens.narrow(1, 1, 8));
    let logits = hidden.linear(&weight, None::<Tensor>).flatten(0, 1);
    let whole = logits.cross_entropy_for_logits(&targets.flatten(0, 1));
    for bytes in [1, 5 * ROW_BYTES, u64::MAX] {
        let head = LinearCrossEntropy::default().chunk_bytes(bytes);
        let loss = tch::no_grad(|| head.loss(&hidden, &weight, None, &targets)).unwrap();
        assert!(loss.allclose(&whole, 1e-5, 0.0, false));
    }
}

const ROWS: i64 = 2048;
const ALL_LOGITS: u64 = ROWS as u64 * ROW_BYTES;

/// A small model whose logits dwarf the rest, with each row's loss in 32 checkpointed chunks.
fn model(case: &Case, around: &Region) {
    let (weight, input) = (case.weight(&[CLASSES, WIDTH]), case.weight(&[ROWS, WIDTH]));
    let targets = case.target.place(&Tensor::randint(CLASSES, [ROWS], LABELS));
    let head =
        LinearCrossEntropy::default().chunk_bytes(ALL_LOGITS / 32).reduction(Reduction::None);
    around.run(|| head.loss(&input.tanh(), &weight, None, &targets).unwrap().mean(None)).backward();
}

#[test]
fn only_one_chunks_logits_exist_at_a_time() {
    take_turn();
    for target in Target::all() {
        let [off, on] = assert_bit_equal(target, |case| model(case, &Region::named("model")));
        assert!(off.peak_bytes() > ALL_LOGITS && on.peak_bytes() < ALL_LOGITS / 5, "{on}\n{off}");
        let chunks = on.regions().iter().find(|region| region.name == "LinearCrossEntropy");
        assert_eq!(chunks.unwrap().calls, 32);
        assert!(on.to_string().contains("suite/chunks.rs:"), "{on}");
    }
}

#[test]
fn a_budget_decides_what_the_chunks_keep_with_no_warning() {
    take_turn();
    for target in Target::all() {
        let [tight, half, ample] = [ALL_LOGITS / 4, ALL_LOGITS / 2, 2 * ALL_LOGITS].map(|budget| {
            let around = Region::checkpoint("model").budget(budget);
            let [_, report] = assert_bit_equal(target, |case| model(case, &around));
            // The model's input, its weight and their gradients are outside the budget.
            let outside = (2 * 4 * (ROWS + CLASSES) * WIDTH + 8 * ROWS) as u64;
            assert!(report.peak_bytes() <= budget + outside, "{budget}\n{report}");
            report
        });
        assert!(recomputed(&tight) > recomputed(&half) && recomputed(&half) > 0, "{tight}\n{half}");
        assert_eq!(recomputed(&ample), 0, "{ample}");
        for report in [tight, half, ample] {
            assert!(report.warnings().is_empty(), "{report}");
            assert!(!report.to_string().contains("overlap"), "{report}");
        }
    }
}

#[test]
fn chunks_of_any_body_are_bit_equal_and_save_memory() {
    take_turn();
    for target in Target::all() {
        let [off, on] = assert_bit_equal(target, |case| {
            let (up, down) = (case.weight(&[WIDTH, 512]), case.weight(&[512, WIDTH]));
            let (x, scale) = (case.input(&[2, 250, WIDTH]), case.input(&[250, 1]));
            let body = |[x, scale]: [Tensor; 2]| {
                let wide = x.matmul(&up).gelu("none").dropout(0.1, true);
                wide.matmul(&down) * scale
            };
            case.backward(Tensor::cat(&checkpoint_chunks([&x, &scale], -2, 16, body).unwrap(), 1));
        });
        assert!(on.peak_bytes() < off.peak_bytes() / 3, "{on}\n{off}");
        assert_eq!((&*on.regions()[0].name, on.regions()[0].calls), ("checkpoint_chunks", 16));
        assert!(on.to_string().contains("suite/chunks.rs:"), "{on}");
    }
}

#[test]
fn pieces_come_in_order_and_the_last_may_be_shorter() {
    take_turn();
    let pieces = |length: i64, size| {
        let x = Tensor::arange(length, LABELS);
        checkpoint_chunks([&x], 0, size, |[x]| Vec::<i64>::try_from(x).unwrap()).unwrap()
    };
    assert_eq!(pieces(5, 2), [&[0, 1][..], &[2, 3], &[4]]);
    assert_eq!(pieces(2, 1), [[0], [1]]);
    assert_eq!(pieces(3, i64::MAX), [[0, 1, 2]]);
    assert_eq!(pieces(0, 4), [[0; 0]]);
}

#[test]
fn the_inputs_gradient_is_made_once_rather_than_for_each_piece() {
    take_turn();
    let x = Tensor::randn([64, 4096], FLOAT).requires_grad_(true);
    let sums = checkpoint_chunks([&x], 0, 1, |[x]| x.sum(Kind::Float)).unwrap();
    let report = remat::profile(|| Tensor::stack(&sums, 0).sum(Kind::Float).backward()).1;
    assert!(report.peak_bytes() < 64 * 4096 * 4 * 3 / 2, "{report}");
}

#[track_caller]
fn assert_error<T>(result: Result<T, remat::Error>, start: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.starts_with(start) && !message.contains("\\n"), "{message}");
}

#[test]
fn bad_arguments_of_checkpoint_chunks_are_named() {
    take_turn();
    let zeros = |shape: &[i64]| Tensor::zeros(shape, FLOAT);
    let x = zeros(&[4, 6]);
    let run = |other: Tensor, dim, size| checkpoint_chunks([&x, &other], dim, size, |_| panic!());
    assert_error::<Vec<()>>(run(zeros(&[4]), 0, 0), "`size` is 0");
    assert_error(run(zeros(&[4]), 0, -1), "`size` is -1");
    for dim in [2, -3, i64::MAX, i64::MIN] {
        assert_error(run(zeros(&[4]), dim, 2), &format!("`dim` is {dim}, but `inputs[0]`"));
    }
    assert_error(run(zeros(&[]), 0, 2), "`dim` is 0, but `inputs[1]` has the shape []");
    assert_error(run(zeros(&[3]), 0, 2), "`inputs[1]` has the length 3 in dimension 0");
    assert_error(run(Tensor::new(), 0, 2), "`inputs[1]` is an undefined tensor");
    assert_error(run(zeros(&[4]).to_sparse_sparse_dim(1), 0, 2), "`inputs[1]` cannot be split");
    assert_error(checkpoint_chunks([], 0, 2, |[]| ()), "`inputs` is empty");
}

#[test]
fn bad_arguments_of_the_loss_are_named() {
    take_turn();
    for target in Target::all() {
        let zeros = |shape: &[i64]| target.place(&Tensor::zeros(shape, FLOAT));
        let labels = |labels: &[i64]| target.place(&Tensor::from_slice(labels));
        let good = || [zeros(&[3, 4]), zeros(&[5, 4]), zeros(&[5]), labels(&[0, -100, 4])];
        let run = |head: LinearCrossEntropy, [hidden, weight, bias, targets]: [Tensor; 4]| {
            head.loss(&hidden, &weight, Some(&bias), &targets)
        };
        let head = LinearCrossEntropy::default;
        let with = |index: usize, tensor| {
            let mut arguments = good();
            arguments[index] = tensor;
            run(head(), arguments)
        };
        assert!(run(head(), good()).is_ok());
        assert_error(run(head().chunk_bytes(0), good()), "`chunk_bytes` is 0");
        for smoothing in [-0.1, 1.5, f64::NAN] {
            assert_error(run(head().label_smoothing(smoothing), good()), "`label_smoothing` is");
        }
        assert_error(run(head().reduction(Reduction::Other(7)), good()), "`reduction` is");
        assert_error(run(head().ignore_index(-1), good()), "`targets` holds -100");
        assert_error(with(3, labels(&[0, 5, 4])), "`targets` holds 5, which is neither a class");
        assert_error(with(3, labels(&[0, 1, -1])), "`targets` holds -1");

        assert_error(with(0, zeros(&[])), "`hidden` has the shape []");
        for shape in [&[4, 5][..], &[0, 4], &[4], &[1, 5, 4]] {
            assert_error(with(1, zeros(shape)), "`weight` has the shape");
        }
        assert_error(with(2, zeros(&[1])), "`bias` has the shape [1], but must be [5]");
        assert_error(with(3, labels(&[0, 1])), "`targets` has the shape [2], but must be [3]");
        assert_error(with(1, zeros(&[5, 4]).to_kind(Kind::Half)), "cannot apply `weight` (Half)");
        for (index, name) in ["hidden", "weight", "bias", "targets"].into_iter().enumerate() {
            assert_error(with(index, Tensor::new()), &format!("`{name}` is an undefined tensor"));
            let integers = good()[index].to_kind(Kind::Int);
            assert_error(with(index, integers), &format!("`{name}` is of the type Int,"));
            if target != Target::Cpu && index > 0 {
                let elsewhere = good()[index].to_device(Device::Cpu);
                assert_error(with(index, elsewhere), &format!("`{name}` is on cpu"));
            }
        }
    }
}

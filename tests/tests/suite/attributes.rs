//! What each attribute, key and builder does to a real step.

use remat::{Decision, Region, RegionReport, Report, ValueInfo, checkpoint, exclude, swap};
use remat_tests::oracle::{Case, Way, difference, swap_everything};
use remat_tests::target::{Target, take_turn};
use tch::nn::{self, Module};
use tch::{Device, Tensor};

use crate::side_effects::layer;

pub const VALUE: u64 = 32 * 32 * 4;

/// Profiles a function of an input and a weight, after checking its bits against `Policy::off`.
#[track_caller]
pub fn profile(forward: impl Fn(&Tensor, &Tensor) -> Tensor) -> Report {
    let program = |case: &Case| {
        let output = forward(&case.input(&[32, 32]), &case.weight(&[32, 32]));
        case.backward(output);
    };
    let run = || Case::run(Target::Cpu, Way::Plain, program);
    let (expected, (actual, report)) = (remat::Policy::off().scope(run), remat::profile(run));
    assert_eq!(difference(&expected, &actual), None);
    report
}

/// Values kept, recomputed and swapped.
fn counts(row: &RegionReport) -> [u64; 3] {
    [row.kept_bytes, row.recomputed_bytes, row.swapped_bytes].map(|bytes| bytes / VALUE)
}

struct Block;

impl Block {
    #[checkpoint(when = train)]
    fn forward(&self, x: &Tensor, weight: &Tensor, train: bool) -> Tensor {
        layer(x, weight)
    }
}

#[test]
fn when_switches_a_checkpoint() {
    take_turn();
    let [on, off] = [true, false].map(|train| profile(|x, w| Block.forward(x, w, train)));
    let (on, off) = (&on.regions()[0], &off.regions()[0]);
    assert_eq!(
        (on.name.as_str(), on.mode, counts(on)),
        ("Block::forward", "checkpoint", [1, 2, 0])
    );
    assert!(on.location.starts_with("tests/tests/suite/attributes.rs:"));
    assert_eq!((off.mode, counts(off)), ("off", [0, 0, 0]));
}

#[test]
fn keep_selects_by_family_operator_and_tag() {
    fn body(x: &Tensor, weight: &Tensor) -> Tensor {
        let hidden = layer(x, weight);
        remat::tag(&hidden, "hidden");
        hidden.cos()
    }
    #[checkpoint(keep = ["matmul"])]
    fn by_family(x: &Tensor, weight: &Tensor) -> Tensor {
        body(x, weight)
    }
    #[checkpoint(keep = ["op:aten::gelu", "tag:hidden"], name = "named")]
    fn by_name(x: &Tensor, weight: &Tensor) -> Tensor {
        body(x, weight)
    }
    take_turn();
    let (family, name) = (profile(by_family), profile(by_name));
    assert_eq!((counts(&family.regions()[0]), family.regions()[0].matmuls_rerun), ([2, 2, 0], 0));
    assert_eq!((counts(&name.regions()[0]), name.regions()[0].name.as_str()), ([3, 1, 0], "named"));
}

#[test]
fn decide_is_asked_before_keep_and_sees_the_value() {
    fn decide(value: &ValueInfo) -> Option<Decision> {
        assert_eq!(
            (value.shape(), value.kind(), value.bytes()),
            (&[32, 32][..], tch::Kind::Float, VALUE)
        );
        (value.operator() == "aten::mm" && value.tag() == Some("first"))
            .then_some(Decision::Recompute)
    }
    #[checkpoint(keep = ["matmul"], decide = decide)]
    fn forward(x: &Tensor, weight: &Tensor) -> Tensor {
        let first = x.matmul(weight);
        remat::tag(&first, "first");
        first.sin().matmul(weight).sin()
    }
    take_turn();
    assert_eq!(profile(forward).regions()[0].matmuls_rerun, 1);
}

#[test]
fn two_excludes_in_a_row_hold_nothing_between_them() {
    #[exclude]
    fn shift(x: &Tensor) -> Tensor {
        x + 1
    }
    #[checkpoint]
    fn forward(x: &Tensor, _: &Tensor) -> Tensor {
        shift(&shift(&(x * 2))).sin().cos()
    }
    take_turn();
    let report = profile(forward);
    let kept: u64 = report.regions().iter().map(|row| row.kept_bytes).sum();
    assert_eq!((kept, report.regions()[0].operators_rerun), (VALUE, 1), "{report}");
}

#[test]
fn swap_attributes_reach_their_groups() {
    #[swap(only = ["matmul"])]
    fn swapped(x: &Tensor, weight: &Tensor) -> Tensor {
        layer(x, weight)
    }
    #[checkpoint(swap = "default")]
    fn checkpointed(x: &Tensor, weight: &Tensor) -> Tensor {
        layer(x, weight)
    }
    #[swap(group = "other")]
    fn around(x: &Tensor, weight: &Tensor) -> Tensor {
        Block.forward(x, weight, true)
    }
    take_turn();
    let run = |block: fn(&Tensor, &Tensor) -> Tensor| {
        let chain = |x: &Tensor, w: &Tensor| (0..6).fold(x * 1, |x, _| block(&x, w));
        swap_everything("in_flight = 0\n[group.other]\nmin_size = 0\nin_flight = 0")
            .scope(|| profile(chain))
    };
    assert_eq!(counts(&run(swapped).regions()[0]), [13, 0, 5]);
    assert_eq!(counts(&run(checkpointed).regions()[0]), [1, 12, 5]);
    let report = run(around);
    assert_eq!(
        (report.groups()[0].name.as_str(), counts(&report.regions()[1])),
        ("other", [1, 12, 5])
    );
    assert!(report.warnings().is_empty());
}

#[test]
fn wrappers_keep_variable_names_and_save_memory() {
    take_turn();
    let store = nn::VarStore::new(Device::Cpu);
    let linear = |name| nn::linear(store.root() / name, 32, 32, Default::default());
    let wrapped = Region::checkpoint("a").wrap(nn::seq().add(linear("a")).add_fn(Tensor::sin));
    let dropout = nn::seq_t().add(linear("b")).add_fn_t(|x, train| x.dropout(0.5, train).sin());
    let wrapped_t = Region::checkpoint("b").wrap_t(dropout);
    let report = profile(|x, _| wrapped.forward(x).apply_t(&wrapped_t, true));
    assert_eq!(Vec::from_iter(report.regions().iter().map(counts)), [[1, 1, 0], [1, 2, 0]]);
    assert_eq!((wrapped.len(), wrapped_t.len()), (2, 2));
    let mut names = Vec::from_iter(store.variables().into_keys());
    names.sort();
    assert_eq!(names, ["a.bias", "a.weight", "b.bias", "b.weight"]);
}

#[test]
fn checkpoint_blocks_groups_blocks_and_rejects_bad_sizes() {
    take_turn();
    let calls = |size| {
        let report = profile(|x, w| {
            let step = |scale: &f64, (a, b): (Tensor, Tensor)| (layer(&(b * *scale), w), a);
            let (a, b) = remat::checkpoint_blocks(&[0.5; 5], size, (x * 1, x * 2), step).unwrap();
            a + b
        });
        report.regions().first().map(|row| (row.calls, counts(row)[1]))
    };
    assert_eq!(
        [None, Some(1), Some(2), Some(5)].map(calls),
        [None, Some((5, 15)), Some((3, 15)), Some((1, 15))]
    );
    for size in [0, 6] {
        let error =
            remat::checkpoint_blocks(&[(); 5], Some(size), (), |(), ()| panic!()).unwrap_err();
        assert!(error.to_string().contains(&format!("is {size}, but must be between 1 and")));
    }
}

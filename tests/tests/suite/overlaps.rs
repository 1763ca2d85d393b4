//! Overlaps that the check at compile time cannot see, which are found at run time.

use std::panic::{AssertUnwindSafe, catch_unwind};

use remat::{Policy, Region, Report, checkpoint};
use remat_tests::oracle::swap_everything;
use remat_tests::target::take_turn;
use tch::Tensor;
use tch::nn::Module;

use crate::attributes::profile;
use crate::child;
use crate::side_effects::layer;

#[derive(Debug)]
struct Block;

impl Module for Block {
    #[checkpoint]
    fn forward(&self, x: &Tensor) -> Tensor {
        x.sin().cos()
    }
}

struct Unannotated(Block);

impl Unannotated {
    fn forward(&self, x: &Tensor) -> Tensor {
        self.0.forward(x)
    }
}

struct Model<T>(T);

impl<T: Module> Model<T> {
    #[checkpoint]
    fn through_an_intermediate(&self, x: &Tensor) -> Tensor {
        Unannotated(Block).forward(x)
    }

    #[checkpoint]
    fn through_dyn(&self, x: &Tensor) -> Tensor {
        (&Block as &dyn Module).forward(x)
    }

    #[checkpoint]
    fn through_a_parameter(&self, x: &Tensor) -> Tensor {
        self.0.forward(x)
    }

    #[checkpoint]
    fn through_a_variable(&self, x: &Tensor) -> Tensor {
        let forward = Block::forward;
        forward(&Block, x)
    }

    #[checkpoint]
    fn through_a_macro(&self, x: &Tensor) -> Tensor {
        macro_rules! call {
            () => {
                Block.forward(x)
            };
        }
        call!()
    }

    #[checkpoint(when = x.dim() > 0)]
    fn through_a_branch(&self, x: &Tensor) -> Tensor {
        if x.dim() > 0 { Block.forward(x) } else { x.sin() }
    }

    #[checkpoint(allow_nested)]
    fn allowed(&self, x: &Tensor) -> Tensor {
        self.0.forward(x)
    }
}

#[track_caller]
fn assert_overlap(report: &Report, outer: &str, inner: &str) {
    let [warning] = report.warnings() else { panic!("{report}") };
    assert!(warning.starts_with("overlapping regions") && warning.contains("overlaps.rs:"));
    assert!(warning.contains(outer) && warning.contains(inner), "{warning}");
    assert!(report.to_string().contains("overlap: outer region"), "{report}");
}

#[test]
fn each_form_that_the_compiler_misses_is_found() {
    take_turn();
    let forms = [
        Model::through_an_intermediate,
        Model::through_dyn,
        Model::through_a_parameter,
        Model::through_a_variable,
        Model::through_a_macro,
        Model::through_a_branch,
    ];
    for form in forms {
        assert_overlap(
            &profile(|x, _| form(&Model(Block), x)),
            "`Model::through",
            "`Block::forward`",
        );
    }
    let wrapped = Region::checkpoint("wrapper").wrap(Block);
    assert_overlap(&profile(|x, _| wrapped.forward(x)), "`wrapper`", "`Block::forward`");
    assert!(profile(|x, _| Model(Block).allowed(x)).warnings().is_empty());
}

#[test]
fn each_cell_of_the_table_keeps_the_gradients() {
    take_turn();
    let kinds = |name| {
        [Region::checkpoint(name), Region::swap(name), Region::exclude(name), Region::named(name)]
    };
    for (row, outer) in kinds("outer").iter().enumerate() {
        for (column, inner) in kinds("inner").iter().enumerate() {
            let nested =
                |x: Tensor, w: &Tensor| outer.run(|| layer(&inner.run(|| layer(&x.sin(), w)), w));
            let report = swap_everything("")
                .scope(|| profile(|x, w| (0..3).fold(x * 1, |x, _| nested(x, w))));
            match (row, column) {
                (0, 0 | 1) | (1, 1) => assert_overlap(&report, "`outer`", "`inner`"),
                _ => assert!(report.warnings().is_empty(), "{report}"),
            }
        }
    }
}

#[test]
fn a_helper_shared_by_siblings_is_no_overlap() {
    take_turn();
    let [first, second] = [Region::checkpoint("first"), Region::checkpoint("second")];
    assert!(
        profile(|x, w| second.run(|| layer(&(x + 1), w)) + first.run(|| layer(x, w)))
            .warnings()
            .is_empty()
    );
}

#[test]
fn standard_error_gets_one_warning_for_each_pair() {
    if child::is_child() {
        let x = Tensor::from(1.0).requires_grad_(true);
        return (0..5).for_each(|_| {
            (Model(Block).through_dyn(&x) + Model(Block).through_a_variable(&x)).backward()
        });
    }
    let text = child::text(child::command().output(), true);
    assert_eq!(text.matches("remat: warning: overlapping regions").count(), 2, "{text}");
}

#[test]
fn a_policy_makes_an_overlap_fatal() {
    take_turn();
    let policy: Policy = "on_overlap = 'panic'".parse().unwrap();
    let overlap = || policy.scope(|| Model(Block).through_dyn(&Tensor::from(1.0)));
    let message =
        catch_unwind(AssertUnwindSafe(overlap)).unwrap_err().downcast::<String>().unwrap();
    assert!(message.contains("`Model::through_dyn`") && message.contains("`Block::forward`"));
    assert!(policy.scope(|| profile(|x, _| Model(Block).allowed(x))).warnings().is_empty());
}

#[test]
fn two_levels_hold_less_than_one() {
    take_turn();
    let peak = |outer: Region, inner: Region| {
        let stage = |x: Tensor, w: &Tensor| (0..8).fold(x, |x, _| inner.run(|| layer(&x, w)));
        profile(|x, w| (0..8).fold(x * 1, |x, _| outer.run(|| stage(x, w)))).peak_bytes()
    };
    let (on, off) = (|| Region::checkpoint("on").allow_nested(), || Region::named("off"));
    let [both, outer, inner] = [peak(on(), on()), peak(on(), off()), peak(off(), on())];
    assert!(10 * both < 8 * outer.min(inner), "{both}, {outer}, {inner}");
}

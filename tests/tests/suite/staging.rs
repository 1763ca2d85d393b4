//! Weights that are copied through one buffer, block after block.

use remat::{Region, Report};
use remat_tests::hazards::{Pointer, is_clear};
use remat_tests::target::{FLOAT, take_turn};
use tch::{Kind, TchError, Tensor};

use crate::missed_budgets::assert_within;

/// The peak under `torch.utils.checkpoint` in PyTorch 2.15, with the copy inside each block.
const PYTORCHS_PEAK: u64 = (206 << 20) / 100;

type Change<'a> = &'a dyn Fn(&Tensor, &Pointer);

#[derive(Clone, Copy, Default)]
struct Way<'a> {
    block: Option<&'a Region>,
    whole: Option<&'a Region>,
    is_copy_inside: bool,
    /// Given the buffer, after each copy into it.
    after_copy: Option<Change<'a>>,
    /// Given the stored weights, between forward and backward.
    after_forward: Option<Change<'a>>,
}

fn step(way: Way<'_>) -> (Result<Vec<Tensor>, TchError>, Report) {
    tch::manual_seed(0);
    let stored = (Tensor::randn([24, 256, 256], FLOAT) / 16_f64).to_kind(Kind::BFloat16);
    let mut slot = stored.get(0).copy();
    let pointers = [&slot, &stored].map(Pointer::to);
    let leaf = |shape: [i64; 2]| (Tensor::randn(shape, FLOAT) / 16_f64).requires_grad_(true);
    let [x, a, b] = [[64, 256], [256, 8], [8, 256]].map(leaf);
    remat::profile(|| {
        let whole = way.whole.map(Region::enter);
        let y = (0..24).fold(x.shallow_clone(), |x, index| {
            let early = way.block.filter(|_| way.is_copy_inside).map(Region::enter);
            slot.copy_(&stored.get(index));
            if let Some(change) = way.after_copy {
                change(&slot, &pointers[0]);
            }
            let _guard = early.or_else(|| way.block.map(Region::enter));
            &x + (x.matmul(&slot.to_kind(Kind::Float)) + x.matmul(&a).matmul(&b)).tanh()
        });
        let loss = y.sum(Kind::Float);
        drop((y, whole));
        if let Some(change) = way.after_forward {
            change(&stored, &pointers[1]);
        }
        loss.f_backward().map(|()| vec![x.grad(), a.grad(), b.grad()])
    })
}

#[test]
fn the_buffers_old_contents_are_made_again_from_their_source() {
    take_turn();
    let expected = step(Way::default()).0.unwrap();
    let (block, budget) = (Region::checkpoint("block"), (27 << 20) / 10);
    for is_copy_inside in [false, true] {
        let (actual, report) = step(Way { block: Some(&block), is_copy_inside, ..Way::default() });
        assert_eq!(actual.unwrap(), expected);
        assert!(100 * report.peak_bytes() <= 115 * PYTORCHS_PEAK, "{report}");
    }
    let whole = Region::checkpoint("model").budget(budget);
    for _ in 0..3 {
        let (actual, report) = step(Way { whole: Some(&whole), ..Way::default() });
        assert_eq!(actual.unwrap(), expected);
        assert_within(&report, budget);
    }
}

#[test]
fn a_change_of_the_buffer_or_of_the_source_gives_no_wrong_gradient() {
    take_turn();
    let block = Region::checkpoint("block");
    let seen = |tensor: &Tensor, _: &Pointer| drop(tensor.shallow_clone().neg_());
    let unseen = |_: &Tensor, pointer: &Pointer| drop(pointer.target().neg_());
    let changes = [
        (Way { after_copy: Some(&seen), ..Way::default() }, false),
        (Way { after_copy: Some(&unseen), ..Way::default() }, false),
        (Way { after_forward: Some(&seen), ..Way::default() }, false),
        (Way { after_forward: Some(&unseen), ..Way::default() }, true),
    ];
    for (index, (way, may_fail)) in changes.into_iter().enumerate() {
        match step(Way { block: Some(&block), ..way }).0 {
            Ok(actual) => assert_eq!(actual, step(way).0.unwrap(), "change {index}"),
            Err(error) => {
                assert!(may_fail && is_clear(&error.to_string()), "change {index}: {error}")
            }
        }
    }
}

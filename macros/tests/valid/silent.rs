//! Nestings that are no overlap, and overlaps that only the check at run time can be sure of.

use remat::tch::nn::Module;
use remat::tch::{Tensor, no_grad, no_grad_guard};
use remat::{check_overlap, checkpoint, exclude as opt_out, take_log};

struct Block;

#[check_overlap]
impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

#[check_overlap]
impl Block {
    /// `Option<Block>` has a method of this name too.
    #[checkpoint]
    fn is_some(&self) {}
}

struct Unannotated(Block);

impl Module for Unannotated {
    fn forward(&self, xs: &Tensor) -> Tensor {
        self.0.forward(xs)
    }
}

/// Its inherent method hides the checkpointed one.
struct Hidden;

#[check_overlap]
impl Module for Hidden {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

#[check_overlap]
impl Hidden {
    fn forward(&self, xs: &Tensor) -> Tensor {
        self.apply(&Block);
        xs.relu()
    }

    /// Not a tensor's `apply`.
    fn apply(&self, _: &Block) -> &Self {
        self
    }
}

struct Model<T> {
    block: Block,
    optional: Option<Block>,
    erased: Box<dyn Module>,
    child: T,
    fine_grained: bool,
}

#[check_overlap]
impl<T: Module> Model<T> {
    #[checkpoint]
    fn never_overlaps(&self, xs: &Tensor) {
        self.conditional();
        self.not_configured();
        self.excluded_under_another_name(xs);
        self.without_gradients(xs);
        no_grad(|| self.block.forward(xs));
        Hidden.apply(&self.block).forward(xs);
        let is_present = self.optional.is_some();
        assert!(is_present);
    }

    #[checkpoint(when = self.fine_grained)]
    fn conditional(&self) {}

    #[cfg_attr(all(unix, not(unix)), checkpoint)]
    fn not_configured(&self) -> bool {
        self.fine_grained
    }

    #[opt_out]
    fn excluded_under_another_name(&self, xs: &Tensor) {
        self.block.forward(xs);
    }

    fn without_gradients(&self, xs: &Tensor) {
        let _guard = no_grad_guard();
        self.block.forward(xs);
    }

    #[checkpoint]
    fn left_to_run_time(&self, xs: &Tensor) {
        Unannotated(Block).forward(xs);
        self.erased.forward(xs);
        self.child.forward(xs);
        forward(&self.block, xs);
        assert!(matches!(self.block.forward(xs), Tensor));
    }
}

fn forward(block: &Block, xs: &Tensor) -> Tensor {
    block.forward(xs)
}

struct Tree(Vec<Self>);

#[check_overlap]
impl Tree {
    #[checkpoint]
    fn root(&self) {
        self.even();
    }

    fn even(&self) {
        for child in &self.0 {
            child.odd();
            child.even();
        }
    }

    fn odd(&self) {
        for child in &self.0 {
            child.even();
        }
    }

    #[checkpoint]
    fn recursive_region(&self) {
        for child in &self.0 {
            child.recursive_region();
        }
    }
}

/// A callee's type holds a borrow that is local to its caller.
struct Holder<T>(Option<Box<T>>);

#[check_overlap]
impl<T> Holder<T> {
    fn len(&self) -> usize {
        self.0.iter().map(|inner| Holder(Some(Box::new(inner))).is_some()).map(usize::from).sum()
    }

    fn is_some(&self) -> bool {
        self.0.is_some()
    }

    #[checkpoint]
    fn root(&self) -> usize {
        self.len()
    }
}

struct View<'a, 'b, T>(&'a Holder<T>, &'b Block);

#[check_overlap]
impl<'a, T> View<'a, '_, T> {
    fn len(&self) -> usize {
        Holder(Some(Box::new(self.1))).len() + self.0.len()
    }

    fn inner(&self) -> &'a Holder<T> {
        View(self.0, &Block).len();
        self.0
    }
}

pub fn run() {
    Block.is_some();
    Tree(vec![Tree(Vec::new())]).root();
    Tree(Vec::new()).recursive_region();
    assert_eq!(View(&Holder(Some(Box::new(1))), &Block).inner().root(), 1);

    let model = Model {
        block: Block,
        optional: Some(Block),
        erased: Box::new(Block),
        child: Block,
        fine_grained: false,
    };
    model.never_overlaps(&Tensor);
    take_log();
    model.left_to_run_time(&Tensor);
    assert_eq!(take_log().matches("Checkpoint Block::forward").count(), 5);
}

use remat::tch::Tensor;
use remat::tch::nn::Module;
use remat::{check_overlap, checkpoint};

pub struct Block;

impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

type Boxed<T> = Box<T>;

pub struct Stage<T>(Block, T);

#[check_overlap]
impl<T> Module for Boxed<Stage<T>> {
    fn forward(&self, xs: &Tensor) -> Tensor {
        self.0.forward(xs)
    }
}

pub struct Model {
    pair: (Block, Block),
    stage: Box<Stage<u8>>,
    pinned: std::pin::Pin<Box<Block>>,
    flag: bool,
}

static SHARED: (Block,) = (Block,);

impl Model {
    #[checkpoint] // outer
    pub fn chosen(&self, xs: &Tensor) {
        if self.flag { &self.pair.0 } else { &self.pair.1 }.forward(xs);
    }

    #[checkpoint] // outer
    pub fn chosen_argument(&self, xs: &Tensor) {
        xs.apply(if self.flag { &self.pair.0 } else { &self.pair.1 });
    }

    #[checkpoint] // outer
    pub fn in_a_static(&self, xs: &Tensor) {
        SHARED.0.forward(xs);
    }

    #[checkpoint] // outer
    pub fn made_here(&self, xs: &Tensor) {
        xs.apply(&Block);
    }

    #[checkpoint] // outer
    pub fn tensor_behind_a_pointer(&self, xs: &Tensor) {
        std::rc::Rc::new(xs.relu()).apply(&self.pair.0);
    }

    #[checkpoint] // outer
    pub fn impl_on_an_alias(&self, xs: &Tensor) {
        self.stage.forward(xs);
    }

    #[checkpoint] // outer
    pub fn pinned(&self, xs: &Tensor) {
        self.pinned.forward(xs);
    }

    #[checkpoint] // outer
    pub fn in_a_condition(&self, xs: &Tensor) {
        if size_of_val(&self.pair.0.forward(xs)) > 0 && self.flag {}
    }

    #[checkpoint] // outer
    pub fn chain_of_lets(&self, xs: &Tensor) {
        if let Some(block) = Some(&self.pair.0)
            && let Some(xs) = Some(xs)
        {
            block.forward(xs);
        }
    }
}

fn main() {}

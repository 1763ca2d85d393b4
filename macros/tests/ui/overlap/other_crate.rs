use remat::checkpoint;
use remat::library::{self, Block, block, block as renamed};
use remat::tch::Tensor;
use remat::tch::nn::Module;

#[checkpoint] // outer
pub fn function(xs: &Tensor) -> Tensor {
    block(xs)
}

#[checkpoint] // outer
pub fn renamed_here(xs: &Tensor) -> Tensor {
    renamed(xs)
}

#[checkpoint] // outer
pub fn renamed_there(xs: &Tensor) -> Tensor {
    library::residual(xs)
}

pub trait Twice {
    fn twice(&self, xs: &Tensor) -> Tensor;
}

impl Twice for Block {
    #[checkpoint] // outer
    fn twice(&self, xs: &Tensor) -> Tensor {
        self.forward(&self.forward(xs))
    }
}

pub struct Model<'a> {
    encoder: &'a library::Encoder,
    head: Block,
    blocks: Vec<Block>,
}

impl Model<'_> {
    #[checkpoint] // outer
    pub fn field(&self, xs: &Tensor) -> Tensor {
        self.head.forward(xs)
    }

    #[checkpoint] // outer
    pub fn each_item(&self, xs: &Tensor) {
        for block in &self.blocks {
            block.forward(xs);
        }
    }

    #[checkpoint] // outer
    pub fn through_a_helper(&self, xs: &Tensor) -> Tensor {
        self.encoder.forward(xs)
    }
}

fn main() {}

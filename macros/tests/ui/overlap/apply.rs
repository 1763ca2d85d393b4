use remat::tch::Tensor;
use remat::tch::nn::Module;
use remat::checkpoint;

#[derive(Default)]
struct Block;

impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

pub struct Model {
    block: Block,
    optional: Option<Block>,
}

impl Model {
    #[checkpoint] // outer
    pub fn apply(&self, xs: &Tensor) -> Tensor {
        xs.apply(&self.block)
    }

    #[checkpoint] // outer
    pub fn apply_t(&self, xs: &Tensor) -> Tensor {
        xs.relu().apply_t(&self.block, true).relu()
    }

    #[checkpoint] // outer
    pub fn apply_opt(&self, xs: &Tensor) -> Tensor {
        (xs + xs.relu()).apply_opt(&self.optional)
    }

    #[checkpoint] // outer
    pub fn apply_opt_t(&self, xs: &Tensor) -> Tensor {
        xs.apply_opt_t(&self.optional, true)
    }
}

fn main() {}

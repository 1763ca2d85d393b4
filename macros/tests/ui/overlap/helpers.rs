use remat::tch::Tensor;
use remat::tch::nn::Module;
use remat::{check_overlap, checkpoint};

#[derive(Default)]
struct Block;

impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

mod stages {
    use remat::tch::{Tensor, nn};

    pub struct Stage(super::Block);

    #[remat::check_overlap]
    impl nn::Module for Stage {
        fn forward(&self, xs: &Tensor) -> Tensor {
            self.0.forward(xs)
        }
    }
}

pub struct Model {
    block: Block,
    stage: stages::Stage,
}

#[check_overlap]
impl Model {
    #[checkpoint] // outer
    pub fn method(&self, xs: &Tensor) -> Tensor {
        self.helper(xs)
    }

    #[checkpoint] // outer
    pub fn path(&self, xs: &Tensor) -> Tensor {
        Self::helper(self, xs)
    }

    pub fn helper(&self, xs: &Tensor) -> Tensor {
        self.block.forward(xs)
    }

    #[checkpoint] // outer
    pub fn intermediate(&self, xs: &Tensor) -> Tensor {
        Tensor::relu(&self.stage.forward(xs))
    }
}

fn main() {}

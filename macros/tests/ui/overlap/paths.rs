use remat::tch::Tensor;
use remat::tch::nn::{self, Module};
use remat::{check_overlap, checkpoint};

pub struct Block;

impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

#[check_overlap]
impl Block {
    pub fn run(&self) {
        self.forward(&Tensor);
    }
}

pub struct Stage<T>(Block, T);

#[check_overlap]
impl<T> Stage<T> {
    pub fn run(&self, xs: &Tensor) {
        self.0.forward(xs);
    }
}

pub struct Model {
    block: Block,
    boxed: Box<Block>,
    stage: Stage<u8>,
}

#[check_overlap]
impl Model {
    #[checkpoint] // outer
    pub fn through_the_type(&self, xs: &Tensor) {
        Block::forward(&self.block, xs);
    }

    #[checkpoint] // outer
    pub fn coerced(&self, xs: &Tensor) {
        Block::forward(&self.boxed, xs);
    }

    #[checkpoint] // outer
    pub fn without_arguments(&self, xs: &Tensor) {
        Stage::run(&self.stage, xs);
    }

    #[checkpoint] // outer
    pub fn with_arguments(&self, xs: &Tensor) {
        <Stage<_>>::run(&self.stage, xs);
    }

    #[checkpoint] // outer
    pub fn through_the_trait(&self, xs: &Tensor) {
        Module::forward(&self.block, xs);
    }

    #[checkpoint] // outer
    pub fn through_module_t(&self, xs: &Tensor) {
        nn::ModuleT::forward_t(&self.block, xs, true);
    }

    #[checkpoint] // outer
    pub fn qualified(&self, xs: &Tensor) {
        <Block as Module>::forward(&self.block, xs);
    }

    #[checkpoint] // outer
    pub fn inferred(&self, xs: &Tensor) {
        <_ as nn::Module>::forward(&self.block, xs);
    }

    #[checkpoint] // outer
    pub fn alias(&self, xs: &Tensor) {
        type Alias = Block;
        <Alias>::forward(&self.block, xs);
    }

    #[checkpoint] // outer
    pub fn apply(&self, xs: &Tensor) {
        Tensor::apply(xs, &self.block);
    }

    #[checkpoint] // outer
    pub fn as_a_function(&self, xs: &Tensor) {
        xs.relu();
        [&self.block].into_iter().for_each(Block::run);
    }

    #[checkpoint] // outer
    pub fn no_receiver(&self, xs: &Tensor) {
        Self::helper(&self.block, xs);
    }

    #[checkpoint] // outer
    pub fn own_name(&self, xs: &Tensor) {
        Model::helper(&self.block, xs);
    }

    pub fn helper(block: &Block, xs: &Tensor) {
        block.forward(xs);
    }
}

fn main() {}

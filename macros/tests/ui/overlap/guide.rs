use remat::checkpoint;
use remat::tch::{Tensor, nn};

pub struct Block(nn::Linear);

impl Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.apply(&self.0).relu()
    }
}

#[checkpoint] // outer
pub fn model(blocks: &[Block], xs: &Tensor) -> Tensor {
    blocks.iter().fold(xs.relu(), |xs, block| block.forward(&xs))
}

fn main() {}

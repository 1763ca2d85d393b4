//! Regions in a private module, one of which has its name.

use crate::checkpoint;
use crate::tch::Tensor;

pub struct Block;

impl Block {
    #[checkpoint(crate = crate)]
    pub fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

#[checkpoint(crate = crate)]
pub fn block(xs: &Tensor) -> Tensor {
    xs.relu()
}

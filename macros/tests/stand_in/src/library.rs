//! A model library, for calls that cross a crate boundary.

mod block;

pub use self::block::{Block, block, block as residual};
use crate::tch::Tensor;
use crate::tch::nn::Module;
use crate::{check_overlap, checkpoint};

#[derive(Default)]
pub struct Encoder {
    layers: Vec<PrivateLayer>,
}

#[check_overlap(crate = crate)]
impl Module for Encoder {
    fn forward(&self, xs: &Tensor) -> Tensor {
        self.layers.iter().fold(xs.relu(), |xs, layer| layer.forward(&xs))
    }
}

struct PrivateLayer;

impl PrivateLayer {
    #[checkpoint(crate = crate)]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

/// Its glob brings a region, which its own function hides.
pub mod plain {
    pub use super::block::*;

    pub fn block() {}
}

use remat::tch::Tensor;
use remat::tch::nn::Module;
use remat::{check_overlap, checkpoint};

pub struct Model<'a>(&'a remat::library::Encoder);

#[check_overlap]
impl<'a> Module for Model<'a> {
    #[checkpoint] // outer
    fn forward(&self, xs: &Tensor) -> Tensor {
        self.0.forward(xs)
    }
}

fn main() {}

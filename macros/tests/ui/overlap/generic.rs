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

struct Model<Head>(Block, Head);

impl<Head: Module> Module for Model<Head> {
    #[checkpoint] // outer
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.apply(&self.0).apply(&self.1)
    }
}

fn main() {
    Model(Block, Block).forward(&Tensor);
}

use remat::tch::Tensor;
use remat::tch::nn::Module;
use remat::checkpoint;

#[derive(Default)]
pub struct Block;

impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

/// A child that is one of several.
pub enum Choice {
    Block(Block),
    Skip,
}

pub struct Model {
    blocks: Vec<Block>,
    optional: Option<Block>,
    choice: Choice,
}

impl Model {
    #[checkpoint] // outer
    pub fn indexing(&self, xs: &Tensor) -> Tensor {
        self.blocks[0].forward(xs)
    }

    #[checkpoint] // outer
    pub fn chain(&self, xs: &Tensor) -> Tensor {
        self.blocks.first().unwrap().forward(xs)
    }

    #[checkpoint] // outer
    pub fn for_loop(&self, xs: &Tensor) -> Tensor {
        let mut xs = xs.relu();
        for block in &self.blocks {
            xs = block.forward(&xs);
        }
        xs
    }

    #[checkpoint] // outer
    pub fn fold(&self, xs: &Tensor) -> Tensor {
        self.blocks.iter().fold(xs.relu(), |xs, block| xs.apply(block))
    }

    #[checkpoint] // outer
    pub fn option(&self, xs: &Tensor) -> Tensor {
        if let Some(block) = &self.optional { block.forward(xs) } else { xs.relu() }
    }

    #[checkpoint] // outer
    pub fn variant(&self, xs: &Tensor) -> Tensor {
        let block = match &self.choice {
            Choice::Block(block) => block,
            Choice::Skip => unreachable!(),
        };
        block.forward(xs)
    }

    #[checkpoint] // outer
    pub fn map(&self, xs: &Tensor) -> Vec<Tensor> {
        assert!(!self.blocks.is_empty());
        self.blocks.iter().map(|block| block.forward(xs)).collect()
    }

    #[checkpoint] // outer
    pub fn option_map(&self, xs: &Tensor) -> Option<Tensor> {
        self.optional.as_ref().map(|block| block.forward(xs))
    }

    #[checkpoint] // outer
    pub fn inferred_late(&self, xs: &Tensor) {
        let mut previous = None;
        for _ in &self.blocks {
            xs.apply_opt(&previous);
            previous = Some(Block);
        }
    }
}

fn main() {}

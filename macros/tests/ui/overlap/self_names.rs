use remat::tch::Tensor;
use remat::tch::nn::Module;
use remat::checkpoint;

pub struct Block;

impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

pub trait Layer {
    fn run(&self, xs: &Tensor) -> Tensor;
}

pub struct Norm(Block);

impl Norm {
    const EPS: f64 = 1e-5;
    const N: usize = 1;
}

impl Module for Norm {
    #[checkpoint] // outer
    fn forward(&self, xs: &Tensor) -> Tensor {
        let _ = Self::EPS;
        self.0.forward(xs)
    }
}

impl Layer for Norm {
    #[checkpoint] // outer
    fn run(&self, xs: &Tensor) -> Tensor {
        assert!(Self::EPS > 0.0);
        let _ = [0; Self::N];
        self.0.forward(xs)
    }
}

pub enum Either {
    A,
    B,
    C { block: Block },
}

impl Module for Either {
    #[checkpoint] // outer
    fn forward(&self, xs: &Tensor) -> Tensor {
        match self {
            Self::A | Self::B => xs.relu(),
            Self::C { block } => block.forward(xs),
        }
    }
}

impl Layer for Either {
    #[checkpoint] // outer
    fn run(&self, xs: &Tensor) -> Tensor {
        assert!(!matches!(self, Self::A | Self::B));
        if let Self::C { block } = self { block.forward(xs) } else { xs.relu() }
    }
}

pub enum Tree {
    Leaf { block: Block },
    Branch(Box<Tree>),
}

impl Tree {
    fn deepest(&self) -> &Self {
        if let Self::Branch(child) = self { child.deepest() } else { self }
    }
}

impl Layer for Tree {
    #[checkpoint] // outer
    fn run(&self, xs: &Tensor) -> Tensor {
        match self.deepest() {
            Self::Leaf { block } => block.forward(xs),
            _ => xs.relu(),
        }
    }
}

fn main() {}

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

pub struct Model {
    blocks: Vec<Block>,
    stages: Vec<Vec<Block>>,
    optional: Option<Block>,
    pair: [Block; 2],
}

impl Model {
    #[checkpoint] // outer
    pub fn last(&self, xs: &Tensor) {
        self.blocks.last().map(|b| b.forward(xs));
    }

    #[checkpoint] // outer
    pub fn option_in_a_variable(&self, xs: &Tensor) {
        let first = self.blocks.first();
        first.map_or_else(|| xs.relu(), |b| b.forward(xs));
    }

    #[checkpoint] // outer
    pub fn fallback(&self, xs: &Tensor) {
        None.unwrap_or_else(|| self.pair[0].forward(xs));
    }

    #[checkpoint] // outer
    pub fn result(&self, xs: &Tensor) {
        let _ = self.optional.as_ref().ok_or(()).map(|b| b.forward(xs));
    }

    #[checkpoint] // outer
    pub fn array(&self, xs: &Tensor) {
        let _ = self.pair.each_ref().map(|b| b.forward(xs));
    }

    #[checkpoint] // outer
    pub fn iterator_in_a_variable(&self, xs: &Tensor) {
        let it = self.blocks.iter();
        it.fold(xs.relu(), |xs, b| b.forward(&xs));
    }

    #[checkpoint] // outer
    pub fn lazy_in_a_variable(&self, xs: &Tensor) {
        let outputs = self.blocks.iter().map(|b| b.forward(xs));
        let _: Vec<_> = outputs.collect();
    }

    #[checkpoint] // outer
    pub fn lazy_in_a_loop(&self, xs: &Tensor) {
        for _ in self.blocks.iter().map(|b| b.forward(xs)) {}
    }

    #[checkpoint] // outer
    pub fn extend(&self, xs: &Tensor) {
        Vec::new().extend(self.blocks.iter().map(|b| b.forward(xs)));
    }

    #[checkpoint] // outer
    pub fn zipped(&self, xs: &Tensor) {
        (0..2).zip(self.blocks.iter().map(|b| b.forward(xs))).count();
    }

    #[checkpoint] // outer
    pub fn nested(&self, xs: &Tensor) {
        self.stages.iter().flat_map(|s| s.iter().map(|b| b.forward(xs))).count();
    }

    #[checkpoint] // outer
    pub fn capturing_nothing(&self, xs: &Tensor) {
        self.stages.iter().fold(xs.relu(), |xs, s| s.iter().fold(xs, |xs, b| xs.apply(b)));
    }

    #[checkpoint] // outer
    pub fn other_source(&self, xs: &Tensor) {
        std::iter::once(&self.pair[0]).all(|b| size_of_val(&b.forward(xs)) == 0);
    }

    #[checkpoint] // outer
    pub fn chain_given_away(&self, xs: &Tensor) {
        let outputs;
        outputs = self.blocks.iter().map(|b| b.forward(xs)).rev();
        let run = || Iterator::count(outputs);
        run();
    }
}

fn main() {}

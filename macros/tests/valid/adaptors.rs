//! Closures given to methods that are named like adaptors, and iterators that the body never runs.

#![allow(clippy::iter_not_returning_iterator, clippy::redundant_closure_for_method_calls)]

use std::iter::Map;
use std::ops::Range;

use remat::tch::nn::Module;
use remat::tch::{Tensor, no_grad};
use remat::{check_overlap, checkpoint, take_log};

struct Block;

#[check_overlap]
impl Module for Block {
    #[checkpoint]
    fn forward(&self, xs: &Tensor) -> Tensor {
        xs.relu()
    }
}

#[derive(Clone, Copy)]
struct Words;

impl Words {
    fn iter(self) -> Self {
        self
    }

    fn get(self, _: usize) -> Self {
        self
    }

    fn map(self, function: fn(&str) -> usize) -> usize {
        function("abc")
    }

    fn and_then(self, function: for<'a> fn(&'a str, &str) -> &'a str) -> &'static str {
        function("abc", "d")
    }

    fn any<T>(self, value: T) -> T {
        value
    }

    fn fold<T>(self, function: impl Fn(T) -> usize, first: T) -> usize {
        function(first)
    }

    /// Never calls it.
    fn for_each(self, _: impl Fn(&Block) + Send + 'static) {}
}

type Squares = Map<Range<usize>, fn(usize) -> usize>;

struct Model(Vec<Block>);

#[check_overlap]
impl Model {
    #[checkpoint]
    fn own_methods(&self) -> usize {
        Words.iter().for_each(|block| {
            block.forward(&Tensor);
        });
        let trimmed = Words.get(0).and_then(|text, _| text.trim());
        let length = Words.iter().any(|text: &str| text.len());
        let later = Words.iter().fold(|text| text.len(), trimmed);
        Words.iter().map(|text| text.len()).pow(1) + length(&trimmed.repeat(0)) + later
    }

    fn closures(&self, rows: &[Vec<usize>]) -> Option<usize> {
        let squares: Squares = (0..3).map(|n: usize| n.pow(2));
        let mut seen = Vec::new();
        let total = rows.iter().flat_map(|row| row.iter().map(move |n| n + row.len())).fold(
            Vec::new(),
            |mut all, n| {
                seen.push(n.pow(1));
                all.push(n);
                all
            },
        );
        let pairs = total.iter().enumerate().filter(|&(index, &n)| index.pow(1) < n);
        let last =
            pairs.map(|(_, n)| -> Box<dyn Fn() -> usize + '_> { Box::new(move || *n) }).next_back();
        let parsed: Result<Vec<usize>, std::num::ParseIntError> =
            ["1"].iter().map(|text| Ok(text.trim().parse::<usize>()? + 1)).collect();
        let (sum, last) = (squares.sum::<usize>(), last?());
        parsed.ok().map_or_else(|| None, |all| Some(all.len() + sum + last + seen.len()))
    }

    #[checkpoint]
    fn returned<'a>(&'a self, xs: &'a Tensor) -> Box<dyn Iterator<Item = Tensor> + 'a> {
        let outputs = self.0.iter().map(move |block| block.forward(xs)).rev();
        Box::new(outputs)
    }

    #[checkpoint]
    fn never_run(&self, xs: &Tensor) -> usize {
        let frozen = self.0.iter().map(|block| block.forward(xs)).enumerate();
        let idle = self.0.iter().map(|block| block.forward(xs));
        let count = idle.len();
        no_grad(|| frozen.count());
        let idle = 0..count;
        idle.count()
    }

    /// These take a block, and are not its methods.
    #[checkpoint]
    fn other_functions(&self, xs: &Tensor) {
        Frozen::forward(&self.0[0], xs);
        <Frozen>::forward(&self.0[0], xs);
        self.0.iter().for_each(Frozen::skip);
    }
}

struct Frozen;

impl Frozen {
    fn forward(_: &Block, xs: &Tensor) -> Tensor {
        xs.relu()
    }

    fn skip(_: &Block) {}
}

pub fn run() {
    let model = Model(vec![Block]);
    assert_eq!(model.own_methods(), 6);
    assert_eq!(model.closures(&[vec![1, 2]]), Some(12));
    assert_eq!(model.never_run(&Tensor), 1);
    take_log();
    model.other_functions(&Tensor);
    assert_eq!(take_log(), "Checkpoint Model::other_functions, leave");
    assert_eq!(model.returned(&Tensor).count(), 1);
    assert_eq!(take_log(), "Checkpoint Model::returned, leave, Checkpoint Block::forward, leave");
}

//! The models that the tests and benchmarks measure. `bench/peer/stacks.py` has their twins.

use remat::Region;
use tch::nn::{self, ModuleT, Path, VarStore};
use tch::{Device, Kind, Tensor};

use crate::oracle::Observation;
use crate::target::{FLOAT, Target};

/// A stack of equal blocks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Workload {
    /// The number of blocks.
    pub depth: usize,
    /// The kind of block.
    pub block: Block,
    /// The input's shape.
    pub input: &'static [i64],
}

/// What one block does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Block {
    /// Two 3x3 convolutions with batch norm, and a skip.
    Residual,
    /// A pre-norm transformer block with explicit attention and dropout, of this many heads.
    Gpt(i64),
    /// The same with fused attention and no dropout.
    Fused(i64),
}

/// A residual network.
pub const RES: Workload = Workload { depth: 12, block: Block::Residual, input: &[16, 32, 32, 32] };
/// A transformer with explicit attention.
pub const GPT: Workload = Workload { depth: 12, block: Block::Gpt(4), input: &[4, 256, 256] };
/// A transformer with fused attention.
pub const SDPA: Workload = Workload { block: Block::Fused(4), ..GPT };
/// A deep transformer of very small operators.
pub const TINY: Workload = Workload { depth: 48, block: Block::Gpt(2), input: &[2, 16, 32] };

/// The lengths of batches that differ from step to step, for [`SDPA`].
pub const LENGTHS: [i64; 8] = [131, 203, 97, 256, 180, 241, 150, 222];

/// A workload's weights and input.
pub struct Model {
    /// Its weights and buffers.
    pub store: VarStore,
    /// What each step starts from.
    pub input: Tensor,
    blocks: Vec<Box<dyn ModuleT>>,
}

impl Workload {
    /// Builds it from a fixed seed, with its gradients allocated.
    pub fn build(&self, target: Target) -> Model {
        tch::manual_seed(0);
        let store = VarStore::new(Device::Cpu);
        let block = |index| -> Box<dyn ModuleT> {
            let path = store.root() / index;
            match self.block {
                Block::Residual => Box::new(residual(&path, self.input[1])),
                Block::Gpt(heads) => Box::new(transformer(&path, self.input, heads, Some(target))),
                Block::Fused(heads) => Box::new(transformer(&path, self.input, heads, None)),
            }
        };
        let blocks = (0..self.depth).map(block).collect();
        target.adopt(&store);
        let input = target.place(&Tensor::randn(self.input, FLOAT));
        allocate_gradients(&store);
        Model { store, input, blocks }
    }
}

/// Gives each weight a gradient of zeros, so that a step's peak counts activations alone.
pub fn allocate_gradients(store: &VarStore) {
    for mut weight in store.trainable_variables() {
        (&weight * 1).sum(Kind::Float).backward();
        weight.zero_grad();
    }
}

/// A model's buffers, weights and gradients.
pub fn observe(store: &VarStore) -> Vec<Observation> {
    let mut variables = Vec::from_iter(store.variables());
    variables.sort_by(|a, b| a.0.cmp(&b.0));
    let both = |(name, v): &(String, Tensor)| [v, &v.grad()].map(|t| Observation::of(name, t));
    variables.iter().flat_map(both).collect()
}

impl Model {
    /// The loss, with each block in the region that `region` gives for its index.
    pub fn forward<'a>(&self, region: impl Fn(usize) -> Option<&'a Region>) -> Tensor {
        let mut x = self.input.shallow_clone();
        for (index, block) in self.blocks.iter().enumerate() {
            let _guard = region(index).map(Region::enter);
            x = block.forward_t(&x, true);
        }
        x.square().mean(Kind::Float)
    }

    /// Gives a transformer with fused attention a new input on the CPU, of this length.
    pub fn set_length(&mut self, length: i64) {
        let (batch, _, width) = self.input.size3().unwrap();
        self.input = Tensor::randn([batch, length, width], FLOAT);
    }

    /// Forward and backward, with each block in `region`.
    pub fn step(&self, region: Option<&Region>) {
        self.forward(|_| region).backward();
    }
}

fn residual(path: &Path, width: i64) -> impl ModuleT + use<> {
    let config = nn::ConvConfig { padding: 1, bias: false, ..Default::default() };
    let [first, second] = ["conv1", "conv2"].map(|n| nn::conv2d(path / n, width, width, 3, config));
    let norms = ["norm1", "norm2"].map(|n| nn::batch_norm2d(path / n, width, Default::default()));
    nn::func_t(move |x, train| {
        let y = x.apply(&first).apply_t(&norms[0], train).relu();
        let y = y.apply(&second).apply_t(&norms[1], train);
        (x + y).relu()
    })
}

/// With `explicit`, attention is written out, with its mask on that device.
fn transformer(
    path: &Path,
    input: &[i64],
    heads: i64,
    explicit: Option<Target>,
) -> impl ModuleT + use<> {
    let &[batch, length, width] = input else { panic!("the input must have three dimensions") };
    let linear = |name, from, to| nn::linear(path / name, from, to, Default::default());
    let norms =
        ["norm1", "norm2"].map(|n| nn::layer_norm(path / n, vec![width], Default::default()));
    let (qkv, out) = (linear("qkv", width, 3 * width), linear("out", width, width));
    let (up, down) = (linear("up", width, 4 * width), linear("down", 4 * width, width));
    let future = Tensor::ones([length, length], (Kind::Bool, Device::Cpu)).triu(1);
    let future = explicit.map(|target| target.place(&future));
    let dropout = if future.is_some() { 0.1 } else { 0.0 };

    let attend = move |x: &Tensor| {
        let parts = x.apply(&qkv).view([batch, -1, 3, heads, width / heads]);
        let [q, k, v] = <[Tensor; 3]>::try_from(parts.permute([2, 0, 3, 1, 4]).unbind(0)).unwrap();
        let mixed = match &future {
            Some(future) => {
                let mut scores = q.matmul(&k.transpose(-1, -2));
                scores = &scores * ((width / heads) as f64).powf(-0.5);
                scores = scores.masked_fill(future, f64::NEG_INFINITY);
                scores = scores.softmax(-1, None);
                scores.dropout(dropout, true).matmul(&v)
            }
            None => remat_examples::fused_attention([&q, &k, &v], None, 0.0, true),
        };
        mixed.transpose(1, 2).reshape([batch, -1, width]).apply(&out)
    };
    nn::func_t(move |x, train| {
        let x = x + attend(&x.apply(&norms[0])).dropout(dropout, train);
        let hidden = x.apply(&norms[1]).apply(&up).gelu("none");
        x + hidden.apply(&down).dropout(dropout, train)
    })
}

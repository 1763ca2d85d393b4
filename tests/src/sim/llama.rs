//! A miniature of a 1B-parameter Llama on an H100: a KiB here stands for a MiB there.

use remat::Region;
use tch::nn::{self, Module, Path, VarStore};
use tch::{Device, Kind, Tensor};

use super::{Rates, clock, memory, reset_peak, to_device};
use crate::native::libtorch_version;
use crate::target::{FLOAT, Target};
use crate::workloads::allocate_gradients;

const BATCH: i64 = 2;
const LENGTH: i64 = 64;
const WIDTH: i64 = 64;
const HEADS: i64 = 8;
const HEAD: i64 = WIDTH / HEADS;
const HIDDEN: i64 = 176;
const CLASSES: i64 = 1000;
/// Norms and the loss use twice the width, as the original's go from bfloat16 to float.
const WIDE: Kind = Kind::Double;

/// The model and one batch, on device 0.
pub struct Llama {
    /// Its weights.
    pub store: VarStore,
    tokens: Tensor,
    labels: Tensor,
    embedding: nn::Embedding,
    blocks: Vec<Box<dyn Module>>,
    head: Box<dyn Module>,
}

impl Llama {
    /// The original's number of blocks.
    pub const DEPTH: usize = 22;

    /// How many times smaller its activations are.
    pub const SCALE: u64 = 1024;

    /// An H100 in bfloat16, slowed so that an operator takes as long as the original's does.
    /// A product here has a 64th of the rows, and a 32nd of each other side.
    pub const RATES: Rates = Rates {
        flops: 767e12 / (64.0 * 32.0 * 32.0),
        memory: Rates::H100.memory / Self::SCALE as f64,
        link: Rates::H100.link / Self::SCALE as f64,
        launch: Rates::H100.launch,
    };

    /// Builds it from a fixed seed, with its gradients allocated.
    pub fn new(depth: usize) -> Self {
        let model = Self::without_gradients(depth);
        allocate_gradients(&model.store);
        model
    }

    /// As it is before its first step.
    pub fn without_gradients(depth: usize) -> Self {
        tch::manual_seed(0);
        let store = VarStore::new(Device::Cpu);
        let root = store.root();
        let embedding = nn::embedding(&root / "embedding", CLASSES, WIDTH, Default::default());
        let angles = Tensor::rand([LENGTH, HEAD], FLOAT);
        let blocks = (0..depth).map(|index| block(&(&root / index), &angles)).collect();
        let (norm, out) = (norm(&root, "norm"), linear(&root, "out", WIDTH, CLASSES));
        let head = Box::new(nn::func(move |x| x.apply(&norm).apply(&out)));
        let draw = || Tensor::randint(CLASSES, [BATCH * LENGTH], (Kind::Int64, Device::Cpu));
        let (tokens, labels) = (to_device(&draw(), 0), to_device(&draw(), 0));
        Target::Simulated.adopt(&store);
        Self { store, tokens, labels, embedding, blocks, head }
    }

    /// The loss, with each block in the region that `region` gives for its index.
    pub fn forward<'a>(&self, region: impl Fn(usize) -> Option<&'a Region>) -> Tensor {
        let mut x = self.tokens.apply(&self.embedding);
        for (index, block) in self.blocks.iter().enumerate() {
            let _guard = region(index).map(Region::enter);
            x = block.forward(&x);
        }
        self.head.forward(&x).to_kind(WIDE).cross_entropy_for_logits(&self.labels)
    }

    /// Forward and backward, with the whole of forward in `region`.
    pub fn step(&self, region: Option<&Region>) {
        let guard = region.map(Region::enter);
        let loss = self.forward(|_| None);
        drop(guard);
        loss.backward();
    }

    /// The virtual seconds of a [`step`](Self::step), and its peak above what was allocated before.
    pub fn measure(&self, region: Option<&Region>) -> (f64, u64) {
        let (start, idle) = (clock(), memory(0).current);
        reset_peak(0);
        self.step(region);
        (clock() - start, (memory(0).peak - idle) as u64)
    }
}

fn linear(path: &Path, name: &str, from: i64, to: i64) -> nn::Linear {
    nn::linear(path / name, from, to, nn::LinearConfig { bias: false, ..Default::default() })
}

fn norm(path: &Path, name: &str) -> impl Module + use<> {
    let weight = path.ones(name, &[WIDTH]);
    nn::func(move |x| {
        let x = x.to_kind(WIDE);
        (&x * (x.square().mean_dim(-1, true, None) + 1e-5).rsqrt()).to_kind(Kind::Float) * &weight
    })
}

fn block(path: &Path, angles: &Tensor) -> Box<dyn Module> {
    let norms = ["norm1", "norm2"].map(|name| norm(path, name));
    let [query, out] = ["query", "out"].map(|name| linear(path, name, WIDTH, WIDTH));
    let [key, value] = ["key", "value"].map(|name| linear(path, name, WIDTH, HEAD));
    let [gate, up] = ["gate", "up"].map(|name| linear(path, name, WIDTH, HIDDEN));
    let down = linear(path, "down", HIDDEN, WIDTH);
    let (cos, sin) = (to_device(&angles.cos(), 0), to_device(&angles.sin(), 0));

    let rotate = move |x: Tensor| {
        let halves = x.chunk(2, -1);
        &x * &cos + Tensor::cat(&[&halves[1].neg(), &halves[0]], -1) * &sin
    };
    let attend = move |x: Tensor| {
        let heads = |layer| x.apply(layer).view([BATCH, LENGTH, -1, HEAD]).transpose(1, 2);
        let (q, k, v) = (rotate(heads(&query)), rotate(heads(&key)), heads(&value));
        // Before libtorch 2.9, this kernel takes as many keys as queries, and does not check.
        let [k, v] = [k, v].map(|x| if libtorch_version() < (2, 9) { x.expand_as(&q) } else { x });
        // tch 0.17 cannot leave the mask out.
        let mask = (libtorch_version() < (2, 5))
            .then(|| k.detach().as_strided([1, LENGTH], [0, 0], None).zeros_like());
        // The one fused attention that has a backward on this device.
        let (mixed, _) = Tensor::internal_scaled_dot_product_flash_attention_for_cpu(
            &q, &k, &v, 0.0, true, mask, None,
        );
        mixed.transpose(1, 2).reshape([-1, WIDTH]).apply(&out)
    };
    Box::new(nn::func(move |x| {
        let x = x + attend(x.apply(&norms[0]));
        let normed = x.apply(&norms[1]);
        x + (normed.apply(&gate).silu() * normed.apply(&up)).apply(&down)
    }))
}

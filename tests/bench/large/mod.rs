//! Models of the size that is trained on a GPU. `peer/large.py` has their PyTorch twins.
//!
//! No budget can drop a value that the program holds, so forward lets go of each when Python would.

mod gpt2;
mod llama;
pub mod lora;

use anyhow::{Result, bail};
use remat_tests::target::FLOAT;
use serde_json::{Value, json};
use tch::nn::{Init, Path, VarStore};
use tch::vision::resnet;
use tch::{Device, Kind, Tensor};

pub const NAMES: [&str; 4] = ["llama1b", "gpt2", "small", "resnet50"];

const WEIGHTS: Init = Init::Randn { mean: 0.0, stdev: 0.02 };

/// A model and its input, both on the CPU. Each block is a region named `block`.
pub struct Model {
    /// What `peer/main.py` needs to build the twin.
    pub description: Value,
    pub input: Tensor,
    /// Whether `loss` is to run under autocast to bfloat16.
    pub is_mixed: bool,
    pub loss: Box<dyn Fn(&Tensor) -> Tensor>,
}

/// The sizes of a language model.
#[derive(Clone, Copy)]
struct Shape {
    depth: usize,
    width: i64,
    heads: i64,
    classes: i64,
    batch: i64,
    length: i64,
}

const LLAMA1B: Shape =
    Shape { depth: 22, width: 2048, heads: 32, classes: 32_000, batch: 4, length: 2048 };
const GPT2: Shape =
    Shape { depth: 24, width: 1024, heads: 16, classes: 50_304, batch: 16, length: 1024 };
const SMALL: Shape =
    Shape { depth: 48, width: 256, heads: 4, classes: 1024, batch: 4, length: 128 };

impl Shape {
    fn shrunk(self) -> Self {
        let (depth, heads) = (self.depth / 4, self.heads.min(16));
        Self { depth, width: 4 * heads, heads, classes: 64, batch: 8, length: 32 }
    }

    fn tokens(&self) -> Tensor {
        Tensor::randint(self.classes, [self.batch, self.length], (Kind::Int64, Device::Cpu))
    }
}

/// Builds one of [`NAMES`]. With `shrink`, it has the same operators and suits a CPU.
pub fn build(name: &str, store: &mut VarStore, shrink: bool) -> Result<Model> {
    let sized = |shape: Shape| if shrink { shape.shrunk() } else { shape };
    Ok(match name {
        "llama1b" => llama::build(store, sized(LLAMA1B)),
        "gpt2" => gpt2::build(&store.root(), sized(GPT2)),
        "small" => gpt2::build(&store.root(), sized(SMALL)),
        "resnet50" if shrink => resnet50(&store.root(), 2, 32),
        "resnet50" => resnet50(&store.root(), 256, 224),
        _ => bail!("there is no model `{name}`"),
    })
}

/// tch's own, which has no regions inside.
fn resnet50(path: &Path, batch: i64, side: i64) -> Model {
    let network = resnet::resnet50(path, 1000);
    Model {
        description: json!({ "twin": "resnet50" }),
        input: Tensor::randn([batch, 3, side, side], FLOAT),
        is_mixed: true,
        loss: Box::new(move |x| {
            x.apply_t(&network, true).to_kind(Kind::Float).square().mean(Kind::Float)
        }),
    }
}

fn project(x: &Tensor, weight: &Tensor) -> Tensor {
    x.linear(weight, None::<Tensor>)
}

/// Causal attention, where keys and values may have fewer heads than queries.
fn attend([q, k, v]: [Tensor; 3], dropout: f64) -> Tensor {
    remat_examples::fused_attention([&q, &k, &v], None, dropout, true).transpose(1, 2).flatten(2, 3)
}

/// The cross-entropy of all the logits at once, in float.
fn token_loss(hidden: &Tensor, head: &Tensor, tokens: &Tensor) -> Tensor {
    let logits = project(&hidden.flatten(0, 1), head).to_kind(Kind::Float);
    logits.cross_entropy_for_logits(&tokens.flatten(0, 1))
}

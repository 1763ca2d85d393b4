//! A Llama in bfloat16, with RMSNorm and the rotation written out.

use remat::Region;
use remat_tests::target::FLOAT;
use serde_json::json;
use tch::nn::{Path, VarStore};
use tch::{Kind, Tensor};

use super::{Model, Shape, WEIGHTS, attend, project, token_loss};

const HEADS_FOR_EACH_KEY: i64 = 8;

struct Block {
    norms: [Tensor; 2],
    qkv: [Tensor; 3],
    out: Tensor,
    gate: Tensor,
    up: Tensor,
    down: Tensor,
}

/// The angles' cosines and sines, by position and by a head's feature.
pub(super) struct Rotation {
    pub cos: Tensor,
    pub sin: Tensor,
}

pub fn build(store: &mut VarStore, shape: Shape) -> Model {
    let root = store.root();
    let [table, head] =
        ["tokens", "head"].map(|name| root.var(name, &[shape.classes, shape.width], WEIGHTS));
    let blocks = Vec::from_iter((0..shape.depth).map(|index| Block::new(&(&root / index), shape)));
    let (norm, rotation) = (root.ones("norm", &[shape.width]), Rotation::new(&root, shape));
    store.bfloat16();
    let region = Region::named("block");
    let loss = move |tokens: &Tensor| {
        let mut x = Tensor::embedding(&table, tokens, -1, false, false);
        for block in &blocks {
            x = region.run(|| block.forward(&x, &rotation));
        }
        x = rms_norm(&x, &norm);
        token_loss(&x, &head, tokens)
    };
    Model {
        description: json!({ "twin": "llama", "depth": shape.depth }),
        input: shape.tokens(),
        is_mixed: false,
        loss: Box::new(loss),
    }
}

pub(super) fn rms_norm(x: &Tensor, weight: &Tensor) -> Tensor {
    let mut y = x.to_kind(Kind::Float);
    let scale = (y.pow_tensor_scalar(2).mean_dim(-1, true, None) + 1e-5).rsqrt();
    y = &y * scale;
    y = y.to_kind(x.kind());
    y * weight
}

impl Rotation {
    pub fn new(path: &Path, shape: Shape) -> Self {
        let half = shape.width / shape.heads / 2;
        let rates = (Tensor::arange(half, FLOAT) * (-f64::ln(10_000.0) / half as f64)).exp();
        let angles = Tensor::arange(shape.length, FLOAT).outer(&rates).repeat([1, 2]);
        let buffer = |name, values: Tensor| {
            let mut buffer = path.zeros_no_train(name, &values.size());
            buffer.copy_(&values);
            buffer
        };
        Self { cos: buffer("cos", angles.cos()), sin: buffer("sin", angles.sin()) }
    }
}

pub(super) fn rotate(x: Tensor, cos: &Tensor, sin: &Tensor) -> Tensor {
    let (straight, half) = (&x * cos, x.size()[3] / 2);
    let turned = Tensor::cat(&[-x.narrow(3, half, half), x.narrow(3, 0, half)], 3);
    straight + turned * sin
}

impl Block {
    fn new(path: &Path, Shape { width, .. }: Shape) -> Self {
        let (keys, hidden) = (width / HEADS_FOR_EACH_KEY, width * 11 / 4);
        let weight = |name, from, to| path.var(name, &[to, from], WEIGHTS);
        Self {
            norms: ["norm1", "norm2"].map(|name| path.ones(name, &[width])),
            qkv: [("q", width), ("k", keys), ("v", keys)].map(|(name, to)| weight(name, width, to)),
            out: weight("out", width, width),
            gate: weight("gate", width, hidden),
            up: weight("up", width, hidden),
            down: weight("down", hidden, width),
        }
    }

    fn attention(&self, x: Tensor, rotation: &Rotation) -> Tensor {
        let heads = [x.size()[0], x.size()[1], -1, rotation.cos.size()[1]];
        let [q, k, v] = self.qkv.each_ref().map(|w| project(&x, w).view(heads).transpose(1, 2));
        let [q, k] = [q, k].map(|it| rotate(it, &rotation.cos, &rotation.sin));
        project(&attend([q, k, v], 0.0), &self.out)
    }

    fn forward(&self, x: &Tensor, rotation: &Rotation) -> Tensor {
        let x = x + self.attention(rms_norm(x, &self.norms[0]), rotation);
        let mut hidden = rms_norm(&x, &self.norms[1]);
        let gate = project(&hidden, &self.gate).silu();
        hidden = gate * project(&hidden, &self.up);
        x + project(&hidden, &self.down)
    }
}

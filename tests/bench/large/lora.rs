//! The Llama with frozen weights and LoRA on each projection, for very long sequences. All that treats
//! each token alone runs in pieces. `peer/longest.py` has its twin.

use remat::{LinearCrossEntropy, checkpoint, checkpoint_chunks};
use tch::nn::{Path, VarStore};
use tch::{Device, Kind, Tensor};

use super::llama::{Rotation, rms_norm, rotate};
use super::{Shape, WEIGHTS, attend, project};

const LLAMA8B: Shape =
    Shape { depth: 32, width: 4096, heads: 32, classes: 128_256, batch: 1, length: 0 };
const KEYS: i64 = 1024;
const HIDDEN: i64 = 14_336;
const RANK: i64 = 16;
/// In tokens.
const PIECE: i64 = 32_768;

pub struct Llama {
    pub store: VarStore,
    tokens: Tensor,
    table: Tensor,
    head: Tensor,
    norm: Tensor,
    rotation: Rotation,
    blocks: Vec<Block>,
}

struct Block {
    norms: [Tensor; 2],
    qkv: [Adapted; 3],
    out: Adapted,
    gate: Adapted,
    up: Adapted,
    down: Adapted,
}

struct Adapted {
    frozen: Tensor,
    factors: [Tensor; 2],
}

fn frozen(shape: &[i64], device: Device) -> Tensor {
    Tensor::empty(shape, (Kind::BFloat16, device)).normal_(0.0, 0.02)
}

impl Llama {
    pub fn new(length: i64, device: Device) -> Self {
        let (shape, mut store) = (Shape { length, ..LLAMA8B }, VarStore::new(device));
        let root = store.root();
        let blocks = Vec::from_iter((0..shape.depth).map(|index| Block::new(&(&root / index))));
        let rotation = Rotation::new(&root, shape);
        store.bfloat16();
        let [table, head] = [(); 2].map(|()| frozen(&[shape.classes, shape.width], device));
        let (tokens, norm) = (shape.tokens().to(device), frozen(&[shape.width], device));
        Self { store, tokens, table, head, norm, rotation, blocks }
    }

    #[checkpoint(budget = "auto", swap = "default")]
    pub fn loss(&self) -> Result<Tensor, remat::Error> {
        let mut x = Tensor::embedding(&self.table, &self.tokens, -1, false, false);
        for block in &self.blocks {
            x = block.forward(x, &self.rotation)?;
        }
        x = Tensor::cat(&checkpoint_chunks([&x], 1, PIECE, |[x]| rms_norm(&x, &self.norm))?, 1);
        LinearCrossEntropy::default().loss(&x, &self.head, None, &self.tokens)
    }
}

impl Adapted {
    fn new(path: &Path, from: i64, to: i64) -> Self {
        let factors = [path.var("a", &[RANK, from], WEIGHTS), path.var("b", &[to, RANK], WEIGHTS)];
        Self { frozen: frozen(&[to, from], path.device()), factors }
    }

    fn apply(&self, x: &Tensor) -> Tensor {
        let [a, b] = &self.factors;
        project(x, &self.frozen) + project(&project(x, a), b)
    }
}

impl Block {
    fn new(path: &Path) -> Self {
        let width = LLAMA8B.width;
        let layer = |name, from, to| Adapted::new(&(path / name), from, to);
        Self {
            norms: [(); 2].map(|()| frozen(&[width], path.device())),
            qkv: [("q", width), ("k", KEYS), ("v", KEYS)].map(|(name, to)| layer(name, width, to)),
            out: layer("out", width, width),
            gate: layer("gate", width, HIDDEN),
            up: layer("up", width, HIDDEN),
            down: layer("down", HIDDEN, width),
        }
    }

    /// The queries, keys and values of some tokens, by token and by head.
    fn before_attention(&self, [x, cos, sin]: [Tensor; 3]) -> [Tensor; 3] {
        let (heads, x) = ([1, x.size()[1], -1, cos.size()[3]], rms_norm(&x, &self.norms[0]));
        let [q, k, v] = self.qkv.each_ref().map(|layer| layer.apply(&x).view(heads));
        [rotate(q, &cos, &sin), rotate(k, &cos, &sin), v]
    }

    fn after_attention(&self, [x, mixed]: [Tensor; 2]) -> Tensor {
        let x = x + self.out.apply(&mixed);
        let mut hidden = rms_norm(&x, &self.norms[1]);
        let gate = self.gate.apply(&hidden).silu();
        hidden = gate * self.up.apply(&hidden);
        x + self.down.apply(&hidden)
    }

    fn forward(&self, x: Tensor, rotation: &Rotation) -> Result<Tensor, remat::Error> {
        let [cos, sin] = [&rotation.cos, &rotation.sin].map(|it| it.unsqueeze(1).unsqueeze(0));
        let pieces = checkpoint_chunks([&x, &cos, &sin], 1, PIECE, |it| self.before_attention(it))?;
        let join = |at: usize| Tensor::cat(&Vec::from_iter(pieces.iter().map(|it| &it[at])), 1);
        let qkv = [0, 1, 2].map(|at| join(at).transpose(1, 2));
        drop(pieces);
        let mixed = attend(qkv, 0.0);
        let pieces = checkpoint_chunks([&x, &mixed], 1, PIECE, |it| self.after_attention(it))?;
        drop((x, mixed));
        Ok(Tensor::cat(&pieces, 1))
    }
}

//! A stack in the style of OpenFold's Evoformer, whose blocks update a pair of tensors.
//!
//! `checkpoint_blocks` passes any state from block to block, here a tuple.

use remat::checkpoint_blocks;
use remat_examples::comparison::Comparison;
use tch::{Device, Kind, Tensor, nn};

const CHANNELS: i64 = 16;
const SEQUENCES: i64 = 8;

/// The alignment, `[sequences, residues, channels]`, and the pairs, `[residues, residues, channels]`.
type State = (Tensor, Tensor);

struct Block {
    norm: nn::LayerNorm,
    pair_bias: nn::Linear,
    value: nn::Linear,
    left: nn::Linear,
    right: nn::Linear,
    gate: nn::Linear,
}

impl Block {
    fn new(path: nn::Path) -> Self {
        let dense = |name, outputs| nn::linear(&path / name, CHANNELS, outputs, Default::default());
        Self {
            norm: nn::layer_norm(&path / "norm", vec![CHANNELS], Default::default()),
            pair_bias: dense("pair_bias", 1),
            value: dense("value", CHANNELS),
            left: dense("left", CHANNELS),
            right: dense("right", CHANNELS),
            gate: dense("gate", CHANNELS),
        }
    }

    fn forward(&self, (alignment, pairs): State) -> State {
        let einsum =
            |equation, a: &Tensor, b: &Tensor| Tensor::einsum(equation, &[a, b], None::<i64>);

        // The pairs say which residues attend to which.
        let weights = pairs.apply(&self.pair_bias).squeeze_dim(2).softmax(1, None);
        let values = alignment.apply(&self.value).tanh();
        let alignment = alignment + weights.matmul(&values).dropout(0.15, true);

        // The alignment informs the pairs, and each pair then hears from every triangle it is in.
        let pairs = pairs + einsum("sic,sjc->ijc", &values, &values) / SEQUENCES;
        let normed = pairs.apply(&self.norm);
        let triangles =
            einsum("ikc,jkc->ijc", &normed.apply(&self.left), &normed.apply(&self.right));
        (alignment, pairs + triangles.tanh() * normed.apply(&self.gate).sigmoid())
    }
}

fn compare(device: Device, residues: i64) -> Comparison {
    let store = nn::VarStore::new(device);
    let blocks: Vec<Block> = (0..16).map(|index| Block::new(store.root() / index)).collect();
    Comparison::of(&store, || {
        let random = |rows| Tensor::randn([rows, residues, CHANNELS], (Kind::Float, device));
        let state = (random(SEQUENCES), random(residues));
        let (alignment, pairs) = checkpoint_blocks(&blocks, Some(2), state, Block::forward)
            .expect("there are at least two blocks");
        let loss = alignment.square().mean(Kind::Float) + pairs.square().mean(Kind::Float);
        loss.backward();
        loss
    })
}

fn main() {
    println!("{}", compare(Device::cuda_if_available(), 128));
}

#[test]
fn bit_equal_in_less_memory() {
    compare(Device::Cpu, 32).assert_bit_equal_within(0.5);
}

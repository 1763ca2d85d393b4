//! A transformer in bfloat16 mixed precision, with gradient accumulation.
//!
//! `tch::autocast` cannot give bfloat16: it means float16 on CUDA, and does nothing on a CPU. So
//! `linear` below makes the casts that autocast would, and the model is the same on both devices:
//! matrix products and attention in bfloat16; weights, gradients, norms and the residual stream in
//! float32. For float16 on CUDA, remove the casts, put the forward pass in `tch::autocast` and scale
//! the loss. The attribute stays as it is.

use remat::checkpoint;
use remat_examples::comparison::Comparison;
use tch::{Device, Kind, Tensor, nn};

const WIDTH: i64 = 64;
const HEADS: i64 = 4;
const MICRO_BATCHES: i64 = 4;

fn linear(layer: &nn::Linear, input: &Tensor) -> Tensor {
    let cast = |tensor: &Tensor| tensor.to_kind(Kind::BFloat16);
    cast(input).linear(&cast(&layer.ws), layer.bs.as_ref().map(cast))
}

struct Block {
    norms: [nn::LayerNorm; 2],
    attention: [nn::Linear; 4],
    expand: nn::Linear,
    contract: nn::Linear,
}

impl Block {
    fn new(path: nn::Path) -> Self {
        let dense = |name, from, to| nn::linear(&path / name, from, to, Default::default());
        let norm = |name| nn::layer_norm(&path / name, vec![WIDTH], Default::default());
        Self {
            norms: ["attention_norm", "mlp_norm"].map(norm),
            attention: ["query", "key", "value", "output"].map(|name| dense(name, WIDTH, WIDTH)),
            expand: dense("expand", WIDTH, 4 * WIDTH),
            contract: dense("contract", 4 * WIDTH, WIDTH),
        }
    }

    /// Attention is the dearest operator to run again, so its result is kept. The bfloat16 copies
    /// of the weights are recomputed like any other value.
    #[checkpoint(keep = ["attention"])]
    fn forward(&self, input: &Tensor) -> Tensor {
        let [query, key, value, output] = &self.attention;
        let normed = input.apply(&self.norms[0]);
        let [q, k, v] = [query, key, value]
            .map(|layer| linear(layer, &normed).unflatten(2, [HEADS, -1]).transpose(1, 2));
        let mixed = remat_examples::fused_attention([&q, &k, &v], None, 0.0, true);
        let hidden = input + linear(output, &mixed.transpose(1, 2).flatten(2, 3));
        let expanded = linear(&self.expand, &hidden.apply(&self.norms[1])).gelu("none");
        hidden + linear(&self.contract, &expanded)
    }
}

fn compare(device: Device, length: i64) -> Comparison {
    let store = nn::VarStore::new(device);
    let blocks: Vec<Block> = (0..8).map(|index| Block::new(store.root() / index)).collect();
    let batch = Tensor::randn([2 * MICRO_BATCHES, length, WIDTH], (Kind::Float, device));
    Comparison::of(&store, || {
        let mut total = Tensor::zeros([], (Kind::Float, device));
        for input in batch.chunk(MICRO_BATCHES, 0) {
            let output = blocks.iter().fold(input, |hidden, block| block.forward(&hidden));
            let loss = output.square().mean(Kind::Float) / MICRO_BATCHES;
            // Gradients add up over the micro-batches; the optimiser would step after the last.
            loss.backward();
            total += loss.detach();
        }
        total
    })
}

fn main() {
    println!("{}", compare(Device::cuda_if_available(), 512));
}

#[test]
fn bit_equal_in_less_memory() {
    compare(Device::Cpu, 64).assert_bit_equal_within(0.6);
}

//! Low-rank adapters (LoRA) on frozen weights.
//!
//! The first block's input needs no gradient, and its adapters still get theirs: there is no need
//! to mark the input, as PyTorch's reentrant checkpoint requires.

use remat::checkpoint;
use remat_examples::comparison::Comparison;
use tch::nn::{self, Module};
use tch::{Device, Kind, Reduction, Tensor};

const WIDTH: i64 = 128;
const RANK: i64 = 4;

/// A frozen linear layer, plus a trainable product of two thin matrices.
#[derive(Debug)]
struct Adapted {
    frozen: nn::Linear,
    down: Tensor,
    up: Tensor,
}

impl Adapted {
    fn new(base: nn::Path, adapter: nn::Path, inputs: i64, outputs: i64) -> Self {
        Self {
            frozen: nn::linear(base, inputs, outputs, Default::default()),
            down: adapter.randn("down", &[inputs, RANK], 0.0, 0.02),
            // Training starts this at zero. Here it has moved, so `down` gets a gradient to compare.
            up: adapter.randn("up", &[RANK, outputs], 0.0, 0.02),
        }
    }
}

impl Module for Adapted {
    fn forward(&self, input: &Tensor) -> Tensor {
        input.apply(&self.frozen) + input.matmul(&self.down).matmul(&self.up)
    }
}

#[derive(Debug)]
struct Block {
    expand: Adapted,
    contract: Adapted,
}

impl Module for Block {
    #[checkpoint]
    fn forward(&self, input: &Tensor) -> Tensor {
        input + input.apply(&self.expand).gelu("none").apply(&self.contract)
    }
}

fn compare(device: Device, batch: i64) -> Comparison {
    let mut base = nn::VarStore::new(device);
    let adapters = nn::VarStore::new(device);
    let mut model = nn::seq();
    for index in 0..12 {
        let layer = |name, inputs, outputs| {
            Adapted::new(
                base.root() / index / name,
                adapters.root() / index / name,
                inputs,
                outputs,
            )
        };
        model = model.add(Block {
            expand: layer("expand", WIDTH, 4 * WIDTH),
            contract: layer("contract", 4 * WIDTH, WIDTH),
        });
    }
    base.freeze();

    let input = Tensor::randn([batch, WIDTH], (Kind::Float, device));
    let target = input.randn_like();
    Comparison::of(&adapters, || {
        let loss = model.forward(&input).mse_loss(&target, Reduction::Mean);
        loss.backward();
        loss
    })
}

fn main() {
    println!("{}", compare(Device::cuda_if_available(), 4096));
}

#[test]
fn bit_equal_in_less_memory() {
    compare(Device::Cpu, 128).assert_bit_equal_within(0.5);
}

//! A ResNet with a checkpoint around each residual block.
//!
//! The body of a checkpoint runs once, so batch norm updates its statistics once.

use remat::checkpoint;
use remat_examples::comparison::Comparison;
use tch::nn::{self, ModuleT};
use tch::{Device, Kind, Tensor};

const CHANNELS: i64 = 32;
const CLASSES: i64 = 10;

fn conv_and_norm(path: nn::Path, inputs: i64) -> nn::SequentialT {
    let config = nn::ConvConfig { padding: 1, bias: false, ..Default::default() };
    let conv = nn::conv2d(&path / "conv", inputs, CHANNELS, 3, config);
    nn::seq_t().add(conv).add(nn::batch_norm2d(&path / "norm", CHANNELS, Default::default()))
}

#[derive(Debug)]
struct Block {
    first: nn::SequentialT,
    second: nn::SequentialT,
}

impl ModuleT for Block {
    #[checkpoint(when = train)]
    fn forward_t(&self, input: &Tensor, train: bool) -> Tensor {
        (input + input.apply_t(&self.first, train).relu().apply_t(&self.second, train)).relu()
    }
}

fn resnet(path: &nn::Path, blocks: usize) -> impl ModuleT + use<> {
    let mut layers = nn::seq_t().add(conv_and_norm(path / "stem", 3)).add_fn(Tensor::relu);
    for index in 0..blocks {
        layers = layers.add(Block {
            first: conv_and_norm(path / index / "first", CHANNELS),
            second: conv_and_norm(path / index / "second", CHANNELS),
        });
    }
    layers.add_fn(|features| features.adaptive_avg_pool2d([1, 1]).flat_view()).add(nn::linear(
        path / "classifier",
        CHANNELS,
        CLASSES,
        Default::default(),
    ))
}

fn compare(device: Device, batch: i64) -> Comparison {
    let store = nn::VarStore::new(device);
    let model = resnet(&store.root(), 12);
    let images = Tensor::randn([batch, 3, 32, 32], (Kind::Float, device));
    let labels = Tensor::randint(CLASSES, [batch], (Kind::Int64, device));
    Comparison::of(&store, || {
        let loss = model.forward_t(&images, true).cross_entropy_for_logits(&labels);
        loss.backward();
        loss
    })
}

fn main() {
    println!("{}", compare(Device::cuda_if_available(), 64));
}

#[test]
fn bit_equal_in_less_memory() {
    compare(Device::Cpu, 4).assert_bit_equal_within(0.6);
}

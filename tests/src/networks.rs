//! Whole networks with no regions inside, as a budget would meet them.

use remat::Region;
use tch::nn::{self, ModuleT, Path, RNN, VarStore};
use tch::vision::{densenet, resnet};
use tch::{Device, Kind, Tensor};

use crate::target::{FLOAT, Target};
use crate::workloads::{GPT, allocate_gradients};

/// The networks that [`Network::new`] builds.
pub const NAMES: [&str; 5] = ["resnet50", "densenet121", "unet", "lstm", "gpt"];

/// A network with its input.
pub struct Network {
    /// Its weights and buffers.
    pub store: VarStore,
    loss: Box<dyn Fn() -> Tensor>,
}

impl Network {
    /// Builds one of [`NAMES`] from a fixed seed. `side` is that of an image in a batch.
    pub fn new(name: &str, target: Target, batch: i64, side: i64) -> Self {
        if name == "gpt" {
            let mut model = GPT.build(target);
            let store = std::mem::replace(&mut model.store, VarStore::new(Device::Cpu));
            return Self { store, loss: Box::new(move || model.forward(|_| None)) };
        }
        tch::manual_seed(0);
        let store = VarStore::new(Device::Cpu);
        let (root, mut shape) = (store.root(), vec![batch, 3, side, side]);
        let module: Box<dyn ModuleT> = match name {
            "resnet50" => Box::new(resnet::resnet50(&root, 10)),
            "densenet121" => Box::new(densenet::densenet121(&root, 10)),
            "unet" => unet(&root, 3, 16, 3),
            "lstm" => {
                shape = vec![side, 8 * batch, 128];
                Box::new(unrolled_lstm(&root, 128))
            }
            _ => panic!("there is no network `{name}`"),
        };
        target.adopt(&store);
        allocate_gradients(&store);
        let input = target.place(&Tensor::randn(shape, FLOAT));
        let loss = move || module.forward_t(&input, true).square().mean(Kind::Float);
        Self { store, loss: Box::new(loss) }
    }

    /// Forward in `region`, then backward.
    pub fn step(&self, region: Option<&Region>) {
        let guard = region.map(Region::enter);
        let loss = (self.loss)();
        drop(guard);
        loss.backward();
    }
}

fn convolutions(path: &Path, from: i64, to: i64) -> nn::SequentialT {
    let config = nn::ConvConfig { padding: 1, bias: false, ..Default::default() };
    [from, to].into_iter().enumerate().fold(nn::seq_t(), |layers, (index, from)| {
        layers
            .add(nn::conv2d(path / index / "conv", from, to, 3, config))
            .add(nn::batch_norm2d(path / index / "norm", to, Default::default()))
            .add_fn(Tensor::relu)
    })
}

/// Each level's skip spans all the levels below it.
fn unet(path: &Path, from: i64, width: i64, levels_below: u32) -> Box<dyn ModuleT> {
    let down = convolutions(&(path / "down"), from, width);
    if levels_below == 0 {
        return Box::new(down);
    }
    let below = unet(&(path / "below"), width, 2 * width, levels_below - 1);
    let config = nn::ConvTransposeConfig { stride: 2, ..Default::default() };
    let grow = nn::conv_transpose2d(path / "grow", 2 * width, width, 2, config);
    let up = convolutions(&(path / "up"), 2 * width, width);
    Box::new(nn::func_t(move |x, train| {
        let skip = x.apply_t(&down, train);
        let grown = below.forward_t(&skip.max_pool2d_default(2), train).apply(&grow);
        let joined = Tensor::cat(&[skip, grown], 1);
        joined.apply_t(&up, train)
    }))
}

fn unrolled_lstm(path: &Path, width: i64) -> impl ModuleT + use<> {
    let cell = nn::lstm(path, width, width, Default::default());
    nn::func(move |steps| {
        let zeros = || steps.get(0).unsqueeze(0).zeros_like();
        let start = nn::LSTMState((zeros(), zeros()));
        steps.unbind(0).iter().fold(start, |state, x| cell.step(x, &state)).h()
    })
}

//! A library that marks its regions, and an application that chooses what happens in them.

use remat::Policy;
use remat_examples::comparison::Comparison;
use tch::{Device, Kind, Tensor, nn};

/// This would be a crate of its own. It does not know how much memory its users have, so it only
/// names the places where they can save some.
mod library {
    use remat::region;
    use tch::{Tensor, nn};

    pub struct Encoder {
        layers: Vec<Layer>,
    }

    struct Layer {
        expand: nn::Linear,
        contract: nn::Linear,
    }

    impl Encoder {
        pub fn new(path: &nn::Path, width: i64, depth: usize) -> Self {
            let layer = |index| Layer {
                expand: nn::linear(path / index / "expand", width, 4 * width, Default::default()),
                contract: nn::linear(
                    path / index / "contract",
                    4 * width,
                    width,
                    Default::default(),
                ),
            };
            Self { layers: (0..depth).map(layer).collect() }
        }

        #[region(name = "encoder")]
        pub fn forward(&self, input: &Tensor) -> Tensor {
            self.layers.iter().fold(input.shallow_clone(), |hidden, layer| layer.forward(&hidden))
        }
    }

    impl Layer {
        #[region(name = "layer")]
        fn forward(&self, input: &Tensor) -> Tensor {
            input + input.apply(&self.expand).gelu("none").apply(&self.contract)
        }
    }
}

/// Backward needs the last layers' values first, so recomputing those would save the least.
/// Saved in a file, the same text works with `Policy::from_file` or `REMAT_POLICY`.
const POLICY: &str = r#"
version = 1

[[rule]]
match = "encoder/layer"
calls = "0..10"
mode = "checkpoint"
"#;

fn compare(device: Device, batch: i64) -> Comparison {
    POLICY.parse::<Policy>().expect("the policy is valid").install();

    let store = nn::VarStore::new(device);
    let encoder = library::Encoder::new(&store.root(), 64, 12);
    let input = Tensor::randn([batch, 64], (Kind::Float, device));
    Comparison::of(&store, || {
        let loss = encoder.forward(&input).square().mean(Kind::Float);
        loss.backward();
        loss
    })
}

fn main() {
    println!("{}", compare(Device::cuda_if_available(), 8192));
}

#[test]
fn bit_equal_in_less_memory() {
    compare(Device::Cpu, 256).assert_bit_equal_within(0.5);
}

//! The layers that Llama has and tch lacks.

use tch::{Device, Kind, Tensor, nn};

use super::Config;
use crate::attention;

pub(super) const WEIGHT_INIT: nn::Init = nn::Init::Randn { mean: 0.0, stdev: 0.02 };

/// A linear layer with no bias.
pub(super) fn linear(path: nn::Path, inputs: i64, outputs: i64) -> nn::Linear {
    let options = nn::LinearConfig { ws_init: WEIGHT_INIT, bs_init: None, bias: false };
    nn::linear(path, inputs, outputs, options)
}

/// Scales each hidden state to a mean square of 1.
#[derive(Debug)]
pub(super) struct RmsNorm {
    weight: Tensor,
    epsilon: f64,
}

impl RmsNorm {
    pub(super) fn new(path: nn::Path, config: &Config) -> Self {
        Self { weight: path.ones("weight", &[config.width]), epsilon: config.epsilon }
    }
}

impl nn::Module for RmsNorm {
    fn forward(&self, input: &Tensor) -> Tensor {
        let mean_square = input.square().mean_dim(-1, true, None);
        input * (mean_square + self.epsilon).rsqrt() * &self.weight
    }
}

/// What every block needs to know about the order of a batch's tokens.
pub(super) struct Positions {
    pub(super) future: Tensor,
    /// Of the rotary embedding's angles, `[length, head_width / 2]`.
    cosines: Tensor,
    sines: Tensor,
}

impl Positions {
    /// `hidden` gives the type and the device.
    pub(super) fn of(tokens: &Tensor, hidden: &Tensor, config: &Config) -> Self {
        let (length, head_width) = (tokens.size()[1], config.head_width());
        let range = |end| Tensor::arange(end, (Kind::Float, Device::Cpu));
        let exponents = range(head_width / 2) * 2.0 / head_width as f64;
        let frequencies = Tensor::pow_scalar(config.rotary_base, &exponents).reciprocal();
        let angles = range(length).outer(&frequencies);
        Self {
            future: attention::future(&attention::positions(tokens)),
            cosines: angles.cos().type_as(hidden),
            sines: angles.sin().type_as(hidden),
        }
    }

    /// Turns `[.., length, head_width]`. As in Hugging Face's weights, a number in the first half of
    /// a head pairs with the one in the same place of the second.
    pub(super) fn rotate(&self, heads: &Tensor) -> Tensor {
        let halves = heads.chunk(2, -1);
        let first = &halves[0] * &self.cosines - &halves[1] * &self.sines;
        let second = &halves[1] * &self.cosines + &halves[0] * &self.sines;
        Tensor::cat(&[first, second], -1)
    }
}

//! Checks one training step against the same step without remat.

use std::fmt;

use bytesize::ByteSize;
use remat::Policy;
use tch::{Kind, Tensor, nn};

/// How a step compares with the same step under [`Policy::off`].
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    /// The peak bytes without remat.
    pub plain_peak: u64,
    /// The peak bytes of the step as it is written.
    pub peak: u64,
    /// Whether the loss, the gradients and the variables, buffers included, have the same bits.
    pub bit_equal: bool,
}

impl Comparison {
    /// Runs `step` both ways, from the same variables and seed. It does a forward and a backward
    /// pass over the variables in `store`, and returns the loss.
    pub fn of(store: &nn::VarStore, step: impl Fn() -> Tensor) -> Self {
        let variables: Vec<Tensor> = store.variables().into_values().collect();
        let initial: Vec<Tensor> = variables.iter().map(|v| v.detach().copy()).collect();
        let measure = || {
            for (variable, value) in variables.iter().zip(&initial) {
                variable.detach().copy_(value);
            }
            zero_gradients(store);
            tch::manual_seed(0);
            let (loss, report) = remat::profile(&step);
            let results: Vec<Tensor> = (variables.iter())
                .flat_map(|variable| [variable.detach(), variable.grad()])
                .chain([loss.detach()])
                .filter(Tensor::defined)
                .map(|tensor| tensor.copy())
                .collect();
            (results, report.peak_bytes())
        };
        let (expected, plain_peak) = Policy::off().scope(measure);
        let (results, peak) = measure();
        Self { plain_peak, peak, bit_equal: bit_equal(&results, &expected) }
    }

    /// Panics unless the step is bit-equal and peaks at no more than `share` of the plain peak.
    #[track_caller]
    pub fn assert_bit_equal_within(&self, share: f64) {
        assert!(self.bit_equal, "{self}");
        assert!(self.peak > 0 && self.peak as f64 <= share * self.plain_peak as f64, "{self}");
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "peak memory: {} plain, {} with remat; the results {}",
            ByteSize(self.plain_peak),
            ByteSize(self.peak),
            if self.bit_equal { "are bit-equal" } else { "DIFFER" }
        )
    }
}

/// Compares bits rather than numbers: `0.0` differs from `-0.0`, and a NaN equals itself.
pub fn bit_equal(left: &[Tensor], right: &[Tensor]) -> bool {
    let bytes = |tensor: &Tensor| tensor.contiguous().view(-1).view_dtype(Kind::Uint8);
    left.len() == right.len()
        && left.iter().zip(right).all(|(a, b)| a.size() == b.size() && bytes(a).equal(&bytes(b)))
}

/// Gives every trainable variable a gradient of zeros. An optimiser's `zero_grad` frees them
/// instead, and the next step's peak would then count them among its activations.
pub fn zero_gradients(store: &nn::VarStore) {
    for mut variable in store.trainable_variables().into_iter().filter(Tensor::requires_grad) {
        if !variable.grad().defined() {
            variable.sum(Kind::Float).backward();
        }
        variable.zero_grad();
    }
}

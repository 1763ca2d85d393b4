//! A language model's output layer and loss, in chunks.

mod checks;
mod reduced;
mod sum;

use tch::{Kind, Reduction, TchError, Tensor};

use crate::chunks::{cause, split};
use crate::sys::TensorFacts;
use crate::{Error, Region};
use checks::{check_shapes, check_types, product_kind};
use reduced::Reduced;
use sum::{Inputs, Sum};

const NAME: &str = "LinearCrossEntropy";

// Each chunk reads the whole weight and adds to its whole gradient, so it needs enough rows to be
// worth that. An accelerator needs more, since its arithmetic is cheaper against its bandwidth.
const CPU_CHUNK_BYTES: u64 = 64 << 20;
const ACCELERATOR_CHUNK_BYTES: u64 = 256 << 20;

/// An output layer and its cross-entropy, with only one chunk's logits in memory at a time.
///
/// A mean or a sum skips ignored rows, and computes its gradients in forward, so call it under
/// `no_grad` if no backward follows. With `Reduction::None`, each chunk is a checkpoint. Results are
/// close to those of the whole loss, and have the same bits under any region or policy.
///
/// ```
/// use remat::LinearCrossEntropy;
/// use remat::tch::{Device, Kind, Tensor};
///
/// let weight = Tensor::randn([1000, 16], (Kind::Float, Device::Cpu)).requires_grad_(true);
/// let hidden = Tensor::randn([4, 50, 16], (Kind::Float, Device::Cpu));
/// let targets = Tensor::randint(1000, [4, 50], (Kind::Int64, Device::Cpu));
///
/// let loss = LinearCrossEntropy::default().loss(&hidden, &weight, None, &targets)?;
/// loss.backward();
/// # Ok::<(), remat::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "this only holds settings until `loss` is called"]
pub struct LinearCrossEntropy {
    ignore_index: i64,
    label_smoothing: f64,
    reduction: Reduction,
    chunk_bytes: Option<u64>,
}

impl Default for LinearCrossEntropy {
    fn default() -> Self {
        Self {
            ignore_index: -100,
            label_smoothing: 0.0,
            reduction: Reduction::Mean,
            chunk_bytes: None,
        }
    }
}

impl LinearCrossEntropy {
    /// The target that adds nothing to the loss or the gradients. The default is -100.
    ///
    /// ```
    /// let padding = 0;
    /// let head = remat::LinearCrossEntropy::default().ignore_index(padding);
    /// ```
    pub fn ignore_index(self, index: i64) -> Self {
        Self { ignore_index: index, ..self }
    }

    /// The share of each target, from 0 to 1, that is spread over all classes. The default is 0.
    ///
    /// ```
    /// let head = remat::LinearCrossEntropy::default().label_smoothing(0.1);
    /// ```
    pub fn label_smoothing(self, smoothing: f64) -> Self {
        Self { label_smoothing: smoothing, ..self }
    }

    /// The default is `Mean`, over the labels that are not ignored. If there are none, that is NaN
    /// with gradients of zero, as in libtorch. `None` gives a loss in the shape of the targets.
    ///
    /// ```
    /// let head = remat::LinearCrossEntropy::default().reduction(remat::tch::Reduction::Sum);
    /// ```
    pub fn reduction(self, reduction: Reduction) -> Self {
        Self { reduction, ..self }
    }

    /// The most bytes of one chunk's float logits, though a chunk has at least one row. Half
    /// precision needs 1.5 times that, and `Reduction::None` three times. The default is
    /// 64 MiB on a CPU, and 256 MiB on an accelerator.
    ///
    /// ```
    /// let head = remat::LinearCrossEntropy::default().chunk_bytes(16 << 20);
    /// ```
    pub fn chunk_bytes(self, bytes: u64) -> Self {
        Self { chunk_bytes: Some(bytes), ..self }
    }

    /// The cross-entropy of `hidden.linear(weight, bias)` against `targets`.
    ///
    /// `hidden` is `[.., width]`, `weight` is `[classes, width]`, `bias` is `[classes]`, and
    /// `targets` is `[..]`, of `Int64`. Logits in half precision are converted to `Float`, and so
    /// the loss is one. To check the targets, the host waits once for an accelerator.
    ///
    /// ```
    /// use remat::tch::{Device, Kind, Tensor, nn};
    ///
    /// let store = nn::VarStore::new(Device::Cpu);
    /// let layer = nn::linear(store.root(), 16, 1000, Default::default());
    /// let hidden = Tensor::randn([3, 16], (Kind::Float, Device::Cpu));
    /// let targets = Tensor::from_slice(&[7_i64, -100, 999]);
    ///
    /// let head = remat::LinearCrossEntropy::default();
    /// let loss = head.loss(&hidden, &layer.ws, layer.bs.as_ref(), &targets)?;
    /// let whole = hidden.apply(&layer).cross_entropy_for_logits(&targets);
    /// assert!(loss.allclose(&whole, 1e-5, 0.0, false));
    /// # Ok::<(), remat::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the shapes, types or devices do not match, a target is neither a class nor ignored, a
    /// setting is out of range, or libtorch fails, as when memory runs out.
    #[track_caller]
    pub fn loss(
        &self,
        hidden: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        targets: &Tensor,
    ) -> Result<Tensor, Error> {
        let (checkpoint, exclude) = (Region::checkpoint(NAME), Region::exclude(NAME));
        self.check_settings()?;
        let [classes, width] = check_shapes(hidden, weight, bias, targets)?;
        check_types(hidden, weight, bias, targets)?;
        let counted = self.count_labels(targets, classes)?;

        let rows = targets.numel() as i64;
        let inputs = Inputs {
            hidden: hidden.f_reshape([rows, width]).map_err(failed)?,
            weight: weight.shallow_clone(),
            bias: bias.map(Tensor::shallow_clone),
            targets: targets.f_reshape([rows]).map_err(failed)?,
        };
        let kind = product_kind(&inputs)?;
        if self.reduction == Reduction::None {
            let size = self.chunk_rows(hidden, rows, classes);
            let losses = split([&inputs.hidden, &inputs.targets], 0, size)?
                .map(|[x, labels]| checkpoint.run(|| self.each_row(&x, weight, bias, &labels)))
                .collect::<Result<Vec<_>, _>>();
            let join = |losses: Vec<_>| Tensor::f_cat(&losses, 0)?.f_reshape(targets.size());
            return losses.and_then(join).map_err(failed);
        }
        let (ignore_index, smoothing) = (self.ignore_index, self.label_smoothing);
        let chunk_rows = self.chunk_rows(hidden, counted, classes);
        let sum = Sum { ignore_index, smoothing, counted, chunk_rows, kind };
        let divisor = if self.reduction == Reduction::Mean { counted } else { 1 };
        Reduced { sum, divisor, checkpoint }.forward(&inputs, &exclude).map_err(failed)
    }

    fn check_settings(&self) -> Result<(), Error> {
        let smoothing = self.label_smoothing;
        Err(Error::new(if self.chunk_bytes == Some(0) {
            "`chunk_bytes` is 0, but must be at least 1".to_owned()
        } else if !(0.0..=1.0).contains(&smoothing) {
            format!("`label_smoothing` is {smoothing}, but must be between 0 and 1")
        } else if let Reduction::Other(number) = self.reduction {
            format!("`reduction` is `Other({number})`, but must be `None`, `Mean` or `Sum`")
        } else {
            return Ok(());
        }))
    }

    /// How many targets are not ignored. On a GPU, one that is no class would end the process's use
    /// of the device if a kernel met it.
    fn count_labels(&self, targets: &Tensor, classes: i64) -> Result<i64, Error> {
        let survey = || -> Result<_, TchError> {
            let is_ignored = targets.f_eq(self.ignore_index)?;
            let is_outside = targets.f_lt(0)?.f_logical_or(&targets.f_ge(classes)?)?;
            let is_bad = is_outside.f_logical_and(&is_ignored.f_logical_not()?)?;
            // One number, so that the host waits once.
            let ignored = is_ignored.f_sum(Kind::Int64)?.f_masked_fill(&is_bad.f_any()?, -1)?;
            match ignored.f_int64_value(&[])? {
                -1 => Ok(Err(targets.f_masked_select(&is_bad)?.f_int64_value(&[0])?)),
                ignored => Ok(Ok(targets.numel() as i64 - ignored)),
            }
        };
        survey().map_err(failed)?.map_err(|target| {
            Error::new(format!(
                "`targets` holds {target}, which is neither a class from 0 to {} nor \
                 `ignore_index`, {}",
                classes - 1,
                self.ignore_index
            ))
        })
    }

    /// As few chunks as fit, as even as one size makes them.
    fn chunk_rows(&self, hidden: &Tensor, rows: i64, classes: i64) -> i64 {
        let is_on_cpu = TensorFacts::of(hidden, TensorFacts::device).is_cpu();
        let default = if is_on_cpu { CPU_CHUNK_BYTES } else { ACCELERATOR_CHUNK_BYTES };
        let logit_bytes = if hidden.kind() == Kind::Double { 8 } else { 4 };
        let most = (self.chunk_bytes.unwrap_or(default) / logit_bytes / classes as u64).max(1);
        let rows = rows.max(1) as u64;
        rows.div_ceil(rows.div_ceil(most)) as i64
    }

    fn each_row(
        &self,
        hidden: &Tensor,
        weight: &Tensor,
        bias: Option<&Tensor>,
        targets: &Tensor,
    ) -> Result<Tensor, TchError> {
        let mut logits = hidden.f_linear(weight, bias)?;
        if logits.kind() != Kind::Double {
            logits = logits.f_to_kind(Kind::Float)?;
        }
        let (ignored, smoothing) = (self.ignore_index, self.label_smoothing);
        logits.f_cross_entropy_loss(targets, None::<Tensor>, Reduction::None, ignored, smoothing)
    }
}

fn failed(error: TchError) -> Error {
    Error::new(format!("cannot compute the loss: {}", cause(&error)))
}

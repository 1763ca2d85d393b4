//! The sum of the rows' losses, and its gradients, chunk by chunk.

use tch::{Kind, TchError, Tensor};

use crate::Region;

/// What has to change its type does so in this many pieces, so that the copies stay small.
const PIECES: i64 = 8;

pub(super) struct Inputs {
    /// `[rows, width]`
    pub hidden: Tensor,
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    /// `[rows]`
    pub targets: Tensor,
}

impl Inputs {
    /// A budget leaves room for a gradient each time that an operator reads a tensor which has one.
    fn detached(&self) -> Result<Self, TchError> {
        Ok(Self {
            hidden: self.hidden.f_detach()?,
            weight: self.weight.f_detach()?,
            bias: self.bias.as_ref().map(Tensor::f_detach).transpose()?,
            targets: self.targets.shallow_clone(),
        })
    }
}

/// Those of `hidden`, `weight` and `bias`. The first has its input's type, and the others at least `Float`.
pub(super) type Gradients = [Option<Tensor>; 3];

#[derive(Clone, Copy)]
pub(super) struct Sum {
    pub ignore_index: i64,
    pub smoothing: f64,
    /// How many rows are not ignored, and the most of them in a chunk.
    pub counted: i64,
    pub chunk_rows: i64,
    /// The type of the matrix products, which autocast may have chosen.
    pub kind: Kind,
}

impl Sum {
    /// The sum, and the `wanted` gradients of `scale` times the sum.
    pub fn compute(
        &self,
        inputs: &Inputs,
        scale: &Tensor,
        wanted: [bool; 3],
    ) -> Result<(Tensor, Gradients), TchError> {
        let inputs = &inputs.detached()?;
        let Inputs { hidden, weight, targets, .. } = inputs;
        let (classes, wide) = (weight.size()[0], self.wide());
        let buffer = |input: usize, shape: &[i64], kind| {
            wanted[input].then(|| zeros(targets, shape, kind)).transpose()
        };
        let mut gradients = [
            buffer(0, &hidden.size(), hidden.kind())?,
            buffer(1, &weight.size(), wide)?,
            buffer(2, &[classes], wide)?,
        ];
        let (weight, bias) = self.layer(inputs)?;
        let counted = self.counted_rows(targets)?;
        let workspace = zeros(targets, &[self.chunk_rows, classes], wide)?;
        let mut losses = vec![zeros(targets, &[], wide)?];

        for start in (0..self.counted).step_by(self.chunk_rows as usize) {
            let length = self.chunk_rows.min(self.counted - start);
            let rows = counted.f_narrow(0, start, length)?;
            let x = hidden.f_index_select(0, &rows)?.f_to_kind(self.kind)?;
            let labels = targets.f_index_select(0, &rows)?.f_unsqueeze(1)?;
            // It holds the logits, then their exponentials, and then their gradient.
            let mut chunk = workspace.f_narrow(0, 0, length)?;
            match &bias {
                _ if self.kind != wide => chunk.f_copy_(&x.f_linear(&weight, bias.as_ref())?),
                Some(bias) => bias.f_addmm_out(&chunk, &x, &weight.f_transpose(0, 1)?).map(drop),
                None => x.f_mm_out(&chunk, &weight.f_transpose(0, 1)?).map(drop),
            }?;
            let (loss, totals) = self.exponentiate(&mut chunk, &labels)?;
            losses.push(loss);
            if wanted == [false; 3] {
                continue;
            }
            let _ = chunk.f_mul_(&scale.f_div(&totals)?)?;
            self.subtract_targets(&mut chunk, &labels, scale)?;

            let [of_hidden, of_weight, of_bias] = &mut gradients;
            if let Some(sum) = of_bias {
                let _ = sum.f_add_(&chunk.f_sum_dim_intlist(0, false, wide)?)?;
            }
            let chunk = chunk.f_to_kind(self.kind)?;
            if let Some(all) = of_hidden {
                let _ =
                    all.f_index_copy_(0, &rows, &chunk.f_mm(&weight)?.f_to_kind(all.kind())?)?;
            }
            if let Some(sum) = of_weight {
                add_product(sum, &chunk.f_transpose(0, 1)?, &x)?;
            }
        }
        Ok((Tensor::f_stack(&losses, 0)?.f_sum(wide)?, gradients))
    }

    /// The same gradients with a graph, in which each chunk is a call of `checkpoint`.
    pub fn differentiable(
        &self,
        inputs: &Inputs,
        scale: &Tensor,
        wanted: [bool; 3],
        checkpoint: &Region,
    ) -> Result<Gradients, TchError> {
        let Inputs { hidden, targets, .. } = inputs;
        let ((weight, bias), wide) = (self.layer(inputs)?, self.wide());
        let rows = self.counted_rows(targets)?;
        let split = |all: &Tensor| all.f_index_select(0, &rows)?.f_split(self.chunk_rows, 0);
        let (mut pieces, mut of_weight, mut of_bias) = (Vec::new(), None, None);
        let add = |sum: &mut Option<Tensor>, term: Tensor| -> Result<(), TchError> {
            *sum = Some(sum.as_ref().map(|sum| sum.f_add(&term)).unwrap_or(Ok(term))?);
            Ok(())
        };
        for (x, labels) in split(hidden)?.iter().zip(split(targets)?) {
            let _call = checkpoint.enter();
            let x = x.f_to_kind(self.kind)?;
            let mut chunk = x.f_linear(&weight, bias.as_ref())?.f_softmax(1, wide)?.f_mul(scale)?;
            self.subtract_targets(&mut chunk, &labels.f_unsqueeze(1)?, scale)?;
            if wanted[2] {
                add(&mut of_bias, chunk.f_sum_dim_intlist(0, false, wide)?)?;
            }
            let chunk = chunk.f_to_kind(self.kind)?;
            if wanted[0] {
                pieces.push(chunk.f_mm(&weight)?.f_to_kind(hidden.kind())?);
            }
            if wanted[1] {
                add(&mut of_weight, chunk.f_transpose(0, 1)?.f_mm(&x)?.f_to_kind(wide)?)?;
            }
        }
        let join = || hidden.f_zeros_like()?.f_index_copy(0, &rows, &Tensor::f_cat(&pieces, 0)?);
        Ok([wanted[0].then(join).transpose()?, of_weight, of_bias])
    }

    /// The type of the loss, and of all sums.
    pub fn wide(&self) -> Kind {
        if self.kind == Kind::Double { Kind::Double } else { Kind::Float }
    }

    fn layer(&self, inputs: &Inputs) -> Result<(Tensor, Option<Tensor>), TchError> {
        let cast = |tensor: &Tensor| tensor.f_to_kind(self.kind);
        Ok((cast(&inputs.weight)?, inputs.bias.as_ref().map(cast).transpose()?))
    }

    /// Their indices, in order. `nonzero` would make the host wait for an accelerator.
    fn counted_rows(&self, targets: &Tensor) -> Result<Tensor, TchError> {
        let is_ignored = targets.f_eq(self.ignore_index)?.f_to_kind(Kind::Uint8)?;
        is_ignored.f_argsort_stable(true, 0, false)?.f_narrow(0, 0, self.counted)
    }

    /// Turns logits into multiples of their softmax. Returns the loss, and each row's total.
    fn exponentiate(
        &self,
        logits: &mut Tensor,
        labels: &Tensor,
    ) -> Result<(Tensor, Tensor), TchError> {
        let _ = logits.f_sub_(&logits.f_amax(1, true)?)?;
        let mut expected = logits.f_gather(1, labels, false)?;
        if self.smoothing > 0.0 {
            let spread = logits.f_mean_dim(1, true, self.wide())?.f_mul_scalar(self.smoothing)?;
            expected = expected.f_mul_scalar(1.0 - self.smoothing)?.f_add(&spread)?;
        }
        let totals = logits.f_exp_()?.f_sum_dim_intlist(1, true, self.wide())?;
        Ok((totals.f_log()?.f_sub(&expected)?.f_sum(self.wide())?, totals))
    }

    /// Turns `scale` times the softmax into the logits' gradient.
    fn subtract_targets(
        &self,
        chunk: &mut Tensor,
        labels: &Tensor,
        scale: &Tensor,
    ) -> Result<(), TchError> {
        if self.smoothing > 0.0 {
            let _ = chunk.f_sub_(&scale.f_mul_scalar(self.smoothing / chunk.size()[1] as f64)?)?;
        }
        let at_label = scale.f_mul_scalar(self.smoothing - 1.0)?.f_expand_as(labels)?;
        chunk.f_scatter_add_(1, labels, &at_label).map(drop)
    }
}

/// On the device of `beside`, which tch may have no name for.
pub(super) fn zeros(beside: &Tensor, shape: &[i64], kind: Kind) -> Result<Tensor, TchError> {
    beside.f_narrow(0, 0, 0)?.f_sum(kind)?.f_expand(shape, false)?.f_zeros_like()?.f_contiguous()
}

fn add_product(sum: &mut Tensor, left: &Tensor, right: &Tensor) -> Result<(), TchError> {
    if sum.kind() == left.kind() {
        return sum.f_addmm_(left, right).map(drop);
    }
    let mut pieces = sum.f_chunk(PIECES, 0)?.into_iter().zip(left.f_chunk(PIECES, 0)?);
    pieces.try_for_each(|(mut sum, left)| sum.f_add_(&left.f_mm(right)?).map(drop))
}

/// Multiplies in place, in the factor's precision.
pub(super) fn rescale(gradient: &Tensor, factor: &Tensor) -> Result<(), TchError> {
    // With no dimension, the factor would be rounded to the gradient's type.
    let factor = factor.f_reshape([1])?;
    gradient.f_chunk(PIECES, 0)?.iter_mut().try_for_each(|piece| piece.f_mul_(&factor).map(drop))
}

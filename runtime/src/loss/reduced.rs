//! A mean or a sum as one node of autograd, whose gradients are ready after forward.

use tch::{Kind, TchError, Tensor};

use super::sum::{Gradients, Inputs, Sum, rescale, zeros};
use crate::Region;
use crate::sys::{self, Backward};

// The node's inputs. The first three are in the order of `Gradients`.
const HIDDEN: usize = 0;
const WEIGHT: usize = 1;
const BIAS: usize = 2;
const TARGETS: usize = 3;

pub(super) struct Reduced {
    pub sum: Sum,
    /// What the sum is divided by.
    pub divisor: i64,
    /// For the chunks of a backward that builds a graph.
    pub checkpoint: Region,
}

impl Reduced {
    /// The loss, computed inside `exclude`.
    pub fn forward(self, inputs: &Inputs, exclude: &Region) -> Result<Tensor, TchError> {
        let absent = Tensor::new();
        let Inputs { hidden, weight, bias, targets } = inputs;
        let all = [hidden, weight, bias.as_ref().unwrap_or(&absent), targets];
        let trains = [HIDDEN, WEIGHT, BIAS]
            .map(|at| sys::grad_is_enabled() && all[at].defined() && all[at].requires_grad());
        // Gradients in `Half` underflow without the loss scale, which only backward knows. And with
        // no row to count, they are zero even if the upstream one is NaN.
        let is_early =
            ![self.sum.kind, hidden.kind()].contains(&Kind::Half) && self.sum.counted > 0;

        let (loss, gradients) = exclude.run(|| -> Result<_, TchError> {
            let scale = self.scale(&zeros(targets, &[], self.sum.wide())?.f_add_scalar(1)?)?;
            let (sum, gradients) =
                self.sum.compute(inputs, &scale, trains.map(|it| it && is_early))?;
            Ok((sum.f_div_scalar(self.divisor)?, gradients))
        })?;
        if trains == [false; 3] {
            return Ok(loss);
        }

        // What `linear` and `cross_entropy` would save, unless autocast had made a copy.
        let is_saved = |at: usize, other: usize| trains[other] && all[at].kind() == self.sum.kind;
        let saved = [(HIDDEN, WEIGHT), (WEIGHT, HIDDEN)].into_iter();
        let saved = saved.filter(|&(at, other)| is_saved(at, other)).map(|(at, _)| at);
        let saved = Vec::from_iter(saved.chain([TARGETS]));
        let mut ready = is_early.then_some(gradients);
        sys::attach_backward(c"LinearCrossEntropyBackward", &loss, &all, move |node| {
            // A change in place is the error that it is in the plain program.
            saved.iter().try_for_each(|&at| node.input(at).map(drop))?;
            self.backward(node, is_early, ready.take()).map(Vec::from)
        })?;
        Ok(loss)
    }

    /// The first backward uses up the gradients that are `ready`, and a later one computes them again in
    /// the same way. Autograd converts each to its input's type.
    fn backward(
        &self,
        node: &Backward,
        is_early: bool,
        ready: Option<Gradients>,
    ) -> Result<Gradients, TchError> {
        let (wanted, upstream) = ([HIDDEN, WEIGHT, BIAS].map(|at| node.wants(at)), node.upstream());
        if sys::grad_is_enabled() {
            drop(ready);
            let scale = self.scale(&upstream)?;
            return self.sum.differentiable(&unpack(node)?, &scale, wanted, &self.checkpoint);
        }
        let compute = |upstream: &Tensor| -> Result<_, TchError> {
            Ok(self.sum.compute(&unpack(node)?, &self.scale(upstream)?, wanted)?.1)
        };
        let mut gradients = match ready {
            Some(gradients) => gradients,
            None if is_early => compute(&upstream.f_ones_like()?)?,
            None => return compute(&upstream),
        };
        for (gradient, is_wanted) in gradients.iter_mut().zip(wanted) {
            gradient.take_if(|_| !is_wanted);
            gradient.iter().try_for_each(|gradient| rescale(gradient, &upstream))?;
        }
        Ok(gradients)
    }

    /// The gradient of the sum, given that of the loss.
    fn scale(&self, upstream: &Tensor) -> Result<Tensor, TchError> {
        upstream.f_div_scalar(self.divisor.max(1))
    }
}

fn unpack(node: &Backward) -> Result<Inputs, TchError> {
    Ok(Inputs {
        hidden: node.input(HIDDEN)?,
        weight: node.input(WEIGHT)?,
        bias: Some(node.input(BIAS)?).filter(Tensor::defined),
        targets: node.input(TARGETS)?,
    })
}

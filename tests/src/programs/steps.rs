//! The single steps that random programs are made of. A step may fail, as it would in any program.

use rand::Rng;
use rand::seq::SliceRandom;
use tch::{Kind, TchError, Tensor};

use super::{Mix, Program, SIDE};
use crate::native;

type Step = Result<Tensor, TchError>;

impl Program<'_> {
    pub(super) fn random_step(&mut self) -> Result<Option<Tensor>, TchError> {
        let x = self.pick();
        if self.mix == Mix::Hazards && self.rng.gen_bool(0.2) {
            return self.hazard(&x);
        }
        let y = self.pick().f_to_kind(x.kind())?;
        Ok(Some(match self.rng.gen_range(0..23) {
            0..5 => self.unary(&x)?,
            5..10 => self.binary(&x, &y)?,
            10..12 => self.view(&x)?,
            12..14 => self.random(&x)?,
            14..16 => {
                let fresh = self.binary(&x, &y)?;
                self.write(fresh, &y)?
            }
            16 if self.rng.gen_bool(0.5) => self.write(x, &y)?,
            16 | 17 => self.awkward(&x)?,
            18 => {
                let kinds = [Kind::Float, Kind::Float, Kind::Double, Kind::BFloat16, Kind::Half];
                x.f_to_kind(*kinds.choose(&mut self.rng).unwrap())?
            }
            19 | 20 => self.accumulate(&x, &y)?,
            21 => self.copy_from_host(&x)?,
            _ => return self.side_effect(&x).map(|()| None),
        }))
    }

    fn unary(&mut self, x: &Tensor) -> Step {
        match self.rng.gen_range(0..12) {
            0 => x.f_sin(),
            1 => x.f_tanh(),
            2 => x.f_relu(),
            3 => x.f_gelu("none"),
            4 => x.f_sigmoid(),
            5 => x.f_softmax(-1, None),
            6 => x.f_layer_norm([SIDE], None::<Tensor>, None, 1e-5, false),
            7 => x.f_cumsum(0, None),
            8 => x.f_mul_scalar(self.rng.gen_range(-2.0..2.0)),
            9 => x.f_flip([0]),
            10 => x.f_sub(&x.f_mean_dim(0, true, None)?),
            _ => x.f_contiguous(),
        }
    }

    fn binary(&mut self, x: &Tensor, y: &Tensor) -> Step {
        match self.rng.gen_range(0..9) {
            0 | 1 => x.f_add(y),
            2 => x.f_mul(y),
            3 | 4 => x.f_matmul(y),
            5 => x.f_linear(y, Some(y.f_get(0)?)),
            6 => x.f_where_self(&y.f_gt(0.0)?, y),
            7 => Tensor::f_cat(&[x, y], 0)?.f_narrow(0, 3, SIDE),
            _ => {
                let filters = y.f_unsqueeze(2)?;
                x.f_conv1d(&filters, None::<Tensor>, 1, 0, 1, 1)
            }
        }
    }

    fn view(&mut self, x: &Tensor) -> Step {
        match self.rng.gen_range(0..7) {
            0 | 1 => x.f_transpose(0, 1),
            2 => x.f_narrow(0, self.rng.gen_range(0..SIDE), 1)?.f_expand([SIDE, SIDE], false),
            3 => x.f_reshape([-1])?.f_view([SIDE, SIDE]),
            4 => x.f_constant_pad_nd([1, 2])?.f_narrow(1, 1, SIDE),
            5 => x.f_internal_unsafe_view([SIDE, SIDE]),
            _ => x.f_detach(),
        }
    }

    fn random(&mut self, x: &Tensor) -> Step {
        match self.rng.gen_range(0..5) {
            0 | 1 => x.f_dropout(0.3, true),
            2 => x.f_mul(&x.f_randn_like()?),
            3 => Ok(native::training_rrelu(&x.f_to_kind(Kind::Float)?.f_contiguous()?)),
            _ => x.f_index_select(0, &x.f_get(0)?.f_rand_like()?.f_argsort(0, false)?),
        }
    }

    /// Operators whose order of work varies on an accelerator.
    fn accumulate(&mut self, x: &Tensor, y: &Tensor) -> Step {
        let rows = [(); SIDE as usize].map(|()| self.rng.gen_range(0..SIDE / 2));
        let rows = self.case.target.place(&Tensor::from_slice(&rows));
        let everywhere = || rows.f_unsqueeze(1)?.f_expand([SIDE, SIDE], false);
        match self.rng.gen_range(0..6) {
            0 => x.f_index_add(0, &rows, y),
            1 => x.f_sin()?.f_index_add_(0, &rows, y),
            2 => x.f_scatter_add(0, &everywhere()?, y),
            3 => x.f_scatter(0, &everywhere()?, y),
            4 => x.f_index_put(&[Some(&rows)], y, true),
            _ => x.f_index_add(0, &rows, y)?.f_amax(0, true)?.f_expand([SIDE, SIDE], false),
        }
    }

    fn copy_from_host(&mut self, x: &Tensor) -> Step {
        if self.rng.gen_bool(0.4) {
            self.case.target.synchronize();
            self.staging.f_mul_scalar_(-0.5).map(drop)?;
        }
        x.f_mul(&native::copy_beside(&self.staging, x))
    }

    fn write(&mut self, mut x: Tensor, y: &Tensor) -> Step {
        match self.rng.gen_range(0..10) {
            0 | 1 => x.f_relu_(),
            2 | 3 => x.f_add_(y),
            4 => x.f_mul_(y),
            5 => x.f_get(2)?.f_copy_(&y.f_get(4)?).map(|()| x),
            6 => x.f_masked_fill_(&y.f_lt(0.0)?, 0.25),
            7 => x.f_dropout_(0.5, true),
            8 => tch::no_grad(|| y.f_sin_out(&x)),
            _ => x.f_transpose_(0, 1),
        }
    }

    fn awkward(&mut self, x: &Tensor) -> Step {
        let target = self.case.target;
        match self.rng.gen_range(0..8) {
            0 | 1 => {
                let [mean, variance] = self.statistics.each_ref().map(Some);
                let train = self.rng.gen_bool(0.8);
                x.f_to_kind(Kind::Float)?
                    .f_batch_norm(None, None, mean, variance, train, 0.1, 1e-5, false)
            }
            2 => x.f_gather(1, &x.f_topk(SIDE, 1, true, true)?.1, false),
            3 => {
                let numbers: [f32; SIDE as usize] = self.rng.r#gen();
                x.f_mul(&target.place(&Tensor::from_slice(&numbers)))
            }
            4 => Ok(native::counted_double(x)),
            5 if x.f_double_value(&[1, 1])? > 0.0 => x.f_cos(),
            5 => x.f_square(),
            6 => x.f_zeros_like()?.f_index_put_(&[Some(x.f_gt(0.0)?)], &x.f_sum(None)?, false),
            _ => x.f_mul(&x.f_mul_scalar(3)?.f_tanh()?.f_round()?.f_to_kind(Kind::Int64)?),
        }
    }

    fn side_effect(&mut self, x: &Tensor) -> Result<(), TchError> {
        match self.rng.gen_range(0..11) {
            // The storage grows under every tensor that shares it.
            8.. => {
                let alias = if self.rng.gen_bool(0.8) { x.f_data()? } else { x.f_detach()? };
                let length = SIDE * SIDE + self.rng.gen_range(1..300);
                drop(alias.f_as_strided([1], [1], 0)?.f_resize_([length])?);
            }
            0 => tch::manual_seed(self.rng.gen_range(0..100)),
            1 | 2 => remat::tag(x, "t"),
            3..5 if x.kind() == Kind::Float && x.is_contiguous() => {
                self.case.target.scale_through_pointer(x, 0.5);
            }
            5 => drop(x.f_data()?.f_mul_scalar_(1.5)?),
            // tch crashes on a backward from a tensor with no gradient.
            6 if x.f_sin()?.requires_grad() => {
                let (sum, weights) = (x.f_sin()?.f_sum(None)?, &self.tensors[..1]);
                let gradients =
                    Tensor::f_run_backward(&[sum], weights, true, self.rng.gen_bool(0.5))?;
                self.tensors.extend(gradients.into_iter().filter(Tensor::defined));
            }
            _ => self.case.observe("midway", x),
        }
        Ok(())
    }
}

//! A wide sample of operators. Each must give the plain bits, and hold no more than it has to.

use remat_tests::oracle::{Case, Way, assert_equal, swap_everything};
use remat_tests::target::{FLOAT, Target, take_turn};
use tch::{Device, IndexOp, Kind, Reduction, Tensor};

const NONE: Option<&Tensor> = None;
const MEAN: Reduction = Reduction::Mean;

/// Both arguments are `[2, 4, 6, 6]`, with values between 0 and 1.
type Operator = fn(&Tensor, &Tensor) -> Tensor;

macro_rules! sample {
    (|$x:ident, $y:ident| $($body:expr;)*) => {
        [$((stringify!($body), (|$x, $y| { let _ = $y; $body }) as Operator)),*]
    };
}

fn matrix(x: &Tensor) -> Tensor {
    x.view([48, 6])
}

fn square(x: &Tensor) -> Tensor {
    x.matmul(&x.mt()) + Tensor::eye(6, FLOAT)
}

fn channels(x: &Tensor) -> Tensor {
    x.i((0, .., 0, 0))
}

fn indices(count: i64) -> Tensor {
    Tensor::arange(count, (Kind::Int64, Device::Cpu)).remainder(5)
}

fn recurrent_weights(y: &Tensor, gates: i64) -> [Tensor; 2] {
    [0, 1].map(|index| y.i(index).narrow(0, 0, gates).reshape([-1, 6]))
}

/// The operators whose runs hold something besides the region's inputs.
fn holders(sample: &[(&'static str, Operator)]) -> Vec<&'static str> {
    take_turn();
    let policy = swap_everything("in_flight = 0");
    let holds = |&&(name, operator): &&(&str, Operator)| {
        println!("{name}");
        let program = |case: &Case| {
            let [x, y] = [(); 2].map(|()| case.weight(&[2, 4, 6, 6]));
            case.backward(case.region(|| operator(&x.sigmoid(), &y.sigmoid()).sin()));
        };
        for way in [Way::Swap, Way::Budget(4000)] {
            assert_equal(Target::Cpu, way, &policy, program);
        }
        assert_equal(Target::Cpu, Way::Checkpoint, &"verify = true".parse().unwrap(), program);
        let report = assert_equal(Target::Cpu, Way::Checkpoint, &policy, program);
        // A small dropout mask is held as bits, which take less than its generator's state.
        report.regions()[0].kept_bytes > 64
    };
    sample.iter().filter(holds).map(|&(name, _)| name).collect()
}

#[test]
fn these_hold_nothing() {
    let sample = sample! { |x, y|
        x.elu() + x.selu() + x.celu() + x.mish() + x.hardswish() + x.hardsigmoid() + x.softplus();
        x.leaky_relu() + x.log_sigmoid() + x.hardtanh() + x.relu6() + x.softshrink();
        x.prelu(&channels(y));
        x.glu(1);
        x.pow(y) + x.atan2(y) + x.hypot(y) + x.lerp_tensor(y, y) + x.addcdiv(y, &(y + 1));
        x.lgamma() + x.erfinv() + x.logit(None) + x.special_i0e() + x.xlogy(y);
        x.clamp(0.2, 0.8) + x.maximum(y) + x.remainder(0.3) + x.nan_to_num(None, None, None);
        x.logsumexp(1, true) + x.var_dim(1, true, true) + x.amax(1, true) + x.prod_dim_int(1, true, None);
        x.max_dim(1, true).0 + x.norm_scalaropt_dim(2, 1, true);
        x.cumprod(2, None) + x.logcumsumexp(2);
        x.cummax(2).0;
        x.roll([1], [2]) + x.triu(0) + x.rot90(1, [2, 3]) + x.flip([1]);
        x.repeat([1, 2, 1, 1]) + x.repeat_interleave_self_int(2, 1, None);
        Tensor::stack(&[x, y], 0).unbind(1).remove(1).unfold(2, 2, 1);
        x.diagonal(0, 2, 3).diag_embed(0, -2, -1) + x.select_scatter(&y.i(0), 0, 1);
        x.index_select(2, &indices(9)).index(&[None, None, Some(indices(3))]);
        matrix(x).gather(1, &indices(96).view([48, 2]), false);
        matrix(x).scatter_add(1, &indices(288).view([48, 6]), &matrix(y));
        matrix(x).index_add(0, &indices(48), &matrix(y)).index_fill(1, &indices(2), 0.5);
        matrix(x).index_copy(0, &indices(3), &matrix(y).i(..3));
        x.masked_scatter(&y.gt(0.5), y);
        x.take(&indices(7));
        Tensor::embedding(&matrix(x), &indices(9), -1, false, false);
        Tensor::embedding_bag(&matrix(x), &indices(9), &indices(3), false, 1, false, NONE, false).0;
        Tensor::einsum("abij,abjk->aik", &[x, y], None::<i64>);
        matrix(x).mv(&matrix(y).i(0)).outer(&matrix(y).i(1));
        x.i(0).baddbmm(&x.i(1), &y.i(1), 0.5, 2.0);
        Tensor::bilinear(&matrix(x), &matrix(y), &y.i(0), NONE);
        Tensor::cdist(&matrix(x), &matrix(y), 1.5, None);
        Tensor::cosine_similarity(x, y, 1, 1e-8);
        square(x).inverse() + square(y).linalg_cholesky(false);
        Tensor::linalg_solve(&square(x), y, true);
        square(x).linalg_eigh("L").0 + square(y).logdet().unsqueeze(2);
        x.svd(true, true).1;
        x.matrix_exp();
        x.fft_rfft2(None::<&[i64]>, [2, 3], "backward").fft_irfft2(None::<&[i64]>, [2, 3], "backward");
        x.conv2d(&y.view([8, 4, 3, 3]), NONE, 2, 1, 1, 1);
        x.conv2d(&y.i(0).view([16, 1, 3, 3]), NONE, 1, 2, 2, 4);
        x.conv_transpose2d(&y.view([4, 8, 3, 3]), NONE, 2, 1, 1, 1, 1);
        x.unsqueeze(1).conv3d(&y.view([16, 1, 2, 3, 3]), NONE, 1, 0, 1, 1);
        x.permute([0, 2, 3, 1]).contiguous().permute([0, 3, 1, 2]).conv2d(y, NONE, 1, 1, 1, 1);
        x.avg_pool2d_default(2) + x.adaptive_avg_pool2d([3, 3]) + x.adaptive_max_pool2d([3, 3]).0;
        x.unsqueeze(1).max_pool3d(2, 2, 0, 1, false);
        x.upsample_bilinear2d([9, 9], false, None, None) + x.upsample_bicubic2d([9, 9], true, None, None);
        x.reflection_pad2d([1; 4]) + x.replication_pad2d([1; 4]) + x.pad([1; 4], "circular", None);
        x.pixel_shuffle(2).im2col([2, 2], [1, 1], [0, 0], [1, 1]);
        x.grid_sampler(&y.view([2, 9, 8, 2]), 0, 0, false);
        x.instance_norm(Some(&channels(y)), NONE, NONE, NONE, true, 0.1, 1e-5, false);
        x.rms_norm([6], Some(y.i((0, 0, 0))), None);
        Tensor::internal_weight_norm(&matrix(x), &matrix(y).i((.., ..1)).contiguous(), 0);
        x.alpha_dropout(0.3, true) + x.feature_dropout(0.3, true);
        remat_examples::fused_attention([x, y, x], Some(y), 0.0, false);
        remat_examples::fused_attention([x, y, x], None, 0.2, true);
        x.i(0).gru(&y.i((0, ..1)), &recurrent_weights(y, 3), false, 1, 0.0, true, false, false).0;
        x.i(0).lstm(&[y.i((0, ..1)), y.i((1, ..1))], &recurrent_weights(y, 4), false, 1, 0.0, true, false, false).0;
        matrix(x).cross_entropy_loss(&indices(48), NONE, MEAN, -100, 0.1);
        x.cross_entropy_loss(&indices(72).clamp_max(3).view([2, 6, 6]), NONE, MEAN, -100, 0.0);
        x.mse_loss(y, MEAN) + x.l1_loss(y, MEAN) + x.smooth_l1_loss(y, MEAN, 1.0) + x.kl_div(y, MEAN, false);
        x.binary_cross_entropy(y, NONE, MEAN) + x.binary_cross_entropy_with_logits(y, NONE, NONE, MEAN);
        x.huber_loss(y, MEAN, 0.5);
        x * indices(6).one_hot(6);
        x.to_kind(Kind::BFloat16).matmul(&y.to_kind(Kind::BFloat16)).to_kind(Kind::Double);
    };
    assert_eq!(holders(&sample), [""; 0]);
}

#[test]
fn these_hold_a_choice() {
    let sample = sample! { |x, y|
        x.sort(2, false).0;
        x.kthvalue(2, 2, false).0;
        x.masked_select(&y.gt(0.5));
    };
    assert_eq!(holders(&sample).len(), sample.len());
}

//! Operators and tensors that need care.

use remat_tests::oracle::{Way, assert_equal, check, check_on, swap_everything};
use remat_tests::target::{FLOAT, Target, take_turn};
use tch::{Device, Kind, Reduction, Tensor};

use crate::side_effects::layer;

#[test]
fn no_input_requires_a_gradient() {
    check(|case| {
        let (table, weight) = (case.weight(&[10, 8]), case.weight(&[8, 8]));
        let tokens = case.target.place(&Tensor::from_slice(&[1_i64, 7, 7, 3]));
        let frozen = case.randn(&[4, 8]);
        let embed = || Tensor::embedding(&table, &tokens, -1, false, false);
        case.backward(case.region(|| layer(&embed(), &weight)));
        case.backward(case.region(|| layer(&frozen, &weight)));
    });
}

#[test]
fn an_excluded_matmul_is_followed_by_a_write_in_place() {
    let program = |case: &remat_tests::oracle::Case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| case.exclude(|| x.matmul(&weight)).relu_().sin().cos()));
    };
    check(program);
    take_turn();
    let report = assert_equal(Target::Cpu, Way::Checkpoint, &swap_everything(""), program);
    assert!(report.regions().iter().any(|region| region.operators_rerun > 0), "{report}");
    assert!(report.regions().iter().all(|region| region.matmuls_rerun == 0), "{report}");
}

#[test]
fn tensors_are_filled_by_pointer() {
    check_on(&[Target::Cpu], |case| {
        let (x, weight) = (case.input(&[6, 2, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| {
            let scale = Tensor::from_slice(&[1.0_f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]);
            let scores = layer(&(&x + scale), &weight).log_softmax(2, None);
            let labels = Tensor::from_slice2(&[[1_i64, 2, 3], [4, 4, 0]]);
            Tensor::ctc_loss(&scores, &labels, [6, 5], [3, 2], 0, Reduction::Mean, false).sin()
        }));
    });
}

#[test]
fn index_put_fills_zeros_and_a_value_steers_a_branch() {
    check(|case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| {
            let mut rows = x.zeros_like();
            for row in 0..4 {
                let index = case.target.place(&Tensor::from_slice(&[3 - row]));
                let value = layer(&x.narrow(0, row, 1), &weight);
                let value = if value.double_value(&[0, 0]) > 0.0 { value.exp() } else { value };
                let _ = rows.index_put_(&[Some(index)], &value, false);
            }
            layer(&rows, &weight)
        }));
    });
}

#[test]
fn two_regions_share_a_weight_under_autocast() {
    check(|case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        case.backward(case.target.autocast(|| {
            let y = case.region(|| layer(&x, &weight));
            case.region(|| layer(&y, &weight))
        }));
    });
}

#[test]
fn top_k_routes_tied_scores() {
    check(|case| {
        let (x, gate) = (case.input(&[12, 8]), case.weight(&[8, 3]));
        let experts = [(); 3].map(|()| case.weight(&[8, 8]));
        case.backward(case.region(|| {
            let (_, choices) = x.matmul(&gate).sign().topk(1, 1, true, false);
            let mut mixed = x.zeros_like();
            for (index, expert) in experts.iter().enumerate() {
                let is_chosen = choices.view([-1]).eq(index as i64);
                if is_chosen.sum(Kind::Int64).int64_value(&[]) > 0 {
                    let rows = is_chosen.nonzero().view([-1]);
                    mixed = mixed.index_add(0, &rows, &layer(&x.index_select(0, &rows), expert));
                }
            }
            mixed
        }));
    });
}

#[test]
fn a_sparse_matmul() {
    check_on(&[Target::Cpu], |case| {
        let (x, weight) = (case.input(&[8, 8]), case.weight(&[8, 8]));
        let sparse =
            case.randn(&[8, 8]).relu().to_sparse(Some(tch::Layout::Sparse), None::<&[i64]>, None);
        case.backward(case.region(|| layer(&(&sparse * 2).mm(&layer(&x, &weight)), &weight)));
    });
}

#[test]
fn a_conjugated_complex_view() {
    check(|case| {
        let (real, imaginary) = (case.input(&[4, 8]), case.input(&[4, 8]));
        case.backward(case.region(|| {
            let z = Tensor::complex(&real, &imaginary).sin();
            let product = z.conj() * z.exp();
            product.abs() * z.conj().imag()
        }));
    });
}

#[test]
fn a_half_tensor_with_no_dimensions_times_a_scalar() {
    check(|case| {
        let x = case.input(&[]).to_kind(Kind::Half);
        case.backward(case.region(|| ((&x * 1.0001).sin() * 70000.0_f64.sqrt()).cos().sin()));
    });
}

#[test]
fn storages_are_resized_and_replaced() {
    check_on(&[Target::Cpu], |case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| {
            let out = Tensor::empty([0], FLOAT);
            let _ = x.detach().cos_out(&out);
            let mut grown = x.detach().exp();
            let first = layer(&(&x + &grown + &out), &weight);
            let _ = grown.resize_([8, 8]).fill_(0.5);
            let mut moved = x.detach().tanh();
            let second = layer(&(&x + &moved), &weight);
            let _ = moved.set_source_tensor_(&grown);
            layer(&(first + second).matmul(&moved), &weight)
        }));
    });
}

#[test]
fn attention_norms_and_pooling() {
    check(|case| {
        let (x, weight) = (case.input(&[2, 4, 8, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| {
            let q = layer(&x.group_norm(2, None::<Tensor>, None, 1e-5, false), &weight);
            let y = remat_examples::fused_attention([&q, &q, &x], None, 0.0, true);
            y.max_pool2d_default(2).upsample_nearest2d([8, 8], None, None).silu().sin()
        }));
    });
}

#[test]
fn values_cross_between_devices() {
    check_on(&[Target::accelerator()], |case| {
        let (x, weight) = (case.input(&[4, 8]), case.weight(&[8, 8]));
        case.backward(case.region(|| {
            let on_host = layer(&x, &weight).to_device(Device::Cpu).sin().cos();
            let scalar = on_host.mean(Kind::Float).exp();
            layer(&(case.target.place(&on_host) * scalar), &weight)
        }));
    });
}

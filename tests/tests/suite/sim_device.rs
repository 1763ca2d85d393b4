//! The simulated accelerator itself: it computes what the CPU does, and catches what CUDA would
//! get wrong.

use std::panic::{AssertUnwindSafe, catch_unwind};

use remat_tests::native::{self, Generator};
use remat_tests::sim::{self, Role, Stream, Wait};
use remat_tests::target::{FLOAT, take_turn};
use tch::nn::{self, ModuleT, OptimizerConfig, RNN};
use tch::{Device, Kind, Reduction, Tensor};

fn on_fresh_device(test: impl FnOnce()) {
    take_turn();
    sim::manual_seed(0);
    test();
    sim::synchronize();
    assert_eq!(sim::take_violations(), Vec::<String>::new());
}

#[track_caller]
fn assert_violation(words: &str) {
    sim::synchronize();
    let violations = sim::take_violations();
    assert!(violations.iter().any(|each| each.contains(words)), "no {words:?} in {violations:#?}");
}

fn host(tensor: &Tensor) -> Tensor {
    tensor.to_device(Device::Cpu)
}

fn ramp() -> Tensor {
    Tensor::arange(256, FLOAT)
}

fn device_ramp() -> Tensor {
    sim::to_device(&ramp(), 0)
}

fn all_nan(tensor: &Tensor) -> bool {
    tensor.isnan().all().int64_value(&[]) == 1
}

/// Trains a model for two steps on the CPU and on a device, and compares all its variables.
fn assert_trains_like_the_cpu<Loss: Fn(&Tensor) -> Tensor>(
    tolerance: f64,
    input: &Tensor,
    build: impl Fn(&nn::Path) -> Loss,
) {
    let [expected, actual] = [None, Some(1)].map(|device| {
        sim::manual_seed(1);
        let mut store = nn::VarStore::new(Device::Cpu);
        let loss = build(&store.root());
        let input = device.map_or(input.shallow_clone(), |index| sim::to_device(input, index));
        if let Some(index) = device {
            sim::move_variables(&mut store, index);
        }
        let mut optimizer = nn::Sgd::default().build(&store, 0.1).unwrap();
        for _ in 0..2 {
            optimizer.backward_step(&loss(&input));
        }
        store.variables()
    });
    assert!(!actual.is_empty());
    for (name, variable) in &actual {
        assert_eq!(sim::device_index(variable), Some(1), "{name}");
        assert!(host(variable).allclose(&expected[name], 0.0, tolerance, false), "{name}");
    }
}

/// Sends a value to the host and back on a side stream, with every wait that this needs.
fn round_trip() -> Tensor {
    let (compute, side) = (Stream::current(0), Stream::new(0, Role::Side));
    let value = device_ramp() * 2;
    let (pinned, restored) = (sim::pinned_like(&value), value.empty_like());
    side.wait(&compute.record());
    side.run(|| {
        sim::copy_non_blocking(&pinned, &value);
        sim::copy_non_blocking(&restored, &pinned);
    });
    compute.wait(&side.record());
    let result = host(&restored);
    sim::synchronize();
    result
}

#[test]
fn convolution_and_batch_norm_train_bit_for_bit_like_the_cpu() {
    on_fresh_device(|| {
        assert_trains_like_the_cpu(0.0, &Tensor::randn([4, 3, 8, 8], FLOAT), |path| {
            let model = nn::seq_t()
                .add(nn::conv2d(path / "conv", 3, 4, 3, Default::default()))
                .add(nn::batch_norm2d(path / "norm", 4, Default::default()))
                .add_fn(|x| x.relu().max_pool2d_default(2));
            move |x| model.forward_t(x, true).square().mean(None)
        });
    });
}

#[test]
fn a_transformer_trains_like_the_cpu() {
    on_fresh_device(|| {
        let tokens = Tensor::randint(10, [2, 6], (Kind::Int64, Device::Cpu));
        assert_trains_like_the_cpu(1e-5, &tokens, |path| {
            let embedding = nn::embedding(path / "embedding", 10, 8, Default::default());
            let norm = nn::layer_norm(path / "norm", vec![8], Default::default());
            let head = nn::linear(path / "head", 8, 10, Default::default());
            move |tokens| {
                let x = tokens.apply(&embedding).apply(&norm).unsqueeze(1);
                remat_examples::fused_attention([&x, &x, &x], None, 0.0, true)
                    .gelu("none")
                    .apply(&head)
                    .view([-1, 10])
                    .cross_entropy_loss::<Tensor>(&tokens.view(-1), None, Reduction::Mean, -1, 0.0)
            }
        });
    });
}

#[test]
fn recurrent_layers_train_like_the_cpu() {
    on_fresh_device(|| {
        assert_trains_like_the_cpu(1e-5, &Tensor::randn([2, 5, 4], FLOAT), |path| {
            let lstm = nn::lstm(path / "lstm", 4, 4, Default::default());
            let gru = nn::gru(path / "gru", 4, 4, Default::default());
            move |x| {
                let state = || x.select(1, 0).unsqueeze(0);
                let (x, _) = lstm.seq_init(x, &nn::LSTMState((state(), state())));
                gru.seq_init(&x, &nn::GRUState(state())).0.square().sum(None)
            }
        });
    });
}

#[test]
fn sparse_and_conjugated_tensors_train_like_the_cpu() {
    on_fresh_device(|| {
        let dense = Tensor::randn([4, 4], FLOAT).relu();
        for input in [dense.to_sparse_sparse_dim(2), dense] {
            assert_trains_like_the_cpu(0.0, &input, |path| {
                let weight = path.randn_standard("weight", &[4, 2]);
                move |x| {
                    let x = if x.is_sparse() { x.coalesce() } else { x.to_sparse_sparse_dim(2) };
                    let z = x.mm(&weight).view_as_complex();
                    (z.conj() * &z).real().sum(None)
                }
            });
        }
    });
}

#[test]
fn views_out_arguments_and_resizing_share_and_keep_data() {
    on_fresh_device(|| {
        let [expected, actual] = [ramp(), device_ramp()].map(|mut x| {
            let _ = x.view([16, 16]).tr().narrow(0, 2, 3).neg_();
            let out = x.narrow(0, 0, 0).empty_like();
            let _ = x.abs_out(&out);
            let _ = x.resize_([1000]).narrow(0, 256, 744).fill_(7);
            let mut alias = out.empty_like();
            let _ = alias.set_source_tensor_(&x).index_put_(&[Some(x.lt(0))], &out.max(), false);
            host(&Tensor::cat(&[x.masked_select(&x.gt(5)), out], 0))
        });
        assert!(actual.equal(&expected));
    });
}

#[test]
fn bad_arguments_fail_at_the_call_and_bad_data_when_the_kernel_runs() {
    on_fresh_device(|| {
        let x = device_ramp();
        let message = |result: Result<Tensor, tch::TchError>| result.unwrap_err().to_string();
        assert!(message(x.f_add(&x.narrow(0, 0, 3))).contains("must match"));
        assert!(message(x.f_add(&ramp())).contains("same device"));
        assert!(message(x.f_add(&sim::to_device(&x, 1))).contains("same device"));
        let _ = x.index_select(0, &sim::to_device(&Tensor::from_slice(&[999_i64]), 0));
        assert_violation("a kernel failed");

        let error = catch_unwind(AssertUnwindSafe(|| sim::to_device(&x, 2))).unwrap_err();
        assert_eq!(error.downcast_ref::<String>().unwrap(), "there is no simulated device 2");
    });
}

#[test]
fn work_stays_queued_until_the_host_waits() {
    on_fresh_device(|| {
        let x = device_ramp();
        let pinned = sim::pinned_like(&x);
        sim::slow_down(Role::Compute);
        sim::copy_non_blocking(&pinned, &(&x + 1).relu());
        let copied = Stream::current(0).record();
        assert!(!copied.is_done());
        assert!(all_nan(&pinned));
        copied.synchronize();
        assert!(pinned.equal(&(ramp() + 1)));
    });
}

#[test]
fn polling_ends_after_the_lag_and_orders_the_host() {
    on_fresh_device(|| {
        let x = device_ramp();
        sim::set_lag(Role::Side, 20);
        let side = Stream::new(0, Role::Side);
        let pinned = sim::pinned_like(&x);
        side.run(|| sim::copy_non_blocking(&pinned, &x));
        let copied = side.record();
        assert_eq!((1..100).find(|_| copied.is_done()), Some(20));
        drop((x, pinned));
    });
}

#[test]
fn an_ordered_round_trip_is_clean_and_counted() {
    on_fresh_device(|| {
        sim::slow_down(Role::Side);
        assert!(round_trip().equal(&(ramp() * 2)));
        let counters = sim::counters();
        assert_eq!(Wait::ALL.map(|kind| counters.waits(kind)), [1, 1, 0, 0, 0]);
        assert_eq!((counters.host_to_device, counters.device_to_host), (2, 2));
        assert_eq!((counters.pinned_allocations, counters.pinned_bytes), (1, 0));
        assert_eq!(counters.host_synchronizations, 2);
    });
}

#[test]
fn a_skipped_wait_is_reported_and_gives_wrong_numbers() {
    for (kind, slow) in [(Wait::SideForCompute, Role::Compute), (Wait::ComputeForSide, Role::Side)]
    {
        on_fresh_device(|| {
            sim::set_lag(Role::Side, 0);
            sim::slow_down(slow);
            sim::skip_waits(kind);
            assert!(all_nan(&round_trip()), "{kind:?}");
            assert_violation("race on device memory");
        });
    }
}

#[test]
fn one_chosen_wait_is_skipped_and_reported_even_when_the_timing_is_lucky() {
    on_fresh_device(|| {
        sim::set_lag(Role::Compute, 0);
        sim::skip_nth_wait(Wait::SideForCompute, 1);
        for racy in [false, true, false] {
            assert!(round_trip().equal(&(ramp() * 2)));
            assert_eq!(!sim::take_violations().is_empty(), racy);
        }
        assert_eq!(sim::counters().skipped_waits, 1);
    });
}

#[test]
fn only_overlapping_bytes_with_a_write_race() {
    on_fresh_device(|| {
        let x = device_ramp();
        let side = Stream::new(0, Role::Side);
        let _sums = [x.narrow(0, 200, 56).sum(None), side.run(|| x.narrow(0, 200, 56).sum(None))];
        let _ = x.narrow(0, 0, 100).zero_();
        let _ = side.run(|| x.narrow(0, 100, 100).zero_());
        assert_eq!(sim::take_violations(), Vec::<String>::new());
        let _ = x.narrow(0, 100, 1).sum(None);
        assert_violation("reading bytes 400..404");
    });
}

#[test]
fn a_freed_block_is_poisoned_and_reused_at_once_on_its_own_stream_only() {
    on_fresh_device(|| {
        let model = device_ramp();
        sim::slow_down(Role::Compute);
        let freed = &model * 2;
        let (address, sum) = (freed.data_ptr(), freed.sum(None));
        drop(freed);
        assert_ne!(Stream::new(0, Role::Side).run(|| model.empty_like()).data_ptr(), address);
        let reused = model.empty_like();
        assert_eq!(reused.data_ptr(), address);
        assert!(all_nan(&reused));
        assert_eq!(sum.int64_value(&[]), 255 * 256);
    });
}

#[test]
fn freeing_a_block_that_another_stream_uses_needs_record_stream() {
    for recorded in [true, false] {
        on_fresh_device(|| {
            sim::slow_down(Role::Side);
            let (x, side) = (device_ramp(), Stream::new(0, Role::Side));
            let copy = side.run(|| x.copy());
            if recorded {
                side.record_use(&x);
            }
            drop(x);
            let _overwrite = sim::to_device(&ramp().neg(), 0);
            sim::synchronize();
            assert_eq!(host(&copy).equal(&ramp()), recorded);
            if !recorded {
                assert_violation("free writing");
            }
        });
    }
}

#[test]
fn races_on_pinned_memory_are_reported() {
    on_fresh_device(|| {
        let (x, y) = (device_ramp(), device_ramp());
        let pinned = sim::pinned_like(&x);
        sim::copy_non_blocking(&pinned, &x);
        Stream::new(0, Role::Side).run(|| sim::copy_non_blocking(&y, &pinned));
        assert_violation("race on pinned memory: aten::copy_ reading");
        sim::copy_non_blocking(&pinned, &x);
        drop(pinned);
        assert_violation("race on pinned memory: free");
    });
}

#[test]
fn pinned_allocations_fail_on_request() {
    on_fresh_device(|| {
        sim::fail_pinned_allocations(true);
        let error = catch_unwind(|| sim::pinned_like(&ramp())).unwrap_err();
        assert!(error.downcast_ref::<String>().unwrap().contains("out of pinned memory"));
        sim::reset();
        let _pinned = sim::pinned_like(&ramp());
        assert_eq!(sim::counters().pinned_bytes, 1024);
    });
}

#[test]
fn memory_is_counted_by_device_and_queued_work_holds_none() {
    on_fresh_device(|| {
        sim::slow_down(Role::Compute);
        let before = [0, 1].map(sim::memory);
        let _kept = sim::to_device(&ramp(), 1).exp();
        let after = sim::memory(1);
        assert_eq!((after.current - before[1].current, after.peak - before[1].peak), (1024, 2048));
        assert_eq!(sim::memory(0), before[0]);
        sim::reset_peak(1);
        assert_eq!(sim::memory(1).peak, after.current);
    });
}

#[test]
fn backward_follows_forward_across_devices_and_onto_a_new_stream() {
    on_fresh_device(|| {
        sim::slow_down(Role::Compute);
        let x = device_ramp().set_requires_grad(true);
        let default = Stream::current(0);
        sim::with_new_stream(0, || {
            assert_ne!(Stream::current(0), default);
            sim::to_device(&x.square(), 1).sum(None).backward();
        });
        assert_eq!(Stream::current(0), default);
        assert!(host(&x.grad()).equal(&(ramp() * 2)));
    });
}

#[test]
fn each_device_draws_from_its_own_generator() {
    on_fresh_device(|| {
        let ones = [0, 1].map(|index| sim::to_device(&ramp().ones_like(), index));
        let draw = |index: usize| host(&ones[index].dropout(0.5, true));
        let next_on_cpu = ramp().rand_like();
        sim::manual_seed(0);
        let first = draw(0);
        assert!((64..192).contains(&first.eq(2).sum(None).int64_value(&[])));
        assert!(!draw(0).equal(&first));
        assert!(draw(1).equal(&first));
        assert!(ramp().rand_like().equal(&next_on_cpu));

        tch::manual_seed(0);
        let private = [5, 5, 6].map(|seed| host(&Generator::beside(&ones[0], seed).randn(&[8])));
        assert!(private[0].equal(&private[1]) && !private[0].equal(&private[2]));
        assert!(draw(0).equal(&first));
    });
}

#[test]
fn autocast_lowers_precision_inside_its_scope_only() {
    on_fresh_device(|| {
        let product = |x: &Tensor| x.view([16, 16]).matmul(&x.view([16, 16])).kind();
        let kinds = || [ramp(), device_ramp()].map(|x| product(&x));
        assert_eq!(native::cpu_autocast(kinds), [Kind::BFloat16, Kind::Float]);
        assert_eq!(sim::autocast(kinds), [Kind::Float, Kind::BFloat16]);
        assert_eq!(kinds(), [Kind::Float; 2]);
    });
}

#[test]
fn the_native_helpers_work_on_the_cpu_and_on_the_device() {
    on_fresh_device(|| {
        for x in [ramp(), device_ramp()] {
            let mut clone = native::lazy_clone(&x);
            sim::scale_through_pointer(&clone, 3.0);
            assert!(host(&clone).equal(&(host(&x) * 3)));
            assert!(Generator::beside(&x, 0).bernoulli(&clone.fill_(1)).equal(&x.ones_like()));

            let (x, calls) = (x.set_requires_grad(true), native::counted_calls());
            native::counted_double(&x).sum(None).backward();
            assert!(x.grad().equal(&x.full_like(2)));
            assert_eq!(native::counted_calls(), calls + 1);
        }
    });
}

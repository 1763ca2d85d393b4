//! What differs between the versions of libtorch.

use remat_tests::native;
use remat_tests::oracle::{Case, Way, assert_equal, check, swap_everything};
use remat_tests::target::{FLOAT, Target};
use tch::Tensor;

use crate::child;
use crate::side_effects::layer;

#[test]
fn a_libtorch_that_has_taken_the_fake_key_saves_as_much() {
    if !child::is_child() {
        let [free, taken] = ["free", "taken"].map(|key| {
            let text = child::text(child::command().env("KEY", key).output(), true);
            text.lines().find(|line| line.contains("peaks")).unwrap().to_owned()
        });
        return assert_eq!(free, taken);
    }
    if std::env::var("KEY").unwrap() == "taken" {
        native::take_fake_key();
    }
    let program = |case: &Case| {
        let (x, weight) = (case.input(&[256, 8]), case.weight(&[8, 8]));
        let block = |x: &Tensor| {
            let noise = case.target.place(&Tensor::randn([256, 8], FLOAT));
            let y = (0..8).fold(x + noise, |y, _| layer(&y.tr().tr(), &weight).dropout(0.1, true));
            (y * 2).relu_()
        };
        case.backward((0..8).fold(x, |x, _| case.region(|| block(&x))));
    };
    check(program);
    let [plain, checkpoint] = [Way::Plain, Way::Checkpoint]
        .map(|way| assert_equal(Target::Cpu, way, &swap_everything(""), program).peak_bytes());
    assert!(checkpoint < plain / 3, "{checkpoint} of {plain}");
    println!("peaks: {plain} and {checkpoint}");
}

#[cfg(asks_cuda_directly)]
#[test]
fn cudas_own_allocator_is_read_without_its_toolkit() {
    if !child::is_child() {
        let mut command = child::command();
        command.env("PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:64");
        return drop(child::text(command.output(), true));
    }
    assert_eq!(native::cuda_max_split_size(), 64 << 20);
}

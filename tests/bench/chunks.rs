//! The chunked loss against the whole one and PyTorch's, at the size of a small language model's
//! output layer.

use anyhow::{Result, ensure};
use remat::LinearCrossEntropy;
use remat_tests::target::{FLOAT, Target};
use tch::{Device, Kind, Tensor};

use crate::python::Python;
use crate::timing::{Timed, in_turns, processor_seconds, seconds};
use crate::{Options, mebibytes, print_table};

const TOKENS: i64 = 4096;
const CLASSES: i64 = 49_152;
const WIDTH: i64 = 576;
/// On both sides.
const CHUNK_ROWS: i64 = 256;

pub fn run(options: &Options) -> Result<()> {
    let target = options.target();
    tch::manual_seed(0);
    let variable = |tensor: Tensor| target.place(&tensor).requires_grad_(true);
    let hidden = variable(Tensor::randn([TOKENS, WIDTH], FLOAT));
    let weight = variable(Tensor::randn([CLASSES, WIDTH], FLOAT) * 0.04);
    let targets = target.place(&Tensor::randint(CLASSES, [TOKENS], (Kind::Int64, Device::Cpu)));
    let head = LinearCrossEntropy::default().chunk_bytes((4 * CHUNK_ROWS * CLASSES) as u64);
    let step = |in_chunks: bool| {
        let loss = match in_chunks {
            true => head.loss(&hidden, &weight, None, &targets).unwrap(),
            false => hidden.linear(&weight, None::<Tensor>).cross_entropy_for_logits(&targets),
        };
        let gradients = Tensor::run_backward(&[&loss], &[&hidden, &weight], false, false);
        Vec::from_iter(gradients.into_iter().chain([loss.detach()]))
    };

    let [(whole, plain), (chunked, in_chunks)] =
        [false, true].map(|way| remat::profile(|| step(way)));
    let loss = whole[2].double_value(&[]);
    let largest = |tensor: &Tensor| tensor.abs().max().double_value(&[]);
    let errors = whole.into_iter().zip(chunked).map(|(a, b)| largest(&(&a - b)) / largest(&a));
    let error = errors.fold(0.0, f64::max);
    ensure!(error <= 1e-5, "the losses or their gradients differ by {error:e}");

    let time = |way| match target {
        Target::Cpu => processor_seconds(|| drop(step(way))),
        _ => seconds(target, || drop(step(way))),
    };
    let python = Python::spawn(options)?;
    let mut steps = Vec::from([false, true].map(|way| Box::new(move || Ok(time(way))) as Timed));
    let mut peaks = vec![plain.peak_bytes(), in_chunks.peak_bytes()];
    if let Some((theirs, peak)) = python.load_loss([&hidden, &weight, &targets], CHUNK_ROWS)? {
        ensure!((theirs / loss - 1.0).abs() < 1e-4, "the loss is {loss}, but {theirs} in PyTorch");
        steps.push(python.timed_loss());
        peaks.push(peak);
    }
    let times = in_turns(&mut steps, options.seconds)?;
    let row = |index: usize| {
        let ratio = times[1].combine(&times[index], |ours, theirs| ours / theirs);
        [
            ["whole", "remat", "linear_cross_entropy"][index].to_owned(),
            mebibytes(peaks[index]),
            format!("{:.3}", peaks[1] as f64 / peaks[index] as f64),
            times[index].to_string(),
            format!("{:.2} ± {:.2}", ratio.median(), ratio.spread()),
        ]
    };
    let clock = if target == Target::Cpu { "processor time, ms" } else { "step, ms" };
    print_table(
        &format!(
            "{TOKENS} tokens in chunks of {CHUNK_ROWS}, {CLASSES} classes, width {WIDTH}; results \
             within {error:.1e}"
        ),
        ["", "peak, MiB", "remat's, over it", clock, "remat's, over it"],
        (0..peaks.len()).map(row).collect(),
    );
    Ok(())
}

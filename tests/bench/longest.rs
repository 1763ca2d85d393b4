//! The longest sequence on which a Llama of 8 billion weights trains, on one card.
//!
//! Each length of each side has a process of its own, since plans and the allocator's segments stay.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tch::Device;

use crate::large::lora::Llama;
use crate::python::write_scripts;
use crate::{Options, print_table};

const SHORTEST: i64 = 1024;
const LONGEST: i64 = 1 << 21;
/// The figures are of the last.
const STEPS: usize = 3;
const SIDES: [&str; 3] = ["remat", "pytorch-pieces", "pytorch"];

/// Prints what a step of this length takes, as one line of JSON.
pub fn measure(length: i64) -> Result<()> {
    let model = Llama::new(length, Device::Cuda(0));
    let step = || -> Result<()> {
        model.store.trainable_variables().iter_mut().for_each(tch::Tensor::zero_grad);
        Ok(model.loss()?.f_backward()?)
    };
    (1..STEPS).try_for_each(|_| step())?;
    let (result, report) = remat::profile(step);
    result?;
    let host: u64 = report.groups().iter().map(|group| group.peak_host_bytes).sum();
    let card = &serde_json::from_str::<Value>(&report.to_json())?["devices"][0];
    println!("{}", json!([card["flushes"], card["reserved_bytes"], host]));
    Ok(())
}

/// The flushes, the reserved bytes and the pinned bytes, unless it runs out of memory.
fn ask(mut command: Command) -> Result<Option<[u64; 3]>> {
    let output = command.output().context("cannot start a process for one length")?;
    let errors = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() && errors.contains("out of memory") {
        return Ok(None);
    }
    ensure!(output.status.success(), "{command:?} has failed: {errors}");
    Ok(Some(serde_json::from_slice(&output.stdout)?))
}

pub fn run(options: &Options) -> Result<()> {
    let (scripts, mut rows) = (write_scripts()?, Vec::new());
    let gibibytes = |bytes: u64| format!("{:.1}", bytes as f64 / f64::from(1 << 30));
    for side in SIDES.into_iter().filter(|side| options.wants(side)) {
        for length in (SHORTEST.ilog2()..=LONGEST.ilog2()).map(|bits| (1_i64 << bits).to_string()) {
            let mut command = Command::new(std::env::current_exe()?);
            command.args(["--device", "cuda", "--length", &length]);
            if side != "remat" {
                command = Command::new("python3");
                command.arg(scripts.path().join("longest.py")).args([
                    side,
                    &length,
                    &STEPS.to_string(),
                ]);
                command.env("PYTORCH_ALLOC_CONF", "expandable_segments:True");
            }
            let Some([flushes, reserved, host]) = ask(command)? else {
                rows.push([side.into(), length, "runs out".into(), String::new(), String::new()]);
                break;
            };
            rows.push([
                side.into(),
                length,
                flushes.to_string(),
                gibibytes(reserved),
                gibibytes(host),
            ]);
        }
    }
    let source = match std::fs::read_to_string("/proc/self/maps")?.contains("stand_in") {
        true => "These are figures of libtorch's allocator on the stand-in, and not of a run.",
        false => "These are figures of a run on this machine's card.",
    };
    print_table(
        &format!(
            "Step {STEPS} of a Llama of 8 billion weights in bf16, with LoRA of rank 16. {source}"
        ),
        ["side", "tokens", "flushes", "reserved, GiB", "pinned on the host, GiB"],
        rows,
    );
    Ok(())
}

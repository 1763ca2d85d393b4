//! Fine-tunes rust-bert's GPT-2 without remat and then under a budget, and compares the two runs.
//!
//! It takes a folder that holds distilgpt2 as Hugging Face has it, and a text file.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use remat::Policy;
use remat::tch::nn::{self, OptimizerConfig};
use remat::tch::{self, Device, Kind, Tensor};
use rust_bert::Config;
use rust_bert::gpt2::{GPT2LMHeadModel, Gpt2Config};
use rust_tokenizers::tokenizer::{Gpt2Tokenizer, Tokenizer};

const STEPS: usize = 5;
const BATCH: i64 = 2;
const LENGTH: i64 = 512;
/// The most that the budgeted run may take of the plain run's peak.
const SHARE: f64 = 0.4;

/// The attribute is all that training needs of remat. The rest measures what it saves.
#[remat::checkpoint(budget = "600MiB")]
fn loss(model: &GPT2LMHeadModel, tokens: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let logits = model.forward_t(Some(tokens), None, None, None, None, None, true)?.lm_logits;
    Ok(logits.flatten(0, 1).cross_entropy_for_logits(&targets.flatten(0, 1)))
}

struct Run {
    losses: Vec<f64>,
    /// The highest of all steps, beyond the weights, their gradients and the optimiser's state.
    peak_bytes: u64,
    store: nn::VarStore,
}

fn fine_tune(folder: &Path, text: &Tensor) -> Result<Run> {
    let mut store = nn::VarStore::new(Device::cuda_if_available());
    let mut config = Gpt2Config::from_file(folder.join("config.json"));
    // Only generation reads the cache of keys and values, and no budget can drop an output.
    config.output_past = Some(false);
    let model = GPT2LMHeadModel::new(store.root(), &config);
    store.load(folder.join("model.safetensors"))?;
    for (name, weight) in store.variables() {
        if name.ends_with(".attn.bias") {
            // This is the causal mask, which rust-bert makes trainable.
            let _ = weight.set_requires_grad(false);
        } else {
            // The gradient is made now, so that the first step's peak does not count it.
            weight.sum(Kind::Float).backward();
        }
    }

    let mut optimizer = nn::AdamW::default().build(&store, 1e-4)?;
    let windows = text.unfold(0, LENGTH + 1, 1);
    let (mut losses, mut peak_bytes) = (Vec::new(), 0);
    tch::manual_seed(0);
    for step in 1..=STEPS {
        let starts = Tensor::randint(windows.size()[0], [BATCH], (Kind::Int64, Device::Cpu));
        let batch = windows.index_select(0, &starts).to_device(store.device());
        // The optimiser's own `zero_grad` would free the gradients.
        store.trainable_variables().iter_mut().for_each(Tensor::zero_grad);
        let (loss, report) = remat::profile(|| {
            let loss = loss(&model, &batch.narrow(1, 0, LENGTH), &batch.narrow(1, 1, LENGTH))?;
            loss.f_backward()?;
            anyhow::Ok(loss.double_value(&[]))
        });
        let loss = loss?;
        ensure!(loss.is_finite(), "the loss is {loss} at step {step}");
        optimizer.step();
        println!("  step {step}: loss {loss:.7}, peak {} MiB", report.peak_bytes() >> 20);
        losses.push(loss);
        peak_bytes = peak_bytes.max(report.peak_bytes());
    }
    Ok(Run { losses, peak_bytes, store })
}

fn tokenize(folder: &Path, file: &Path) -> Result<Tensor> {
    let text = fs::read_to_string(file).with_context(|| file.display().to_string())?;
    let tokenizer =
        Gpt2Tokenizer::from_file(folder.join("vocab.json"), folder.join("merges.txt"), false)?;
    let tokens = tokenizer.convert_tokens_to_ids(&tokenizer.tokenize(&text));
    ensure!(tokens.len() > LENGTH as usize, "{} must have over {LENGTH} tokens", file.display());
    Ok(Tensor::from_slice(&tokens))
}

fn same_weights(left: &nn::VarStore, right: &nn::VarStore) -> bool {
    let bits = |weight: &Tensor| weight.detach().view_dtype(Kind::Int);
    let right = right.variables();
    left.variables().iter().all(|(name, weight)| bits(weight).equal(&bits(&right[name])))
}

fn main() -> Result<()> {
    let [folder, file] = &Vec::from_iter(env::args_os().skip(1).map(PathBuf::from))[..] else {
        bail!("expected two arguments: the model's folder and a text file");
    };
    let text = tokenize(folder, file)?;
    println!("Without remat:");
    let plain = Policy::off().scope(|| fine_tune(folder, &text))?;
    println!("Under the budget:");
    let budgeted = fine_tune(folder, &text)?;

    let bits = |run: &Run| Vec::from_iter(run.losses.iter().map(|loss| loss.to_bits()));
    ensure!(bits(&plain) == bits(&budgeted), "the losses differ");
    ensure!(same_weights(&plain.store, &budgeted.store), "the trained weights differ");
    let share = budgeted.peak_bytes as f64 / plain.peak_bytes as f64;
    println!(
        "The {STEPS} losses and the trained weights are bit-equal, at {:.1}% of the plain peak.",
        100.0 * share
    );
    ensure!(0.0 < share && share <= SHARE, "the peak must be at most {}%", 100.0 * SHARE);
    Ok(())
}

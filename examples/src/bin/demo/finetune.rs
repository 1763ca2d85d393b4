//! `finetune`: trains a pretrained GPT-2 or Llama on the user's text.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use remat_examples::corpus::Corpus;
use remat_examples::model::LanguageModel;
use remat_examples::pretrained::{self, Architecture, Pretrained};
use remat_examples::train::Training;
use remat_examples::variant::Variant;
use remat_examples::{files, text};
use tch::nn;

use crate::args::Finetune;
use crate::results::{self, Row};

const PROMPT_TOKENS: usize = 8;
const SAMPLE_TOKENS: usize = 48;

pub fn run(args: &Finetune) -> Result<()> {
    // Whatever can be checked is checked before the download and the training.
    let text = text::read(&args.text)?;
    let &Finetune { steps, batch, length, min_length, learning_rate, seed, device, .. } = args;
    ensure!(
        min_length.is_none_or(|shortest| shortest <= length),
        "--min-length must not be more than --length, which is {length}"
    );
    let requested = args.memory.variant()?;
    let has_default = requested.is_none();
    let mut variant = requested.map_or_else(Variant::checkpointed, Ok)?;
    files::check_folder(&args.output)?;
    let pretrained = open_model(args)?;
    let is_llama = matches!(pretrained.config, Architecture::Llama(_));
    if is_llama && has_default {
        variant = Variant::auto().unless_overridden()?;
    }
    let shortest = min_length.unwrap_or(if is_llama { length.div_ceil(2) } else { length });
    let tokens = pretrained.tokenizer.encode(&text)?;
    let corpus = Corpus::new(&tokens, batch.into(), length.into())
        .with_context(|| args.text.display().to_string())?
        .with_shortest(shortest.into())?;
    let training = Training { corpus, steps: steps as usize, learning_rate, seed };

    let train = |variant: &Variant| -> Result<(Row, Box<dyn LanguageModel>, nn::VarStore)> {
        let store = nn::VarStore::new(device);
        let model = pretrained.load(&store)?;
        Ok((Row::train(&training, variant, &*model, &store)?, model, store))
    };
    let lengths =
        if shortest < length { format!("{shortest} to {length}") } else { length.to_string() };
    println!(
        "Fine-tuning on {} tokens: {steps} steps, batch {batch}, length {lengths}, on {}.",
        tokens.len(),
        results::device_name(device)
    );
    let plain = if args.compare { Some(train(&Variant::plain())?.0) } else { None };
    let (row, model, store) = train(&variant)?;
    match &plain {
        Some(plain) => results::print_comparison(plain, [&row])?,
        None => println!("Peak memory {}, {:.2} s a step.", ByteSize(row.peak()), row.seconds()),
    }
    results::explain_budget(&row);
    if let [first, .., last] = row.run.losses[..] {
        println!("The loss went from {first:.6} to {last:.6}.");
    }

    let prompt = match &args.prompt {
        Some(prompt) => pretrained.tokenizer.encode(prompt)?,
        None => tokens.iter().copied().take(PROMPT_TOKENS).collect(),
    };
    let continuation = model.generate(&prompt, SAMPLE_TOKENS);
    println!("\nSample:\n{}\n", pretrained.tokenizer.decode(&[prompt, continuation].concat())?);

    args.memory.show_report(&row)?;
    pretrained.save(&store, &args.output)?;
    println!("Saved the model in {}", args.output.display());
    Ok(())
}

/// A folder of the user's comes before a model on Hugging Face with the same name.
fn find_folder(model: Option<&Path>) -> Result<PathBuf> {
    let Some(path) = model else {
        return pretrained::download_distilgpt2()
            .map_err(|error| anyhow!("{error:#} (--model DIR uses a local copy)"));
    };
    match path.to_str().filter(|name| !path.exists() && pretrained::is_model_name(name)) {
        Some(name) => pretrained::download(name)
            .map_err(|error| anyhow!("the model folder {name} does not exist, and {error:#}")),
        None => Ok(path.to_owned()),
    }
}

fn open_model(args: &Finetune) -> Result<Pretrained> {
    let folder = find_folder(args.model.as_deref())?;
    let pretrained = Pretrained::open(&folder)?;
    let context = pretrained.config.context();
    ensure!(
        i64::from(args.length) <= context,
        "--length {} is more than the {context} tokens that the model can read",
        args.length
    );
    Ok(pretrained)
}

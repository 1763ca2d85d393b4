//! `finetune`: trains a pretrained GPT-2 on the user's text.

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use remat_examples::corpus::Corpus;
use remat_examples::gpt::Gpt;
use remat_examples::pretrained::{self, Pretrained};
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
    let variant = args.memory.variant()?.map_or_else(Variant::checkpointed, Ok)?;
    files::check_folder(&args.output)?;
    let pretrained = open_model(args)?;
    let tokens = pretrained.tokenizer.encode(&text)?;
    let corpus = Corpus::new(&tokens, args.batch.into(), args.length.into())
        .with_context(|| args.text.display().to_string())?;
    let &Finetune { steps, batch, length, learning_rate, seed, device, .. } = args;
    let training = Training { corpus, steps: steps as usize, learning_rate, seed };

    let train = |variant: &Variant| -> Result<(Row, Gpt, nn::VarStore)> {
        let store = nn::VarStore::new(device);
        let model = pretrained.load(&store)?;
        Ok((Row::train(&training, variant, &model, &store)?, model, store))
    };
    println!(
        "Fine-tuning on {} tokens: {steps} steps, batch {batch}, length {length}, on {}.",
        tokens.len(),
        results::device_name(device)
    );
    let plain = if args.compare { Some(train(&Variant::plain())?.0) } else { None };
    let (row, model, store) = train(&variant)?;
    match &plain {
        Some(plain) => results::print_comparison(plain, [&row])?,
        None => println!("Peak memory {}, {:.2} s a step.", ByteSize(row.peak()), row.seconds()),
    }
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

fn open_model(args: &Finetune) -> Result<Pretrained> {
    let folder = match &args.model {
        Some(folder) => folder.clone(),
        None => pretrained::download_distilgpt2()
            .map_err(|error| anyhow!("{error:#} (--model DIR uses a local copy)"))?,
    };
    let pretrained = Pretrained::open(&folder)?;
    let context = pretrained.config.context;
    ensure!(
        i64::from(args.length) <= context,
        "--length {} is more than the {context} tokens that the model can read",
        args.length
    );
    Ok(pretrained)
}

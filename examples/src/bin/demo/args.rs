//! The command line.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use bytesize::ByteSize;
use clap::builder::RangedI64ValueParser;
use clap::{Args, Parser, Subcommand};
use remat_examples::variant::Variant;
use tch::{Cuda, Device};

use crate::report_file::ReportFile;
use crate::results::Row;

/// Trains a small GPT with and without remat, and compares memory, time and gradients.
#[derive(Parser)]
#[command(name = "./x demo", bin_name = "./x demo", args_conflicts_with_subcommands = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub model: SmallModel,
    #[command(flatten)]
    pub memory: Memory,
}

#[derive(Subcommand)]
pub enum Command {
    /// Fine-tune a GPT-2 or a Llama on your text, save it and print a sample
    Finetune(Finetune),
    /// Plot the small GPT's peak memory against its step time, over a range of budgets
    Sweep(Sweep),
    /// The default job's child process
    #[command(hide = true)]
    Limited(LimitedRun),
}

#[derive(Args)]
pub struct SmallModel {
    /// Training steps for each variant
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = positive())]
    pub steps: u32,
    /// Transformer blocks
    #[arg(long, value_name = "N", default_value_t = 12, value_parser = positive())]
    pub blocks: u32,
    /// Sequences in a step
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = positive())]
    pub batch: u32,
    /// Tokens in a sequence
    #[arg(long, value_name = "N", default_value_t = 128, value_parser = positive())]
    pub length: u32,
    /// auto (CUDA if it is there), cpu, cuda or cuda:N
    #[arg(long, default_value = "auto", value_parser = parse_device)]
    pub device: Device,
}

#[derive(Args)]
pub struct Memory {
    /// Train within this many bytes of activations, such as 64MiB, or "auto" for what the device has
    /// left
    #[arg(long, value_name = "SIZE", value_parser = parse_budget)]
    budget: Option<Budget>,
    /// Train under a policy file, such as those in examples/policies
    #[arg(long, value_name = "FILE", conflicts_with = "budget")]
    policy: Option<PathBuf>,
    /// Write the memory report of the budget or policy run, else of the checkpointed run, as
    /// .json, .svg, .txt, or .trace for Perfetto
    #[arg(long, value_name = "FILE", value_parser = ReportFile::parse)]
    report: Option<ReportFile>,
}

#[derive(Clone, Copy)]
enum Budget {
    Auto,
    Size(ByteSize),
}

#[derive(Args)]
pub struct Finetune {
    /// The text to learn from, in UTF-8, or UTF-16 with a byte-order mark
    #[arg(long, value_name = "FILE")]
    pub text: PathBuf,
    /// A GPT-2 or a Llama: a folder with config.json, tokenizer.json and model.safetensors, or a
    /// name on Hugging Face, such as HuggingFaceTB/SmolLM2-135M-Instruct. By default a GPT-2 has a
    /// checkpoint on each block, and a Llama has --budget auto [default: distilbert/distilgpt2]
    #[arg(long, value_name = "DIR|NAME")]
    pub model: Option<PathBuf>,
    /// The folder for the fine-tuned model; its files are replaced only by a run that succeeds
    #[arg(long, value_name = "DIR", default_value = "finetuned")]
    pub output: PathBuf,
    /// Train without remat first, and compare memory, time and losses
    #[arg(long)]
    pub compare: bool,
    /// Training steps
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = positive())]
    pub steps: u32,
    /// Sequences in a step
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = positive())]
    pub batch: u32,
    /// Tokens in a sequence
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = positive())]
    pub length: u32,
    /// Draws each batch's length from this up to --length, which the last batch has [default:
    /// --length for a GPT-2, half of it for a Llama]
    #[arg(long, value_name = "N", value_parser = positive())]
    pub min_length: Option<u32>,
    /// AdamW's learning rate
    #[arg(long, value_name = "RATE", default_value_t = 1e-4, value_parser = parse_rate)]
    pub learning_rate: f64,
    /// Fixes the batches, the dropout masks and the sample
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: i64,
    /// What the sample starts with [default: the text's first words]
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub prompt: Option<String>,
    /// auto (CUDA if it is there), cpu, cuda or cuda:N
    #[arg(long, default_value = "auto", value_parser = parse_device)]
    pub device: Device,
    #[command(flatten)]
    pub memory: Memory,
}

#[derive(Args)]
pub struct Sweep {
    /// Trains every variant this many times, in turns, and shows each one's fastest run
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// The SVG file for the plot
    #[arg(long, value_name = "FILE", default_value = "sweep.svg")]
    pub output: PathBuf,
    #[command(flatten)]
    pub model: SmallModel,
}

#[derive(Args)]
pub struct LimitedRun {
    /// The bytes that a step may take
    pub room: u64,
    /// The file for the results
    pub results: PathBuf,
    #[command(flatten)]
    pub model: SmallModel,
}

impl Memory {
    /// The variant that `--budget` or `--policy` asks for.
    pub fn variant(&self) -> Result<Option<Variant>> {
        match &self.policy {
            Some(path) => Variant::from_file(path).map(Some),
            None => Ok(self.budget.map(|budget| match budget {
                Budget::Auto => Variant::auto(),
                Budget::Size(size) => Variant::budget(size),
            })),
        }
    }

    /// Prints what the budget or policy did in `row`'s run, and writes the `--report` file.
    pub fn show_report(&self, row: &Row) -> Result<()> {
        if self.budget.is_some() || self.policy.is_some() {
            println!("\nThe report of \"{}\":\n{}", row.name, row.report()?);
        }
        self.report.as_ref().map_or(Ok(()), |file| file.write(row))
    }
}

fn positive() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..)
}

fn parse_rate(text: &str) -> Result<f64> {
    let rate: f64 = text.parse()?;
    ensure!(rate > 0.0 && rate.is_finite(), "expected a positive number, such as 1e-4");
    Ok(rate)
}

fn parse_budget(text: &str) -> Result<Budget> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(Budget::Auto);
    }
    // A bare number is far likelier to be a forgotten unit than a count of bytes.
    let has_unit = text.contains(char::is_alphabetic);
    match text.trim().parse() {
        Ok(size) if has_unit && size > ByteSize(0) => Ok(Budget::Size(size)),
        _ => bail!("expected a positive size with its unit, such as 64MiB or 1.5GB, or auto"),
    }
}

fn parse_device(text: &str) -> Result<Device> {
    let index = match text.to_lowercase().as_str() {
        "auto" => return Ok(Device::cuda_if_available()),
        "cpu" => return Ok(Device::Cpu),
        "cuda" => 0,
        other => match other.strip_prefix("cuda:").map(str::parse::<u16>) {
            Some(Ok(index)) => index,
            _ => bail!("expected auto, cpu, cuda or cuda:N"),
        },
    };
    let count = Cuda::device_count();
    ensure!(i64::from(index) < count, "libtorch finds {count} CUDA devices");
    Ok(Device::Cuda(index.into()))
}

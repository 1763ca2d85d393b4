//! The benchmarks behind `./x bench`. Whatever is compared is measured in one run.

mod budgets;
mod chunks;
mod cost;
mod large;
mod longest;
mod overhead;
mod peers;
mod python;
mod resident;
mod subject;
mod swap;
mod tables;
mod timing;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use comfy_table::{Table, presets};
use remat_tests::target::Target;

/// Measures remat against the plain program and against PyTorch.
#[derive(Parser)]
struct Options {
    /// What to measure. The default is all of it but longest, and on a CPU the first three need --shrink.
    sections: Vec<Section>,
    /// Where the models run.
    #[arg(long, default_value = "cpu", value_parser = ["cpu", "cuda"])]
    device: String,
    /// Measure nothing: only say whether CUDA is loaded, and whether the device is there.
    #[arg(long)]
    check: bool,
    /// Only these, separated by commas: models, workloads, networks, ways, or the tables
    /// card, blocks, planning, auto, lengths, unused, recording, idle, scaling and profile.
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Run card, models and model-budgets at a small size. That tries their code, even on a CPU,
    /// and the figures mean nothing.
    #[arg(long)]
    shrink: bool,
    /// About how long to time each workload, in seconds. Each step runs at least five times.
    /// The large models take no notice: each of their ways is timed five times.
    #[arg(long, default_value_t = 60.0)]
    seconds: f64,
    /// Compute threads, on both sides.
    #[arg(long, default_value_t = 1)]
    threads: i32,
    /// One length of longest, in this process.
    #[arg(long, hide = true)]
    length: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// The rates of the device and of its link to the host.
    Card,
    /// The large models llama1b, gpt2, small and resnet50, in the ways plain, checkpoint, keep,
    /// swap, save_on_cpu, checkpoint-swap, compile and compile-0.5.
    Models,
    /// The large models, in the ways budget and budget-swap.
    ModelBudgets,
    /// Full and selective checkpoints, against torch.utils.checkpoint.
    Checkpoint,
    /// Swapping, against checkpointing and, on a GPU, save_on_cpu.
    Swap,
    /// Budgets, against torch.compile's activation_memory_budget.
    Compile,
    /// Peaks and recomputation under budgets, and the time that planning takes.
    Budget,
    /// The chunked loss, against the whole one and PyTorch's linear_cross_entropy.
    Chunks,
    /// The cost of recording, of regions that are off, and of depth.
    Overhead,
    /// The time of CPU steps with remat's heap, against malloc.
    Resident,
    /// The longest sequence for a Llama of 8 billion weights, on the sides remat, pytorch-pieces and
    /// pytorch. With no card, `./x bench longest` uses the stand-in.
    Longest,
}

impl Options {
    fn target(&self) -> Target {
        if self.device == "cuda" { Target::Cuda } else { Target::Cpu }
    }

    fn can_run(&self, section: Section) -> bool {
        let is_large = matches!(section, Section::Card | Section::Models | Section::ModelBudgets);
        match section {
            Section::Longest => self.sections.contains(&section),
            _ => !is_large || self.shrink || self.target() == Target::Cuda,
        }
    }

    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|only| only == name)
    }
}

fn main() -> Result<()> {
    let options = Options::parse();
    let has_cuda = std::fs::read_to_string("/proc/self/maps")?.contains("libtorch_cuda.so");
    let library = format!("libtorch_cuda is {}loaded", if has_cuda { "" } else { "not " });
    let has_device = options.target() == Target::Cpu || tch::Cuda::is_available();
    ensure!(has_device, "there is no CUDA device here ({library})");
    if options.check {
        println!("{library}; CUDA devices: {}", tch::Cuda::device_count());
        return Ok(());
    }
    ensure!(
        options.sections.iter().all(|&section| options.can_run(section)),
        "card, models and model-budgets are sized for a GPU: add --device cuda, or --shrink"
    );
    tch::set_num_threads(options.threads);
    if let Some(length) = options.length {
        return longest::measure(length);
    }
    let is_all = options.sections.is_empty();
    let sections = if is_all { Section::value_variants() } else { &options.sections };
    let mut failures = Vec::new();
    // Time on a GPU is dear, so one section's failure does not stop the others.
    for &section in sections.iter().filter(|&&section| options.can_run(section)) {
        failures.extend(run(section, &options).err().map(|error| format!("{error:#}")));
    }
    ensure!(failures.is_empty(), failures.join("\n"));
    Ok(())
}

fn run(section: Section, options: &Options) -> Result<()> {
    match section {
        Section::Card => tables::card(options)?,
        Section::Models => tables::models(options)?,
        Section::ModelBudgets => tables::budgets(options)?,
        Section::Checkpoint => peers::checkpoint(options)?,
        Section::Swap => swap::run(options)?,
        Section::Compile => peers::compile(options)?,
        Section::Budget => budgets::run(options)?,
        Section::Overhead => overhead::run(options),
        Section::Chunks => chunks::run(options)?,
        Section::Resident => resident::run(options)?,
        Section::Longest => longest::run(options)?,
    }
    Ok(())
}

/// Prints a table in Markdown.
fn print_table<const N: usize>(title: &str, headings: [&str; N], rows: Vec<[String; N]>) {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(headings).add_rows(rows);
    if !table.is_empty() {
        println!("\n{title}\n\n{table}");
    }
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.2}", bytes as f64 / f64::from(1 << 20))
}

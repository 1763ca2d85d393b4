//! `./x bench trace`: plans a step that was traced on a GPU, and scores the plan by the trace's times.

mod card;
mod drive;
mod file;
mod recording;
mod score;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{ArgGroup, Parser};
use remat_syntax::size;

use crate::recording::{Recording, Way};

/// Predicts a step's time and peak on an H100, as multiples of the plain step's.
#[derive(Parser)]
#[command(bin_name = "./x bench trace", group = ArgGroup::new("plan").required(true))]
struct Options {
    /// A trace, as in traces/data, with or without gzip.
    file: PathBuf,
    /// Plan for a budget of this share of the plain peak.
    #[arg(long, group = "plan")]
    share: Option<f64>,
    /// Or put a region on each block, to check the scorer against measurements.
    #[arg(long, group = "plan")]
    blocks: Option<Way>,
    /// Give the budget a swap group.
    #[arg(long, conflicts_with = "blocks")]
    swap: bool,
    /// Score the budget's first call, which has no plan to follow.
    #[arg(long, conflicts_with = "blocks")]
    first: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let step = file::read(&options.file)?;
    let plain = drive::blocks(&step, &Recording::new(&step, Some(Way::Plain)), Way::Plain);
    println!("{}: {:.1} ms and {} plain", step.model, step.seconds * 1e3, size::show(plain.peak));
    let score = match (options.share, options.blocks) {
        (Some(share), _) => {
            ensure!(share > 0.0 && share.is_finite(), "--share must be above 0, such as 0.5");
            let recording = Recording::new(&step, None);
            let limits = card::limits((plain.peak as f64 * share) as u64, options.swap);
            let started = Instant::now();
            let plan = (!options.first).then(|| remat_plan::choose(&recording.call, limits));
            println!("planned in {:.0} ms", started.elapsed().as_secs_f64() * 1e3);
            drive::budget(&step, &recording, limits, &plan.unwrap_or_default())
        }
        (None, way) => {
            let way = way.unwrap_or(Way::Plain);
            drive::blocks(&step, &Recording::new(&step, Some(way)), way)
        }
    };
    let (rerun, stalled) = (score.rerun * 1e3, score.stalled * 1e3);
    println!(
        "{rerun:.1} ms run again, {} swapped, {stalled:.1} ms stalled",
        size::show(score.swapped)
    );
    if options.share.is_some_and(|share| score.peak as f64 > share * plain.peak as f64) {
        println!("the budget is missed: the step needs {}", size::show(score.peak));
    }
    println!("predicted time and peak:");
    println!(
        "{:.4} {:.4}",
        1.0 + score.added() / step.seconds,
        score.peak as f64 / plain.peak as f64
    );
    Ok(())
}

//! `sweep`: what each byte saved costs in time.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use remat_examples::files;
use remat_examples::variant::Variant;

use crate::args::Sweep;
use crate::small::Workload;
use crate::{plot, results};

/// The budgets, in percent of the plain run's peak.
const BUDGETS: [u64; 6] = [85, 70, 50, 30, 20, 10];

pub fn run(args: &Sweep) -> Result<()> {
    let is_svg = args.output.extension().is_some_and(|end| end.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "the plot is an SVG file, so --output must end in .svg");
    files::check_file(&args.output)?;

    let workload = Workload::new(&args.model)?;
    let plain = workload.train(&Variant::plain())?;
    let per_block = workload.train_per_block()?;
    let budgets = BUDGETS
        .iter()
        .map(|percent| workload.train(&Variant::budget(ByteSize(plain.peak() * percent / 100))))
        .collect::<Result<Vec<_>>>()?;
    results::print_comparison(&plain, per_block.iter().chain(&budgets))?;

    let svg = plot::draw(&workload.description, &plain, &per_block, &budgets)?;
    files::replace_file(&args.output, &svg)?;
    println!("Wrote the plot to {}", args.output.display());
    Ok(())
}

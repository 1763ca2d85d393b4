//! `sweep`: what each byte saved costs in time.

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use remat_examples::files;
use remat_examples::variant::Variant;

use crate::args::Sweep;
use crate::results::Row;
use crate::small::Workload;
use crate::{plot, results};

/// The budgets, in percent of the plain run's peak.
const BUDGETS: [u64; 6] = [85, 70, 50, 30, 20, 10];

pub fn run(args: &Sweep) -> Result<()> {
    let is_svg = args.output.extension().is_some_and(|end| end.eq_ignore_ascii_case("svg"));
    ensure!(is_svg, "the plot is an SVG file, so --output must end in .svg");
    files::check_file(&args.output)?;

    let workload = Workload::new(&args.model)?;
    workload.announce();
    let mut rows = train_each(&workload)?;
    for _ in 1..args.rounds {
        for (fastest, row) in rows.iter_mut().zip(train_each(&workload)?) {
            if row.seconds() < fastest.seconds() {
                *fastest = row;
            }
        }
    }
    let (plain, others) = (&rows[0], &rows[1..]);
    results::print_comparison(plain, others.iter())?;

    let (per_block, budgets) = others.split_at(others.len() - BUDGETS.len());
    let svg = plot::draw(&workload.description, plain, per_block, budgets)?;
    files::replace_file(&args.output, &svg)?;
    println!("Wrote the plot to {}", args.output.display());
    Ok(())
}

/// The plain run, then those with regions around the blocks, then the budgets.
fn train_each(workload: &Workload) -> Result<Vec<Row>> {
    let mut rows = vec![workload.train(&Variant::plain())?];
    for variant in &workload.per_block {
        rows.push(workload.train(variant)?);
    }
    for percent in BUDGETS {
        let budget = Variant::budget(ByteSize(rows[0].peak() * percent / 100));
        rows.push(workload.train(&budget)?);
    }
    Ok(rows)
}

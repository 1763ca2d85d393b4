//! `./x demo`: trains language models with and without remat.

mod args;
mod finetune;
mod limited;
mod plot;
mod report_file;
mod results;
mod small;
mod sweep;

use std::process::ExitCode;

use clap::Parser;

use args::{Cli, Command};

fn main() -> ExitCode {
    let cli = Cli::parse();
    let result = match &cli.command {
        None => small::run(&cli.model, &cli.memory),
        Some(Command::Finetune(args)) => finetune::run(args),
        Some(Command::Sweep(args)) => sweep::run(args),
        Some(Command::Limited(args)) => limited::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

//! Swapping, against the plain step and against checkpointing.

use anyhow::Result;
use remat::Policy;
use remat_tests::target::Target;

use crate::peers::{Pair, compare};
use crate::python::Python;
use crate::subject::{Subject, each_block};
use crate::timing::in_turns;
use crate::{Options, mebibytes, print_table};

/// Without dropout, and with it.
const WORKLOADS: [&str; 2] = ["sdpa", "gpt"];

pub fn run(options: &Options) -> Result<()> {
    let names_one = WORKLOADS.iter().any(|name| options.wants(name));
    let mut wanted = WORKLOADS.into_iter().filter(|name| options.wants(name) || !names_one);
    wanted.try_for_each(|name| on_workload(name, options))
}

fn on_workload(name: &str, options: &Options) -> Result<()> {
    let ways = [
        ("plain", Policy::off()),
        ("swap", each_block("mode = 'swap'")),
        ("checkpoint", each_block("mode = 'checkpoint'")),
        ("checkpoint with swap", each_block("mode = 'checkpoint'\ngroup = 'default'")),
    ];
    // Under a memory cap, the plain step has to be left out.
    let ways = Vec::from_iter(
        ways.into_iter().filter(|(way, _)| options.wants(way) || options.wants(name)),
    );
    if ways.is_empty() {
        return Ok(());
    }
    let subject = Subject::new(name, options.target())?;
    let reports = Vec::from_iter(ways.iter().map(|(_, policy)| subject.profile(policy)));
    let mut steps = Vec::from_iter(ways.iter().map(|(_, policy)| subject.timed(policy.clone())));
    let times = in_turns(&mut steps, options.seconds)?;
    let row = |index: usize| {
        let (report, group) = (&reports[index], reports[index].groups().first());
        [
            ways[index].0.to_owned(),
            mebibytes(report.peak_bytes()),
            times[index].to_string(),
            format!("{:.2}", times[index].combine(&times[0], |a, b| a / b).median()),
            group.map(|group| mebibytes(group.bytes_moved)).unwrap_or_default(),
            group.map(|group| group.prefetch_misses.to_string()).unwrap_or_default(),
        ]
    };
    let headings =
        ["", "peak, MiB", "step, ms", "of the first row", "moved, MiB", "prefetch misses"];
    print_table(
        &format!("`{name}`, each block swapped"),
        headings,
        (0..ways.len()).map(row).collect(),
    );

    if options.target() == Target::Cuda {
        let pairs = [
            Pair("plain".into(), Policy::off(), "plain".into()),
            Pair("swap / save_on_cpu".into(), each_block("mode = 'swap'"), "save_on_cpu".into()),
        ];
        let python = Python::start(&subject, options)?;
        compare(&format!("`{name}`, against save_on_cpu"), &subject, &python, &pairs, options)?;
    }
    Ok(())
}

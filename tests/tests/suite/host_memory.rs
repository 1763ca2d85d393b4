//! A host kills a process that takes too much, so remat takes only its share.

use remat::{Policy, Region, Report};
use remat_tests::oracle::{Case, Way, assert_equal, swap_everything};
use remat_tests::sim;
use remat_tests::target::{FLOAT, Target, take_turn};
use tch::{Kind, Tensor};

use crate::child;
use crate::swapping::chain;

const SHARE: u64 = 64 << 20;

/// Runs the test again as one of so many ranks that each has about [`SHARE`], or less in a container.
fn run_as_a_rank() -> String {
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap();
    let line = memory.lines().find_map(|line| line.strip_prefix("MemAvailable:")).unwrap();
    let available = line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10;
    let ranks = (available / SHARE).to_string();
    child::text(child::command().env("LOCAL_WORLD_SIZE", ranks).output(), true)
}

/// A step that saves `count` values of 1 MiB, with `whole` around forward and `each` around each value.
fn step(target: Target, count: usize, whole: &Region, each: impl Fn(usize) -> Region) -> Report {
    let x = target.place(&Tensor::ones([1 << 18], FLOAT)).requires_grad_(true);
    let forward = || (0..count).fold(x.shallow_clone(), |x, at| each(at).run(|| x.sin()));
    remat::profile(|| whole.run(forward).sum(Kind::Float).backward()).1
}

#[test]
fn a_budget_takes_only_its_ranks_share() {
    if !child::is_child() {
        return drop(run_as_a_rank());
    }
    take_turn();
    let model = || Region::checkpoint("model");
    for region in [model().auto_budget(), model().budget(100 << 30)] {
        let report = step(Target::Cpu, 192, &region, |_| Region::named("block"));
        // The second has the first one's idle pages too.
        assert!(report.peak_bytes() < 2 * SHARE, "{report}");
    }
}

#[test]
fn all_groups_together_pin_only_part_of_their_ranks_share() {
    if !child::is_child() {
        let text = run_as_a_rank();
        return assert!(text.contains("the host has too little memory free"), "{text}");
    }
    take_turn();
    let swap = |at: usize| Region::swap("block").group(["even", "odd"][at % 2]);
    let report = step(Target::Simulated, 192, &Region::named("model"), swap);
    let pinned = sim::counters().pinned_bytes;
    // Its own slabs lower the share of so many ranks by next to nothing, so this is their limit.
    assert!(pinned > 0 && pinned < SHARE + SHARE / 4, "{pinned}");
    assert_eq!(report.groups().len(), 2, "{report}");
    assert!(report.groups().iter().all(|group| group.bytes_refused > 0), "{report}");
}

fn in_memory() -> Policy {
    swap_everything("in_flight = 0\ndir = '/dev/shm'")
}

#[test]
fn nothing_is_swapped_to_a_folder_in_memory() {
    take_turn();
    let program = |case: &Case| case.backward(chain(case, &case.weight(&[64, 64])));
    let report = assert_equal(Target::Cpu, Way::Swap, &in_memory(), program);
    assert_eq!(report.groups()[0].peak_host_bytes, 0, "{report}");
    assert!(report.warnings()[0].contains("/dev/shm is itself in memory"), "{report}");
}

#[test]
fn a_budget_with_a_folder_in_memory_drops_its_values_instead() {
    take_turn();
    // Each product is far dearer to make again than to swap.
    let weight = (Tensor::randn([1024, 1024], FLOAT) / 32).requires_grad_(true);
    let x = Tensor::randn([256, 1024], FLOAT);
    let forward = || (0..32).fold(x.shallow_clone(), |x, _| x.matmul(&weight)).sum(Kind::Float);
    let region = Region::checkpoint("model").budget(24 << 20).group("default");
    let step = || remat::profile(|| region.run(forward).backward()).1;
    let [_, report] = in_memory().scope(|| [step(), step()]);
    assert!(report.groups()[0].bytes_refused > 0, "{report}");
    let taken = report.peak_bytes() + report.groups()[0].peak_host_bytes;
    assert!(taken <= 25 << 20, "{report}");
}

#[test]
fn the_default_folder_is_on_a_disk() {
    if !child::is_child() {
        let mut command = child::command();
        command.env("TMPDIR", "/dev/shm").env_remove("REMAT_SWAP_DIR");
        return drop(child::text(command.output(), true));
    }
    take_turn();
    let report = step(Target::Cpu, 8, &Region::named("model"), |_| Region::swap("block"));
    assert!(report.groups()[0].bytes_moved > 0 && report.warnings().is_empty(), "{report}");
}

//! Swap files, and the ways that a disk fails.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use remat::{Policy, Report};
use remat_tests::oracle::{Case, Way, assert_equal, swap_everything};
use remat_tests::target::{Target, take_turn};

use crate::child;
use crate::swapping::chain;

fn policy_in(dir: &Path) -> Policy {
    swap_everything(&format!("in_flight = 0\ndir = {dir:?}"))
}

fn check(policy: &Policy) -> Report {
    let program = |case: &Case| case.backward(chain(case, &case.weight(&[64, 64])));
    assert_equal(Target::Cpu, Way::Swap, policy, program)
}

/// The files in `dir` that a process has open, whether or not they have names.
fn open_files(process: &str, dir: &Path) -> Vec<PathBuf> {
    let links =
        fs::read_dir(format!("/proc/{process}/fd")).unwrap().map(|link| link.unwrap().path());
    links.filter(|link| fs::read_link(link).is_ok_and(|file| file.starts_with(dir))).collect()
}

#[test]
fn files_have_no_name_are_private_and_go_with_the_graph() {
    take_turn();
    let dir = tempfile::tempdir().unwrap();
    let program = |case: &Case| {
        let never_unpacked = chain(case, &case.weight(&[64, 64]));
        let [file] = &open_files("self", dir.path())[..] else { panic!("expected one file") };
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
        drop(never_unpacked);
    };
    policy_in(dir.path()).scope(|| Case::run(Target::Cpu, Way::Swap, program));
    // The background thread closes it.
    let deadline = Instant::now() + Duration::from_secs(60);
    while !open_files("self", dir.path()).is_empty() {
        assert!(Instant::now() < deadline, "the file is still open");
        std::thread::yield_now();
    }
}

#[test]
fn a_missing_or_read_only_directory_leaves_values_in_memory() {
    take_turn();
    // Not even root can make a file in /sys.
    for dir in ["/no/such/directory", "/sys"] {
        let report = check(&policy_in(dir.as_ref()));
        assert_eq!((report.groups()[0].bytes_moved, report.warnings().len()), (0, 1), "{report}");
        assert!(report.warnings()[0].contains(&format!("cannot make a file in {dir}: ")));
    }
}

#[test]
fn a_limit_on_file_size_leaves_values_in_memory_with_one_warning() {
    if child::is_child() {
        take_turn();
        let limit = libc::rlimit { rlim_cur: 100_000, rlim_max: 100_000 };
        // SAFETY: the limit outlives the call.
        unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) };
        let report = check(&swap_everything("in_flight = 0"));
        let group = &report.groups()[0];
        return assert!(group.bytes_moved > 0 && group.bytes_refused > 0, "{report}");
    }
    let text = child::text(child::command().output(), true);
    assert_eq!(text.matches("cannot write its file").count(), 1, "{text}");
    assert!(text.contains("File too large"), "{text}");
}

#[test]
fn a_truncated_file_is_an_error_that_names_the_region() {
    take_turn();
    let dir = tempfile::tempdir().unwrap();
    let program = |case: &Case| {
        let loss = case.loss(chain(case, &case.weight(&[64, 64])));
        let file = File::options().write(true).open(&open_files("self", dir.path())[0]);
        file.unwrap().set_len(1000).unwrap();
        let message = loss.f_backward().unwrap_err().to_string();
        assert!(message.contains("swap `case` (tests/src/oracle.rs:"), "{message}");
        assert!(message.contains("truncated"), "{message}");
    };
    policy_in(dir.path()).scope(|| Case::run(Target::Cpu, Way::Swap, program));
    assert!(check(&policy_in(dir.path())).groups()[0].bytes_moved > 0);
}

#[test]
fn no_file_outlives_a_killed_process() {
    if child::is_child() {
        let program = |case: &Case| {
            let _graph = chain(case, &case.weight(&[64, 64]));
            println!("\nswapped");
            std::io::stdin().read_line(&mut String::new()).unwrap();
        };
        take_turn();
        return drop(
            swap_everything("in_flight = 0").scope(|| Case::run(Target::Cpu, Way::Swap, program)),
        );
    }
    let dir = tempfile::tempdir().unwrap();
    let mut process = child::command().env("REMAT_SWAP_DIR", dir.path()).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap() == "swapped"));
    assert_eq!(open_files(&process.id().to_string(), dir.path()).len(), 1);
    process.kill().unwrap();
    process.wait().unwrap();
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}

#[test]
fn two_processes_share_a_directory_and_a_group_name() {
    if child::is_child() {
        take_turn();
        return (0..10)
            .for_each(|_| assert!(check(&swap_everything("")).groups()[0].bytes_moved > 0));
    }
    let dir = tempfile::tempdir().unwrap();
    let ranks = [(); 2].map(|()| child::command().env("REMAT_SWAP_DIR", dir.path()).spawn());
    for rank in ranks {
        child::text(rank.unwrap().wait_with_output(), true);
    }
}

#[test]
fn resident_memory_falls_with_the_peak() {
    crate::resident::assert_resident_memory_follows(&[256, 256]);
}

//! Runs a test again in a process of its own, for what belongs to a whole process.

use std::process::{Command, Output, Stdio};

const MARK: &str = "REMAT_TEST_CHILD";

pub fn is_child() -> bool {
    std::env::var_os(MARK).is_some()
}

/// A command that runs the current test alone, with [`is_child`] true.
pub fn command() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    // The child of an ignored test would otherwise pass without running.
    command.arg("--include-ignored");
    command.env(MARK, "1").env("RUST_BACKTRACE", "0").env_remove("REMAT_POLICY");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// All that a child printed, once it has passed or failed as expected.
#[track_caller]
pub fn text(output: std::io::Result<Output>, passes: bool) -> String {
    let output = output.unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.success(), passes, "{text}");
    assert!(text.contains("running 1 test"), "{text}");
    text
}

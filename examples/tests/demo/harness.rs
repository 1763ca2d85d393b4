//! Runs the demo in a scratch folder and reads what it prints.

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Output};

use bytesize::ByteSize;
use tempfile::TempDir;

pub struct Scratch(TempDir);

/// A line of the demo's table.
#[derive(Debug)]
pub struct Row {
    pub name: String,
    pub peak: u64,
    pub bit_equal: bool,
}

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::with_prefix("remat demo").unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Returns the standard output of a run that must succeed.
    pub fn succeed(&self, args: &str) -> String {
        let output = self.run(args);
        assert!(output.status.success(), "{args}: {output:#?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Checks that the run fails without a panic, and that its error says `expected`.
    /// Returns all of its standard error.
    pub fn fail(&self, args: &str, expected: &str) -> String {
        let output = self.run(args);
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(matches!(output.status.code(), Some(1 | 2)), "{args}: {}: {stderr}", output.status);
        let error = stderr.lines().find(|line| line.starts_with("error: ")).unwrap_or_default();
        assert!(error.contains(expected), "{args}: expected {expected:?} in {stderr:?}");
        stderr
    }

    /// As in a shell, `args` may start with words such as `NAME=value`.
    fn run(&self, args: &str) -> Output {
        let variables: Vec<_> =
            args.split_whitespace().map_while(|word| word.split_once('=')).collect();
        Command::new(env!("CARGO_BIN_EXE_demo"))
            .args(args.split_whitespace().skip(variables.len()))
            .current_dir(&self.0)
            .env_remove("REMAT_POLICY")
            // Tests run side by side, and libtorch's threads spin while they wait for each other.
            .env("OMP_NUM_THREADS", "1")
            .envs(variables)
            .output()
            .unwrap()
    }
}

pub fn table(stdout: &str) -> Vec<Row> {
    let row = |line: &str| {
        let cells: Vec<&str> = line.split('|').map(str::trim).collect();
        let peak: ByteSize = cells[2].split('(').next().unwrap().trim().parse().unwrap();
        let bit_equal = cells[5..7] == ["bit-equal"; 2];
        Row { name: cells[1].to_owned(), peak: peak.as_u64(), bit_equal }
    };
    stdout.lines().filter(|line| line.starts_with('|')).skip(2).map(row).collect()
}

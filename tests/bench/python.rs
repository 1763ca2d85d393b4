//! PyTorch's side of a comparison, which is `peer.py` in a process of its own.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::Options;
use crate::subject::Subject;
use crate::timing::Timed;

pub struct Python(RefCell<(Child, BufReader<ChildStdout>)>);

impl Python {
    /// Builds the subject's twin, and checks that the two agree.
    pub fn start(subject: &Subject, options: &Options) -> Result<Self> {
        let mut child = Command::new("python3")
            .args(["-c", include_str!("peer.py")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start python3, which PyTorch's side needs")?;
        let answers = BufReader::new(child.stdout.take().context("python3 has no output")?);
        let python = Self(RefCell::new((child, answers)));

        let folder = tempfile::tempdir()?;
        let file = folder.path().join("model.npz");
        subject.save(&file)?;
        let (device, threads) = (&options.device, options.threads);
        let load = json!({ "load": file, "model": subject.description, "device": device, "threads": threads });
        let (theirs, ours): ([f64; 2], _) =
            (serde_json::from_value(python.ask(&load)?)?, subject.fingerprint());
        let agree =
            ours.iter().zip(theirs).all(|(ours, theirs)| (ours / theirs - 1.0).abs() < 1e-3);
        ensure!(
            agree,
            "the models differ: loss and gradient norm are {ours:?}, but {theirs:?} in PyTorch"
        );
        Ok(python)
    }

    fn ask(&self, request: &Value) -> Result<Value> {
        let (child, answers) = &mut *self.0.borrow_mut();
        let mut answer = String::new();
        writeln!(child.stdin.as_mut().context("python3 has no input")?, "{request}")?;
        answers.read_line(&mut answer)?;
        serde_json::from_str(&answer).context("PyTorch's side failed; it needs torch and numpy")
    }

    /// The peak bytes and the number of matmuls and convolutions of a step.
    pub fn profile(&self, way: &str) -> Result<(u64, u64)> {
        Ok(serde_json::from_value(self.ask(&json!({ "profile": way }))?)?)
    }

    pub fn timed(&self, way: String) -> Timed<'_> {
        Box::new(move || Ok(serde_json::from_value(self.ask(&json!({ "time": way }))?)?))
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.0.get_mut().0.wait();
    }
}

//! PyTorch's side of a comparison, which is `peer/main.py` in a process of its own.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use remat_tests::native;
use serde_json::{Value, from_value, json};
use tch::{Device, Tensor};
use tempfile::TempDir;

use crate::Options;
use crate::cost::{Cost, steps};
use crate::subject::Subject;
use crate::timing::Timed;

macro_rules! embed {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("peer/", $name)))),*] };
}

/// They travel in the binary, since `./x gpu --pack` packs no sources.
const SCRIPTS: &[(&str, &str)] = &embed![
    "card.py",
    "large.py",
    "longest.py",
    "loss.py",
    "main.py",
    "measure.py",
    "model.py",
    "stacks.py",
    "ways.py"
];

pub fn write_scripts() -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    for (name, text) in SCRIPTS {
        std::fs::write(folder.path().join(name), text)?;
    }
    Ok(folder)
}

pub struct Python {
    process: RefCell<(Child, BufReader<ChildStdout>)>,
    folder: TempDir,
}

impl Python {
    /// Starts it with no model.
    pub fn spawn(options: &Options) -> Result<Self> {
        let folder = write_scripts()?;
        let mut child = Command::new("python3")
            .arg(folder.path().join("main.py"))
            .args([&options.device, &options.threads.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start python3, which PyTorch's side needs")?;
        let answers = BufReader::new(child.stdout.take().context("python3 has no output")?);
        Ok(Self { process: RefCell::new((child, answers)), folder })
    }

    /// Builds the subject's twin, and checks that the two agree.
    pub fn start(subject: &Subject, options: &Options) -> Result<Self> {
        let ours = subject.fingerprint();
        native::reset_reserved(0);
        let python = Self::spawn(options)?;
        let file = python.folder.path().join("model.npz");
        subject.save(&file)?;
        let theirs: [f64; 2] =
            from_value(python.ask(json!(["load", file, subject.description]))?)?;
        std::fs::remove_file(file)?;
        python.release()?;
        let is_near = |(ours, theirs): (&f64, f64)| (ours / theirs - 1.0).abs() < subject.tolerance;
        ensure!(
            ours.iter().zip(theirs).all(is_near),
            "the models differ: loss and gradient norm are {ours:?}, but {theirs:?} in PyTorch"
        );
        Ok(python)
    }

    fn ask(&self, request: Value) -> Result<Value> {
        const ENDED: &str = "PyTorch's side has ended; it needs torch and numpy";
        let (child, answers) = &mut *self.process.borrow_mut();
        let mut line = String::new();
        writeln!(child.stdin.as_mut().context(ENDED)?, "{request}").context(ENDED)?;
        answers.read_line(&mut line)?;
        ensure!(!line.is_empty(), ENDED);
        let mut answer: Value = serde_json::from_str(&line)
            .with_context(|| format!("PyTorch's side answered {request} with {line}"))?;
        if let Some(error) = answer["error"].as_str() {
            bail!("PyTorch's side failed on {request} with {error}");
        }
        Ok(answer["result"].take())
    }

    /// Leaves the device's free memory to our side.
    fn release(&self) -> Result<()> {
        self.ask(json!(["release"])).map(drop)
    }

    /// The peak bytes and the number of matmuls and convolutions of a step.
    pub fn profile(&self, way: &str) -> Result<(u64, u64)> {
        Ok(from_value(self.ask(json!(["profile", way]))?)?)
    }

    pub fn timed(&self, way: String) -> Timed<'_> {
        Box::new(move || Ok(from_value(self.ask(json!(["time", way]))?)?))
    }

    /// What [`Cost::of`] measures on our side.
    pub fn cost(&self, way: &str, options: &Options) -> Result<Cost> {
        let answer = self.ask(json!(["alone", way, steps(options)]));
        self.release()?;
        let (times, peak, reserved) = from_value(answer?)?;
        Ok(Cost::new(times, peak, reserved))
    }

    /// Sets up `linear_cross_entropy` on hidden states, a weight and targets. Returns the loss and a
    /// step's peak, unless this PyTorch has no such function.
    pub fn load_loss(&self, tensors: [&Tensor; 3], chunk_rows: i64) -> Result<Option<(f64, u64)>> {
        let file = self.folder.path().join("loss.npz");
        let tensors = tensors.map(|tensor| tensor.detach().to_device(Device::Cpu));
        Tensor::write_npz(
            &Vec::from_iter(["hidden", "weight", "targets"].into_iter().zip(tensors)),
            &file,
        )?;
        Ok(from_value(self.ask(json!(["load_loss", file, chunk_rows]))?)?)
    }

    pub fn timed_loss(&self) -> Timed<'_> {
        Box::new(move || Ok(from_value(self.ask(json!(["time_loss"]))?)?))
    }

    /// The names and values of the device's rates.
    pub fn card(&self, options: &Options) -> Result<Vec<[String; 2]>> {
        Ok(from_value(self.ask(json!(["card", options.shrink]))?)?)
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // This closes its input, which ends it.
        let _ = self.process.get_mut().0.wait();
    }
}

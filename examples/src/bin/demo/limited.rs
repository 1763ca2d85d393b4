//! The row of `"auto"`, which saves memory only where there is too little. A limit is a whole
//! process's, and would slow the other rows, so this one trains in a child that steps when it is told to.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use bytesize::{ByteSize, KIB, MIB};
use remat_examples::train::Run;
use remat_examples::variant::Variant;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tch::{Device, Kind, Tensor};
use tempfile::NamedTempFile;

use crate::args::{LimitedRun, SmallModel};
use crate::results::Row;
use crate::small::Workload;

/// What libtorch's libraries need besides tensors, however small the model is.
const LEAST_ROOM: u64 = 48 * MIB;

/// The parent's side.
pub struct Limited {
    child: Child,
    answers: BufReader<ChildStdout>,
    results: NamedTempFile,
    /// The bytes that a step may take.
    pub room: ByteSize,
}

impl Limited {
    /// Returns once the child is ready. It gets half of the plain peak, unless no plan would fit that.
    pub fn start(model: &SmallModel, plain_peak: u64) -> Result<Self> {
        let results = NamedTempFile::with_prefix("remat-demo-")?;
        let SmallModel { steps, blocks, batch, length, .. } = model;
        let sizes = [("steps", steps), ("blocks", blocks), ("batch", batch), ("length", length)];
        let mut child = Command::new(std::env::current_exe()?)
            .args(["limited", "--device=cpu", &(plain_peak / 2).to_string()])
            .arg(results.path())
            .args(sizes.map(|(name, size)| format!("--{name}={size}")))
            .env_remove("REMAT_POLICY")
            // Or each thread's first `malloc` would reserve 64 MiB of addresses.
            .env("MALLOC_ARENA_MAX", "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let answers = BufReader::new(child.stdout.take().context("the child has no output")?);
        let mut limited = Self { child, answers, results, room: ByteSize(0) };
        limited.room = ByteSize(limited.answer()?.parse()?);
        Ok(limited)
    }

    pub fn step(&mut self) -> Result<()> {
        writeln!(self.child.stdin.as_mut().context("the child has no input")?)?;
        self.answer().map(drop)
    }

    pub fn finish(mut self) -> Result<Row> {
        ensure!(self.child.wait()?.success(), "the run under a memory limit has failed");
        Ok(Row { name: Variant::auto().name, run: Run::load(self.results.path())? })
    }

    fn answer(&mut self) -> Result<String> {
        let line = (&mut self.answers).lines().next();
        Ok(line.context("the run under a memory limit has ended early")??)
    }
}

/// The child's side. It answers each line with a step, and ends quietly if its parent does.
pub fn run(args: &LimitedRun) -> Result<()> {
    let workload = Workload::new(&args.model)?;
    // This also starts libtorch's threads, whose stacks take addresses.
    let least = workload.peak(&Variant::checkpointed()?)?;
    let room = args.room.max(least + LEAST_ROOM);
    let (model, store) = workload.model();
    let mut trainer = workload.training.start(&model, &store)?;
    let weights: usize = store.trainable_variables().iter().map(Tensor::numel).sum();

    let unlimited = getrlimit(Resource::As);
    // Under a limit, remat's heap gives up its idle pages once a tensor is freed.
    leave(LEAST_ROOM, unlimited)?;
    drop(Tensor::f_empty([4 * MIB as i64], (Kind::Uint8, Device::Cpu))?);
    // AdamW's first step makes two floats for each weight.
    leave(room + 8 * weights as u64, unlimited)?;
    println!("{room}");

    let auto = Variant::auto();
    for _ in 0..args.model.steps {
        if io::stdin().read_line(&mut String::new())? == 0 {
            return Ok(());
        }
        auto.scope(|| trainer.step())?;
        println!();
    }
    setrlimit(Resource::As, unlimited)?;
    trainer.finish()?.save(&args.results)
}

/// Lets the process map only `room` more bytes, as `ulimit -v` would, and never more than `outer` does.
fn leave(room: u64, outer: Rlimit) -> Result<()> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")?.strip_suffix("kB"));
    let size: u64 = size.context("/proc/self/status has no VmSize")?.trim().parse()?;
    let current = Some((size * KIB + room).min(outer.current.unwrap_or(u64::MAX)));
    Ok(setrlimit(Resource::As, Rlimit { current, ..outer })?)
}

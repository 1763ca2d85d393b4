//! Random programs, with regions at random places. A seed decides all of one.

mod hazards;
mod steps;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use remat::{Decision, Region, Selector};
use tch::{Kind, TchError, Tensor};

use crate::hazards::Pointer;
use crate::oracle::{Case, Way, swap_everything};
use crate::target::FLOAT;

/// Every tensor in a program is a square of this side, so that any two can be combined.
const SIDE: i64 = 6;

/// The kinds of region that a program may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mix {
    /// Checkpoints, with and without `keep` and `decide`.
    Checkpoints,
    /// Swaps, and checkpoints with a swap group.
    Swaps,
    /// Checkpoints with random budgets.
    Budgets,
    /// All of those together.
    Everything,
    /// The same, in a program that also writes through earlier pointers, frees and refills storages,
    /// overwrites saved values in backward, and changes settings.
    Hazards,
}

/// How a program has ended.
#[derive(Default)]
pub struct Ending {
    /// It has done something that no replay can be right after.
    pub may_fail: bool,
    /// Its first error of remat's.
    pub error: Option<String>,
}

struct Program<'a> {
    case: &'a Case,
    mix: Mix,
    rng: StdRng,
    tensors: Vec<Tensor>,
    /// A batch norm's running mean and variance.
    statistics: [Tensor; 2],
    /// Host memory that the program copies to the device, and refills.
    staging: Tensor,
    /// An input that autograd never saves.
    offset: Tensor,
    pointers: Vec<Pointer>,
    /// What remat learns of one program's regions must not spare the next its hazards.
    name: String,
    ending: &'a mut Ending,
}

/// Runs `body` on another thread, while this one waits.
fn on_second_thread<R>(body: impl FnOnce() -> R) -> R {
    struct Lent<T>(T);
    // SAFETY: the threads take turns, and a program's state belongs to no thread.
    unsafe impl<T> Send for Lent<T> {}
    let body = Lent(body);
    let run = move || {
        let body = body;
        Lent(swap_everything("").scope(body.0))
    };
    std::thread::scope(|scope| scope.spawn(run).join())
        .unwrap_or_else(|panic| resume_unwind(panic))
        .0
}

/// Runs the program `seed`. Its regions are left out if `case` is the plain one.
pub fn run(case: &Case, mix: Mix, seed: u64) -> Ending {
    let tensors = (0..5).map(|index| match index {
        0 | 1 => case.weight(&[SIDE, SIDE]),
        2 => case.variable(case.randn(&[SIDE, SIDE])),
        _ => case.input(&[SIDE, SIDE]),
    });
    let tensors = tensors.collect();
    let statistics = [(); 2].map(|()| case.variable(case.randn(&[SIDE]).abs()));
    let (rng, staging) = (StdRng::seed_from_u64(seed), Tensor::randn([SIDE, SIDE], FLOAT));
    let staging = case.target.pin(&staging);
    static RUNS: AtomicU64 = AtomicU64::new(0);
    let run = if mix == Mix::Hazards { RUNS.fetch_add(1, Ordering::Relaxed) } else { 0 };
    let mut ending = Ending::default();
    let mut program = Program {
        case,
        mix,
        rng,
        tensors,
        statistics,
        staging: staging.detach(),
        offset: case.target.place(&Tensor::ones([SIDE, SIDE], FLOAT)),
        pointers: Vec::new(),
        name: format!("checkpoint {run}"),
        ending: &mut ending,
    };
    for _ in 0..program.rng.gen_range(1..5) {
        match program.rng.gen_range(0..12) {
            0 => on_second_thread(|| program.region(0)),
            _ => program.region(0),
        }
        for _ in 0..program.rng.gen_range(0..3) {
            program.step();
        }
    }
    // The loss may be of a view that autograd forbids.
    let finished = catch_unwind(AssertUnwindSafe(|| program.finish())).ok();
    case.note(format!("backward succeeded: {:?}", finished.as_ref().map(Result::is_ok)));
    if let Some(Err(error)) = finished {
        ending.note(&error);
    }
    case.target.synchronize();
    ending
}

impl Ending {
    fn note(&mut self, error: &TchError) {
        let text = error.to_string();
        if text.contains("cannot recompute") {
            self.error.get_or_insert(text);
        }
    }
}

impl Program<'_> {
    fn region(&mut self, depth: usize) {
        let region = self.choose_region(depth).allow_nested();
        let _guard = (self.case.way != Way::Plain).then(|| region.enter());
        for _ in 0..self.rng.gen_range(1..if depth == 0 { 16 } else { 6 }) {
            match self.rng.gen_range(0..30) {
                0..3 if depth < 3 => self.region(depth + 1),
                3 => tch::no_grad(|| self.step()),
                4 => self.case.target.autocast(|| (0..3).for_each(|_| self.step())),
                5 => on_second_thread(|| self.step()),
                _ => self.step(),
            }
        }
    }

    fn choose_region(&mut self, depth: usize) -> Region {
        if depth > 0 && self.rng.gen_bool(0.5) {
            return Region::exclude("excluded");
        }
        let mut mix = self.mix;
        if matches!(mix, Mix::Everything | Mix::Hazards) {
            mix = *[Mix::Checkpoints, Mix::Swaps, Mix::Budgets].choose(&mut self.rng).unwrap();
        }
        let selectors =
            [Selector::Matmul, Selector::Tag("t".into()), Selector::Op("aten::add".into())];
        let selectors = selectors.choose(&mut self.rng).cloned();
        let is_swap = mix == Mix::Swaps && self.rng.gen_bool(0.5);
        let mut region =
            if is_swap { Region::swap("swap") } else { Region::checkpoint(&self.name) };
        if depth == 0 && mix == Mix::Budgets {
            region = region.budget(self.rng.gen_range(1..4000));
        }
        if depth == 0 && (mix == Mix::Swaps || (mix == Mix::Budgets && self.rng.gen_bool(0.3))) {
            region = region.group("default");
        }
        match self.rng.gen_range(0..6) {
            0 if is_swap => region.only(selectors),
            0 | 1 if !is_swap => region.keep(selectors),
            2 => region.decide(move |value| match value.operator().len() % 4 {
                0 => Some(Decision::Keep),
                1 if mix != Mix::Checkpoints => Some(Decision::Swap),
                2 if !is_swap => Some(Decision::Recompute),
                _ => None,
            }),
            _ => region,
        }
    }

    /// Mostly one of the newest, as in a model.
    fn pick(&mut self) -> Tensor {
        let count = self.tensors.len();
        let first = if self.rng.gen_bool(0.6) { count.saturating_sub(2) } else { 0 };
        self.tensors[self.rng.gen_range(first..count)].shallow_clone()
    }

    fn step(&mut self) {
        // tch panics, rather than return an error, where an operator with a scalar fails.
        match catch_unwind(AssertUnwindSafe(|| self.random_step())) {
            Ok(Ok(result)) => self.tensors.extend(result),
            failed => {
                if let Ok(Err(error)) = failed {
                    self.ending.note(&error);
                }
                self.case.note("a step failed".into());
            }
        }
        while self.tensors.len() > 5 && self.rng.gen_bool(0.5) {
            drop(self.tensors.remove(self.rng.gen_range(2..self.tensors.len() - 1)));
        }
    }

    fn finish(mut self) -> Result<(), TchError> {
        let mut loss = self.tensors[0].sum(Kind::Float);
        for _ in 0..3 {
            loss = &loss + self.case.loss(self.pick());
        }
        let weights = [0, 1].map(|index| self.tensors[index].shallow_clone());
        // Backward uses a value that the program still has, rather than recompute it.
        self.tensors.retain(|_| self.rng.gen_bool(0.15));
        if self.case.way != Way::Plain && self.mix != Mix::Checkpoints {
            (0..2).for_each(|_| Region::swap("flush").run(|| ()));
        }
        if self.rng.gen_bool(0.3) {
            let create_graph = self.rng.gen_bool(0.5);
            for gradient in Tensor::f_run_backward(&[&loss], &weights, true, create_graph)? {
                self.case.observe("first gradient", &gradient);
                if gradient.defined() {
                    loss = &loss + gradient.tanh().sum(Kind::Float);
                }
            }
        }
        self.case.target.synchronize();
        let finished = match self.rng.gen_bool(0.1) {
            true => on_second_thread(|| loss.f_backward()),
            false => loss.f_backward(),
        };
        // The plain program's copies are over.
        self.staging.f_fill_(f64::NAN).map(drop)?;
        self.tensors.iter().for_each(|tensor| self.case.observe("survivor", tensor));
        finished
    }
}

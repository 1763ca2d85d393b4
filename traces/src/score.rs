//! Plays a step with a schedule's actions in it, by the trace's own times and the link's measured rate.
//!
//! It takes nothing from the planner but those actions, and checks that each value is there when read.

use crate::card;
use crate::file::{Line, Op, Step};

/// Which values take room.
pub struct Memory<'a> {
    step: &'a Step,
    /// For each value: whether the program has it, and whether remat or autograd does.
    owners: Vec<[bool; 2]>,
    now: u64,
    pub peak: u64,
}

const PROGRAM: usize = 0;
const TAPE: usize = 1;

impl<'a> Memory<'a> {
    pub fn new(step: &'a Step) -> Self {
        Self { step, owners: vec![[false; 2]; step.values.len()], now: 0, peak: 0 }
    }

    /// Returns the bytes now.
    pub fn reset_peak(&mut self) -> u64 {
        self.peak = self.now;
        self.now
    }

    fn has(&self, value: usize) -> bool {
        self.owners[value] != [false; 2]
    }

    fn set(&mut self, value: usize, owner: usize, has_it: bool) {
        self.now -= if self.has(value) { self.step.bytes(value) } else { 0 };
        self.owners[value][owner] = has_it;
        self.now += if self.has(value) { self.step.bytes(value) } else { 0 };
        self.peak = self.peak.max(self.now);
    }

    fn clear(&mut self, value: usize) {
        [PROGRAM, TAPE].into_iter().for_each(|owner| self.set(value, owner, false));
    }

    pub fn take(&mut self, line: &Line) {
        match line {
            Line::Op(op) => {
                for &(value, ..) in
                    op.outputs.iter().filter(|out| op.inputs.iter().all(|it| it.0 != out.0))
                {
                    if let Some(old) = self.step.values[value].overwrites {
                        self.clear(old);
                    }
                    self.set(value, PROGRAM, true);
                }
                self.peak = self.peak.max(self.now + op.workspace);
            }
            Line::Free(value) => self.set(*value, PROGRAM, false),
            _ => {}
        }
    }
}

/// Times are in seconds.
#[derive(Clone, Copy, Default)]
pub struct Score {
    pub peak: u64,
    pub rerun: f64,
    pub stalled: f64,
    /// What copies have taken from the kernels beside them.
    pub dragged: f64,
    pub swapped: u64,
}

impl Score {
    pub fn added(&self) -> f64 {
        self.rerun + self.stalled + self.dragged
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Trip {
    Home,
    /// With the time at which the copy is over.
    Leaving(f64),
    Away,
    Returning(f64),
}

pub struct Scorer<'a> {
    memory: Memory<'a>,
    trips: Vec<Trip>,
    /// The seconds of the plain step for each microsecond of its kernels, which have gaps between them.
    pace: f64,
    now: f64,
    link_free_at: f64,
    score: Score,
}

impl<'a> Scorer<'a> {
    pub fn new(step: &'a Step) -> Self {
        let trips = vec![Trip::Home; step.values.len()];
        let lines = step.forward.iter().chain(&step.backward);
        let kernels: f64 =
            lines.map(|line| if let Line::Op(op) = line { op.us } else { 0.0 }).sum();
        let pace = step.seconds / kernels.max(1.0);
        Self {
            memory: Memory::new(step),
            trips,
            pace,
            now: 0.0,
            link_free_at: 0.0,
            score: Score::default(),
        }
    }

    pub fn finish(self) -> Score {
        Score { peak: self.memory.peak, ..self.score }
    }

    pub fn check(&self, value: usize) {
        let is_here = self.memory.has(value) && self.trips[value] == Trip::Home;
        assert!(is_here || self.memory.step.bytes(value) == 0, "the plan has lost value {value}");
    }

    /// A line of the plain step.
    pub fn take(&mut self, line: &Line) {
        self.memory.take(line);
        if let Line::Op(op) = line {
            self.now += op.us * self.pace;
        }
    }

    pub fn hold(&mut self, value: usize, is_held: bool) {
        self.memory.set(value, TAPE, is_held);
        self.trips[value] = Trip::Home;
    }

    /// Runs an operator again, and holds the `products`. It may write over the value `consumes`.
    pub fn rerun(&mut self, op: &Op, consumes: Option<usize>, products: &[usize]) {
        op.inputs.iter().for_each(|input| self.check(input.0));
        if let Some(old) = consumes {
            self.hold(old, false);
        }
        let step = self.memory.step;
        let results: u64 = op.outputs.iter().map(|output| step.bytes(output.0)).sum();
        self.memory.peak = self.memory.peak.max(self.memory.now + results + op.workspace);
        let written = op.outputs.iter().filter_map(|output| step.values[output.0].overwrites);
        let copied: u64 =
            written.filter(|&old| Some(old) != consumes).map(|old| step.values[old].bytes).sum();
        let seconds = op.us / 1e6 + 2.0 * copied as f64 / card::MEMORY;
        self.now += seconds;
        self.score.rerun += seconds;
        products.iter().for_each(|&value| self.hold(value, true));
    }

    fn copy(&mut self, value: usize, rate: f64) -> f64 {
        let seconds = card::LINK_LATENCY + self.memory.step.bytes(value) as f64 / rate;
        self.link_free_at = self.link_free_at.max(self.now) + seconds;
        let drag = self.memory.step.bytes(value) as f64 * card::DRAG / 2.0;
        self.now += drag;
        self.score.dragged += drag;
        self.link_free_at
    }

    fn wait_until(&mut self, time: f64) {
        self.score.stalled += (time - self.now).max(0.0);
        self.now = self.now.max(time);
    }

    pub fn offload(&mut self, value: usize) {
        self.check(value);
        self.score.swapped += self.memory.step.bytes(value);
        self.trips[value] = Trip::Leaving(self.copy(value, card::LINK_OUT));
    }

    pub fn finish_leaving(&mut self, value: usize) {
        if let Trip::Leaving(done) = self.trips[value] {
            self.wait_until(done);
            self.memory.set(value, TAPE, false);
            self.trips[value] = Trip::Away;
        }
    }

    pub fn prefetch(&mut self, value: usize) {
        if self.trips[value] == Trip::Away {
            self.memory.set(value, TAPE, true);
            self.trips[value] = Trip::Returning(self.copy(value, card::LINK_BACK));
        }
    }

    pub fn fetch(&mut self, value: usize) {
        self.prefetch(value);
        if let Trip::Returning(done) = std::mem::replace(&mut self.trips[value], Trip::Home) {
            self.wait_until(done);
        }
    }
}

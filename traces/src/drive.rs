//! Plays a traced step through the planner, and hands its actions to the scorer.

use std::sync::Arc;

use remat_plan::{Action, Demand, Event, Limits, Plan, Player, Weights};

use crate::card;
use crate::file::{Line, Step};
use crate::recording::{Recording, Way};
use crate::score::{Score, Scorer};

/// A swap region has this many calls' values on their way at once.
const CALLS_IN_FLIGHT: usize = 2;

struct Driver<'a> {
    step: &'a Step,
    recording: &'a Recording,
    player: Player<'a>,
    scorer: Scorer<'a>,
    /// With a swap on each block: the values that each has saved.
    blocks: Option<Vec<Vec<usize>>>,
}

pub fn budget(step: &Step, recording: &Recording, limits: Limits, plan: &Plan) -> Score {
    Driver::new(step, recording, limits, &plan.weights).run()
}

pub fn blocks(step: &Step, recording: &Recording, way: Way) -> Score {
    let mut driver = Driver::new(step, recording, Limits::default(), &Arc::default());
    driver.blocks = (way == Way::Swap).then(Vec::new);
    driver.run()
}

impl<'a> Driver<'a> {
    fn new(
        step: &'a Step,
        recording: &'a Recording,
        limits: Limits,
        weights: &Arc<Weights>,
    ) -> Self {
        let player = Player::new(&recording.call, limits, weights);
        Self { step, recording, player, scorer: Scorer::new(step), blocks: None }
    }

    fn run(mut self) -> Score {
        self.forward();
        self.backward();
        self.scorer.finish()
    }

    fn settle(&mut self) {
        let Self { recording: Recording { numbers, lines, .. }, player, scorer, .. } = self;
        for action in player.planner.take_schedule() {
            match action {
                Action::Hold(value) => scorer.hold(numbers[value], true),
                Action::Free(value) => scorer.hold(numbers[value], false),
                Action::Offload(value) => scorer.offload(numbers[value]),
                Action::Await(value) => scorer.finish_leaving(numbers[value]),
                Action::Prefetch(value) => scorer.prefetch(numbers[value]),
                Action::Fetch(value) => scorer.fetch(numbers[value]),
                Action::Run { op, consumes } => {
                    let Line::Op(line) = &self.step.forward[lines[op]] else { continue };
                    let products =
                        Vec::from_iter(player.graph.products(op).map(|value| numbers[value]));
                    scorer.rerun(line, consumes.map(|value| numbers[value]), &products);
                }
                Action::Keep(..) | Action::Copy(_) | Action::Stash(_) => {}
            }
        }
    }

    fn forward(&mut self) {
        let Recording { call, events_until, numbers, .. } = self.recording;
        let (mut next, mut is_in_block) = (0, false);
        for (line, &until) in self.step.forward.iter().zip(events_until) {
            let mut events = &call.trace.events[std::mem::replace(&mut next, until)..until];
            if let [begin @ Event::Begin(_), rest @ ..] = events {
                self.player.forward(*begin);
                self.settle();
                events = rest;
            }
            self.scorer.take(line);
            for &event in events {
                if let Event::Arrive(value) = event
                    && call.graph[value].producer.is_none()
                    && call.graph[value].is_needed()
                {
                    self.scorer.hold(numbers[value], true);
                }
                self.player.forward(event);
            }
            self.settle();
            is_in_block =
                matches!(line, Line::Enter) || (is_in_block && !matches!(line, Line::Leave));
            self.swap_out(line, is_in_block);
        }
    }

    /// A swap region sends off a call's values when the next begins.
    fn swap_out(&mut self, line: &Line, is_in_block: bool) {
        let Some(blocks) = &mut self.blocks else { return };
        match *line {
            Line::Enter => {
                blocks.last().into_iter().flatten().for_each(|&value| self.scorer.offload(value));
                let left = blocks.iter().rev().nth(CALLS_IN_FLIGHT).into_iter().flatten();
                left.for_each(|&value| self.scorer.finish_leaving(value));
                blocks.push(Vec::new());
            }
            Line::Save(value) if is_in_block && self.step.bytes(value) >= card::MIN_SIZE => {
                let is_saved =
                    self.recording.ids[value].is_some_and(|id| self.player.graph[id].is_needed());
                if is_saved && !blocks.iter().rev().take(2).any(|block| block.contains(&value)) {
                    blocks.last_mut().expect("a block has been entered").push(value);
                }
            }
            _ => {}
        }
    }

    /// It brings them back a call ahead of backward.
    fn swap_in(&mut self, value: usize) {
        let Some(blocks) = &self.blocks else { return };
        if let Some(index) = blocks.iter().position(|block| block.contains(&value)) {
            let coming = blocks[..=index].iter().rev().take(CALLS_IN_FLIGHT);
            coming
                .flat_map(|block| block.iter().rev())
                .for_each(|&value| self.scorer.prefetch(value));
            self.scorer.fetch(value);
        }
    }

    fn backward(&mut self) {
        let Recording { call, ids, numbers, kernels_of_nodes, .. } = self.recording;
        self.player.begin_backward();
        self.settle();
        let nodes = self.step.nodes().zip(kernels_of_nodes).zip(call.reserves.0.iter().rev());
        for (((loads, lines), &sequence), &(node, reserve)) in nodes {
            let values = Vec::from_iter(loads.iter().filter_map(|&value| ids[value]));
            for &value in &values {
                self.player.load(Demand { sequence, ..Demand::new(value, node, reserve) });
                self.settle();
                self.swap_in(numbers[value]);
            }
            loads.iter().for_each(|&value| self.scorer.check(value));
            // A saved value lives until its last load has been used.
            let reads = |line: &Line| matches!(line, Line::Op(op) if op.inputs.iter().any(|input| loads.contains(&input.0)));
            let (during, after) =
                lines.split_at(lines.iter().rposition(reads).map_or(0, |last| last + 1));
            during.iter().for_each(|line| self.scorer.take(line));
            for value in self.player.end_node(node, values.into_iter()) {
                self.scorer.hold(numbers[value], false);
            }
            self.settle();
            after.iter().for_each(|line| self.scorer.take(line));
        }
    }
}

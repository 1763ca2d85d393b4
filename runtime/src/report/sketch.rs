//! Redraws a profiled forward and backward as the call that a budget around them would have seen.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::census::{Birth, Entry, EntryId};
use super::ledger::Ledger;
use super::runs::{Phase, Run};
use crate::graph::{Graph, OpId, ScopeId, Table, Trait, ValueId};
use crate::plan::{Call, Draw, Event, Launched, Reserve, Reserves, Retention, Trace};
use crate::sys::Device;

/// Playing a longer forward through the planner would take minutes.
const MOST_OPERATORS: usize = 50_000;

/// One forward, and the backward after it, without their replays.
pub(super) struct Stretch<'a> {
    pub ledger: &'a Ledger,
    pub device: Device,
    pub forward: Vec<&'a Run>,
    pub backward: Vec<&'a Run>,
}

#[derive(Debug, Default)]
pub(super) struct Sketch {
    graph: Graph,
    trace: Trace,
    reserves: Reserves,
    pub entries: Table<ValueId, EntryId>,
    /// For each operator: its time in the step, for each unit of its cost.
    pub pace: Table<OpId, f64>,
}

impl Sketch {
    pub fn call(&self) -> Call<'_> {
        Call { graph: &self.graph, trace: &self.trace, reserves: &self.reserves }
    }
}

/// The share of a value's bytes that is there at once.
pub(super) type Share<'a> = &'a dyn Fn(&Entry) -> f64;

impl<'a> Stretch<'a> {
    /// The one that the moment lies in, or else the last one before it. A backward that builds a graph
    /// of its own cannot be drawn.
    pub fn around(ledger: &'a Ledger, device: Device, moment: usize) -> Option<Self> {
        let runs = Vec::from_iter(ledger.runs.all.as_slice().iter().filter(|run| !run.is_replay));
        let phases = Vec::from_iter(runs.chunk_by(|a, b| a.phase == b.phase));
        let pairs = phases.windows(2).map(|pair| (pair[0], pair[1]));
        let pairs =
            pairs.filter(|(a, b)| (a[0].phase, b[0].phase) == (Phase::Forward, Phase::Backward));
        let (forward, backward) =
            pairs.reduce(|best, next| if next.0[0].begin <= moment { next } else { best })?;
        let (forward, backward) = (forward.to_vec(), backward.to_vec());
        let is_whole = forward.iter().any(|run| run.has_node)
            && !runs.iter().any(|run| run.has_node && run.phase == Phase::Backward);
        (is_whole && forward.len() <= MOST_OPERATORS).then_some(Self {
            ledger,
            device,
            forward,
            backward,
        })
    }

    /// By the clock on a CPU. An accelerator runs behind the host, so there it is by the cost.
    fn time(&self, run: &Run) -> f64 {
        match self.device.is_cpu() {
            true => self.ledger.seconds(run.end) - self.ledger.seconds(run.begin),
            false => run.cost.own as f64,
        }
    }

    pub fn total_time(&self) -> f64 {
        let hidden = self.forward.iter().filter(|run| run.has_node && !self.device.is_cpu());
        let seen = self.forward.iter().chain(&self.backward).map(|run| self.time(run));
        seen.chain(hidden.map(|run| run.cost.hidden_backward as f64)).sum()
    }

    fn bytes(&self, id: EntryId, share: Share<'_>) -> u64 {
        let entry = &self.ledger.census.entries[id];
        if entry.device == self.device { (entry.bytes as f64 * share(entry)) as u64 } else { 0 }
    }

    fn workspace(&self, run: &Run, share: Share<'_>) -> u64 {
        let touched = self.ledger.runs.uses(run).iter().map(|used| used.entry);
        let shares = touched.chain(run.results.iter().copied());
        let share = shares.map(|id| share(&self.ledger.census.entries[id])).fold(1.0, f64::min);
        (self.ledger.workspace_of(run, self.device) as f64 * share) as u64
    }

    /// For each value of forward, the last step that has it: one that makes it or reads it.
    fn last_steps(&self) -> FxHashMap<EntryId, usize> {
        let mut last = FxHashMap::default();
        for (step, run) in self.forward.iter().enumerate() {
            for used in self.ledger.runs.uses(run) {
                last.entry(used.entry).and_modify(|last| *last = step);
            }
            last.extend(run.results.iter().map(|&entry| (entry, step)));
        }
        last
    }

    /// Each saved value with its node, in rising order.
    fn saves(&self, last_steps: &FxHashMap<EntryId, usize>) -> Vec<(u64, EntryId)> {
        let reads = self.backward.iter().flat_map(|run| {
            self.ledger.runs.uses(run).iter().filter_map(|used| Some((run.sequence?, used.entry)))
        });
        let mut saves = Vec::from_iter(reads.chain(self.ledger.packs.iter().copied()));
        saves.retain(|(_, entry)| last_steps.contains_key(entry));
        saves.sort_unstable();
        saves.dedup();
        saves
    }

    /// For each step, the values that the program lets go of after it. Where autograd or remat had a
    /// value too, that moment is not known, and is taken to be its last use.
    fn releases(&self, last_steps: &FxHashMap<EntryId, usize>) -> Vec<Vec<EntryId>> {
        let held = FxHashSet::from_iter(self.ledger.holdings.iter().filter_map(|it| it.entry));
        let mut releases = vec![Vec::new(); self.forward.len()];
        for id in self.forward.iter().flat_map(|run| &run.results) {
            let entry = &self.ledger.census.entries[*id];
            let is_freed_in_forward = entry.died <= self.backward[0].begin;
            if entry.died_in_backward || (is_freed_in_forward && held.contains(id)) {
                releases[last_steps[id]].push(*id);
            } else if is_freed_in_forward {
                let later = self.forward.partition_point(|run| run.begin < entry.died);
                releases[later.saturating_sub(1).max(last_steps[id])].push(*id);
            }
        }
        releases
    }

    pub fn sketch(&self, share: Share<'_>) -> Sketch {
        let last_steps = self.last_steps();
        let saves = self.saves(&last_steps);
        let saved = FxHashSet::from_iter(saves.iter().map(|&(_, entry)| entry));
        let (mut sketch, mut current) = (Sketch::default(), FxHashMap::default());
        for (run, releases) in self.forward.iter().zip(self.releases(&last_steps)) {
            self.add_step(&mut sketch, &mut current, run, share);
            for entry in releases {
                let retention =
                    if saved.contains(&entry) { Retention::Saved } else { Retention::Temporary };
                sketch.trace.events.push(Event::LetGo(current[&entry], retention));
            }
        }
        let Sketch { graph, trace, .. } = &mut sketch;
        trace.saves = saves.iter().map(|(node, entry)| (*node, current[entry])).collect();
        trace.saves.iter().for_each(|&(_, value)| graph.save(value, ScopeId::ROOT));
        for value in graph.values() {
            if graph[value].producer.is_some() {
                graph.release(value, |_| ());
            }
        }
        sketch.reserves = self.reserves(&sketch.trace, share);
        sketch
    }

    fn add_step(
        &self,
        Sketch { graph, trace, entries, pace, .. }: &mut Sketch,
        current: &mut FxHashMap<EntryId, ValueId>,
        run: &Run,
        share: Share<'_>,
    ) {
        let (step, sequence) = (trace.steps.len(), run.sequence.unwrap_or(0));
        let uses = self.ledger.runs.uses(run).iter();
        let uses = Vec::from_iter(uses.filter_map(|used| Some((*current.get(&used.entry)?, used))));
        let mut written =
            Vec::from_iter(uses.iter().filter(|(_, used)| used.is_written).map(|it| it.0));
        written.retain(|&old| graph[old].producer.is_some());
        written.sort_unstable();
        written.dedup();

        let workspace = self.workspace(run, share);
        let op = run.may_rerun.then(|| {
            let read = uses.iter().filter(|_| !run.operator.reads_only_geometry);
            let op = graph.add_op(&Vec::from_iter(read.map(|it| it.0)), ScopeId::ROOT, sequence);
            graph.set_cost(op, run.cost.own);
            graph.set_workspace(op, workspace);
            pace.push(self.time(run) / run.cost.own.max(1) as f64);
            op
        });
        if let Some(op) = op.filter(|_| run.operator.is(Trait::DrawsMask) && self.device.is_cpu()) {
            // As for floats: bits take a 32nd of the room, and an eighth of the time.
            let bits_bytes = written.first().map_or(0, |&old| graph[old].bytes / 32);
            let (cost_from_bits, cost_from_generator) = (run.cost.own / 8, run.cost.own);
            trace.events.push(Event::Draw(trace.draws.len()));
            trace.draws.push(Draw { op, bits_bytes, cost_from_bits, cost_from_generator });
        }
        trace.events.push(Event::Begin(step));
        let overwritten = Vec::from_iter(written.iter().map(|&old| (entries[old], Some(old))));
        for (entry, old) in overwritten.into_iter().chain(run.results.iter().map(|&it| (it, None)))
        {
            let bytes = self.bytes(entry, share);
            let value = match op {
                Some(op) => graph.add_output(op, bytes, old),
                None => graph.add_input(bytes),
            };
            entries.push(entry);
            current.insert(entry, value);
            trace.events.extend(old.map(|old| Event::LetGo(old, Retention::Drop)));
            trace.events.push(Event::Arrive(value));
        }
        op.into_iter().for_each(|op| graph.release_op(op, |_| ()));
        trace.events.push(Event::End(step));
        trace.steps.push(Launched {
            sequence,
            position: graph.values().len(),
            result_bytes: run.results.iter().map(|&entry| self.bytes(entry, share)).sum(),
            workspace,
            cost: run.cost.own,
            backward_bytes: 0,
        });
    }

    /// What backward really had besides values. Gradients that outlive it count for no budget.
    fn reserves(&self, trace: &Trace, share: Share<'_>) -> Reserves {
        let mut nodes = Vec::from_iter(trace.saves.iter().map(|&(node, _)| node).chain([u64::MAX]));
        nodes.dedup();
        let reserve = |node: u64| {
            let steps = trace.steps.partition_point(|step| step.sequence <= node.saturating_add(1));
            let position = trace.steps[steps.saturating_sub(1)].position;
            (node, Reserve { position, ..Reserve::default() })
        };
        let mut reserves = Reserves(nodes.into_iter().map(reserve).collect());

        let moments = self.backward[0].begin..self.ledger.moments.len();
        let gradients = self.gradients(&moments, share);
        let at = |moment: usize| gradients[moment.min(moments.end - 1) - moments.start];
        let (mut index, mut previous) = (reserves.index(u64::MAX), None);
        for run in &self.backward {
            index = run.sequence.map_or(index, |node| reserves.index(node));
            let reserve = &mut reserves.0[index].1;
            if previous.replace(index) != Some(index) {
                reserve.waiting = at(run.begin);
            }
            let most = at(run.end) + self.workspace(run, share);
            reserve.coming = reserve.coming.max(most.saturating_sub(reserve.waiting));
        }
        reserves
    }

    fn gradients(&self, moments: &Range<usize>, share: Share<'_>) -> Vec<u64> {
        let mut changes = vec![0_i64; moments.len() + 1];
        for &id in self.backward.iter().flat_map(|run| &run.results) {
            let entry = &self.ledger.census.entries[id];
            if entry.birth == Birth::Backward && entry.died_in_backward {
                changes[entry.born - moments.start] += self.bytes(id, share) as i64;
                changes[entry.died - moments.start] -= self.bytes(id, share) as i64;
            }
        }
        let sums = changes.into_iter().scan(0, |sum, change| {
            *sum += change;
            Some(*sum as u64)
        });
        sums.collect()
    }
}

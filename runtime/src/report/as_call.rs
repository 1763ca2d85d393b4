//! Redraws a profiled forward and backward as the call that a budget around them would have seen.

use std::collections::BTreeSet;
use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::profile::{Birth, Entry, EntryId, Phase, Run, Timeline};
use crate::sys::Device;
use cranelift_entity::PrimaryMap;
use remat_plan::graph::{OpId, Trait, ValueId};
use remat_plan::{Call, Draw, Event, Kernel, Reserve, Reserves, Trace};

/// Playing a longer forward through the planner would take minutes.
const MOST_OPERATORS: usize = 50_000;

/// One forward, and the backward after it, without their replays.
pub(super) struct Stretch<'a> {
    pub timeline: &'a Timeline,
    pub device: Device,
    pub forward: Vec<&'a Run>,
    pub backward: Vec<&'a Run>,
}

#[derive(Debug, Default)]
pub(super) struct Redrawn {
    pub call: Call,
    pub entries: PrimaryMap<ValueId, EntryId>,
    /// For each operator: its time in the step, for each unit of its cost.
    pub pace: PrimaryMap<OpId, f64>,
}

/// The share of a value's bytes that is there at once.
pub(super) type Share<'a> = &'a dyn Fn(&Entry) -> f64;

impl<'a> Stretch<'a> {
    /// The one that the moment lies in, or else the last one before it. A backward that builds a graph
    /// of its own cannot be drawn.
    pub fn around(timeline: &'a Timeline, device: Device, moment: usize) -> Option<Self> {
        let runs = Vec::from_iter(timeline.runs.all.iter().filter(|run| !run.is_replay));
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
            timeline,
            device,
            forward,
            backward,
        })
    }

    /// By the clock on a CPU. An accelerator runs behind the host, so there it is by the cost.
    fn time(&self, run: &Run) -> f64 {
        match self.device.is_cpu() {
            true => self.timeline.seconds(run.end) - self.timeline.seconds(run.begin),
            false => run.cost.own as f64,
        }
    }

    pub fn total_time(&self) -> f64 {
        let hidden = self.forward.iter().filter(|run| run.has_node && !self.device.is_cpu());
        let seen = self.forward.iter().chain(&self.backward).map(|run| self.time(run));
        seen.chain(hidden.map(|run| run.cost.hidden_backward as f64)).sum()
    }

    fn bytes(&self, id: EntryId, share: Share<'_>) -> u64 {
        let entry = &self.timeline.storages.entries[id];
        if entry.device == self.device { (entry.bytes as f64 * share(entry)) as u64 } else { 0 }
    }

    fn workspace(&self, run: &Run, share: Share<'_>) -> u64 {
        let touched = self.timeline.runs.uses(run).iter().map(|used| used.entry);
        let shares = touched.chain(run.results.iter().copied());
        let share = shares.map(|id| share(&self.timeline.storages.entries[id])).fold(1.0, f64::min);
        (self.timeline.workspace_of(run, self.device) as f64 * share) as u64
    }

    /// For each value of forward, the last run that has it: one that makes it or reads it.
    fn last_runs(&self) -> FxHashMap<EntryId, usize> {
        let mut last = FxHashMap::default();
        for (at, run) in self.forward.iter().enumerate() {
            for used in self.timeline.runs.uses(run) {
                last.entry(used.entry).and_modify(|last| *last = at);
            }
            last.extend(run.results.iter().map(|&entry| (entry, at)));
        }
        last
    }

    /// Each saved value with its node, in rising order.
    fn saves(&self, last_runs: &FxHashMap<EntryId, usize>) -> Vec<(u64, EntryId)> {
        let reads = self.backward.iter().flat_map(|run| {
            self.timeline.runs.uses(run).iter().filter_map(|used| Some((run.sequence?, used.entry)))
        });
        let mut saves = Vec::from_iter(reads.chain(self.timeline.packs.iter().copied()));
        saves.retain(|(_, entry)| last_runs.contains_key(entry));
        saves.sort_unstable();
        saves.dedup();
        saves
    }

    /// For each run, the values that the program lets go of after it. Where autograd or remat had a
    /// value too, that moment is not known, and is taken to be its last use.
    fn releases(&self, last_runs: &FxHashMap<EntryId, usize>) -> Vec<Vec<EntryId>> {
        let held = FxHashSet::from_iter(self.timeline.holdings.iter().filter_map(|it| it.entry));
        let mut releases = vec![Vec::new(); self.forward.len()];
        for id in self.forward.iter().flat_map(|run| &run.results) {
            let entry = &self.timeline.storages.entries[*id];
            let is_freed_in_forward = entry.died <= self.backward[0].begin;
            if entry.died_in_backward || (is_freed_in_forward && held.contains(id)) {
                releases[last_runs[id]].push(*id);
            } else if is_freed_in_forward {
                let later = self.forward.partition_point(|run| run.begin < entry.died);
                releases[later.saturating_sub(1).max(last_runs[id])].push(*id);
            }
        }
        releases
    }

    pub fn redraw(&self, share: Share<'_>) -> Redrawn {
        let last_runs = self.last_runs();
        let saves = self.saves(&last_runs);
        let saved = FxHashSet::from_iter(saves.iter().map(|&(_, entry)| entry));
        let (mut drawn, mut current) = (Redrawn::default(), FxHashMap::default());
        for (run, releases) in self.forward.iter().zip(self.releases(&last_runs)) {
            self.add(&mut drawn, &mut current, run, share);
            for entry in releases {
                drawn.call.let_go(current[&entry], saved.contains(&entry));
            }
        }
        drawn.call.end_forward(saves.iter().map(|(node, entry)| (*node, current[entry])).collect());
        drawn.call.reserves = self.reserves(&drawn.call.trace, share);
        drawn
    }

    fn add(
        &self,
        Redrawn { call, entries, pace }: &mut Redrawn,
        current: &mut FxHashMap<EntryId, ValueId>,
        run: &Run,
        share: Share<'_>,
    ) {
        let uses = self.timeline.runs.uses(run).iter();
        let uses = Vec::from_iter(uses.filter_map(|used| Some((*current.get(&used.entry)?, used))));
        let read = Vec::from_iter(
            uses.iter().filter(|_| !run.operator.reads_only_geometry).map(|it| it.0),
        );
        let written = uses
            .iter()
            .filter(|(old, used)| used.is_written && call.graph[*old].producer.is_some());
        let written = BTreeSet::from_iter(written.map(|&(old, used)| (used.entry, Some(old))));
        let made =
            Vec::from_iter(written.into_iter().chain(run.results.iter().map(|&it| (it, None))));

        let (sequence, cost) = (run.sequence.unwrap_or(0), run.cost.own);
        let kernel =
            Kernel { sequence, cost, workspace: self.workspace(run, share), ..Kernel::default() };
        let results = made.iter().map(|&(entry, old)| (self.bytes(entry, share), old));
        let (op, values) = call.add(kernel, run.may_rerun.then_some(&read), results);
        for (&(entry, _), value) in made.iter().zip(values) {
            entries.push(entry);
            current.insert(entry, value);
        }
        let Some(op) = op else { return };
        pace.push(self.time(run) / cost.max(1) as f64);
        if run.operator.is(Trait::DrawsMask) && self.device.is_cpu() {
            // As for floats: bits take a 32nd of the room, and an eighth of the time.
            let bits_bytes = made.first().map_or(0, |&(entry, _)| self.bytes(entry, share) / 32);
            let draw = Draw { op, bits_bytes, cost_from_bits: cost / 8, cost_from_generator: cost };
            call.trace.events.push(Event::Draw(draw));
        }
    }

    /// What backward really had besides values. Gradients that outlive it count for no budget.
    fn reserves(&self, trace: &Trace, share: Share<'_>) -> Reserves {
        let mut nodes = Vec::from_iter(trace.saves.iter().map(|&(node, _)| node).chain([u64::MAX]));
        nodes.dedup();
        let reserve = |node: u64| {
            let before = trace.kernels.partition_point(|it| it.sequence <= node.saturating_add(1));
            let position = trace.kernels[before.saturating_sub(1)].position;
            (node, Reserve { position, ..Reserve::default() })
        };
        let mut reserves = Reserves(nodes.into_iter().map(reserve).collect());

        let moments = self.backward[0].begin..self.timeline.moments.len();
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
            let entry = &self.timeline.storages.entries[id];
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

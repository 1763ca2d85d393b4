//! Says what each value was there for, once the whole step is known.
//!
//! A profile puts no hook on the tensors that autograd saves outside a tape, so that it can change
//! nothing. Such a value counts as saved if backward reads it or frees it.

use std::ops::Range;

use serde::Serialize;

use crate::profile::{Birth, EntryId, NEVER, Phase, Run, Runs, Storages, Timeline, Whereabouts};
use crate::sys::Device;
use cranelift_entity::SecondaryMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Saved,
    Recomputed,
    Gradient,
    Program,
    Workspace,
}

impl Role {
    pub const ALL: [Self; 5] =
        [Self::Saved, Self::Recomputed, Self::Gradient, Self::Program, Self::Workspace];

    pub fn words(self) -> &'static str {
        ["saved", "recomputed", "gradient", "held by the program", "workspace"][self as usize]
    }
}

/// The parts of the level at one moment.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct RoleBytes {
    pub saved_bytes: u64,
    pub recomputed_bytes: u64,
    pub gradient_bytes: u64,
    pub program_bytes: u64,
    pub workspace_bytes: u64,
    /// What no operator has returned, such as the allocator's rounding.
    pub unseen_bytes: u64,
    /// Tensors from before the step that are gone, which the others make up for first.
    pub freed_bytes: u64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RoleSample {
    pub seconds: f64,
    pub phase: Phase,
    pub measured_bytes: i64,
    #[serde(flatten)]
    pub roles: RoleBytes,
}

impl RoleBytes {
    /// `values` has the bytes of each role but the workspace.
    pub(super) fn new(
        timeline: &Timeline,
        (device, moment): (Device, usize),
        values: [u64; 4],
    ) -> Self {
        let level = timeline.moments[moment].level.on(device);
        let rest = level - values.iter().sum::<u64>() as i64;
        let run = timeline.runs.latest_at(moment);
        let workspace = run.map_or(0, |run| timeline.workspace_at(run, device, moment)) as i64;
        let [saved_bytes, recomputed_bytes, gradient_bytes, program_bytes] = values;
        Self {
            saved_bytes,
            recomputed_bytes,
            gradient_bytes,
            program_bytes,
            workspace_bytes: workspace as u64,
            unseen_bytes: (rest - workspace).max(0) as u64,
            freed_bytes: (workspace - rest).max(0) as u64,
        }
    }

    pub fn of(&self, role: Role) -> u64 {
        let Self {
            saved_bytes,
            recomputed_bytes,
            gradient_bytes,
            program_bytes,
            workspace_bytes,
            ..
        } = *self;
        [saved_bytes, recomputed_bytes, gradient_bytes, program_bytes, workspace_bytes]
            [role as usize]
    }
}

pub(super) struct Roles<'a> {
    storages: &'a Storages,
    /// For each value from the program: the first moment at which backward no longer has it.
    saved_until: SecondaryMap<EntryId, usize>,
    /// For each value that autograd has saved outside any tape: the region in which it did, if any.
    pub plain_savers: SecondaryMap<EntryId, Option<u32>>,
}

impl<'a> Roles<'a> {
    pub fn new(timeline: &'a Timeline) -> Self {
        let Timeline { storages, runs, holdings, moments, .. } = timeline;
        let (saved_until, plain_savers) = Default::default();
        let mut roles = Self { storages, saved_until, plain_savers };
        roles.guess_without_backward(runs);
        for run in runs.all.iter().filter(|run| run.phase == Phase::Backward) {
            let Some(node) = run.sequence else { continue };
            for used in runs.uses(run) {
                roles.note_save(used.entry, run.end.saturating_add(1), runs.of_node(node));
            }
        }
        for id in storages.entries.keys().filter(|&id| storages.entries[id].died_in_backward) {
            roles.saved_until[id] = NEVER;
        }

        let mut gone = vec![NEVER; holdings.len()];
        for (index, moment) in moments.iter().enumerate() {
            if let Some((holding, Whereabouts::Gone)) = moment.change {
                gone[holding] = index;
            }
        }
        for (holding, gone) in holdings.iter().zip(gone) {
            if let Some(id) = holding.entry {
                roles.note_save(id, gone.saturating_add(1), None);
            }
        }
        roles
    }

    fn note_save(&mut self, id: EntryId, until: usize, saver: Option<&Run>) {
        self.saved_until[id] = self.saved_until[id].max(until);
        let entry = &self.storages.entries[id];
        if let Some(saver) = saver.filter(|run| !run.is_taped && entry.birth == Birth::Program) {
            self.plain_savers[id] = saver.origin.row.or(self.plain_savers[id]);
        }
    }

    /// What no backward has followed is taken as saved if it was there when autograd saved something.
    fn guess_without_backward(&mut self, runs: &Runs) {
        let mut latest = runs.all.iter().rev().peekable();
        let Some(last) = latest.peek().map(|run| run.begin) else { return };
        let since = latest.find(|run| run.phase == Phase::Backward).map_or(0, |run| run.begin + 1);
        let before = runs.save_inputs.iter().map(|&id| (&runs.all[id], false));
        for (run, is_after) in
            before.chain(runs.save_results.iter().map(|&id| (&runs.all[id], true)))
        {
            let inputs = runs.uses(run).iter().filter(|used| !is_after || used.is_written);
            let results = run.results.iter().copied().filter(|_| is_after);
            for entry in inputs.map(|used| used.entry).chain(results) {
                if run.begin >= since && self.storages.entries[entry].died > last {
                    self.note_save(entry, NEVER, Some(run));
                }
            }
        }
    }

    /// The moments of a value's life, by role. Either part may be empty.
    pub fn life(&self, id: EntryId) -> [(Role, Range<usize>); 2] {
        let entry = &self.storages.entries[id];
        let (role, until) = match entry.birth {
            Birth::Program => (Role::Saved, self.saved_until[id].clamp(entry.born, entry.died)),
            Birth::Backward => (Role::Gradient, entry.died),
            Birth::Replay => (Role::Recomputed, entry.died),
            Birth::Copy => (Role::Saved, entry.died),
        };
        [(role, entry.born..until), (Role::Program, until..entry.died)]
    }

    /// `moments` are in rising order.
    pub fn samples(
        &self,
        timeline: &Timeline,
        device: Device,
        moments: &[usize],
    ) -> Vec<RoleSample> {
        let mut changes = vec![[0_i64; 4]; moments.len() + 1];
        let index = |moment: usize| moments.partition_point(|&sampled| sampled < moment);
        for id in
            self.storages.entries.keys().filter(|&id| self.storages.entries[id].device == device)
        {
            for (role, when) in self.life(id) {
                changes[index(when.start)][role as usize] += self.storages.entries[id].bytes as i64;
                changes[index(when.end)][role as usize] -= self.storages.entries[id].bytes as i64;
            }
        }
        let mut values = [0; 4];
        let sample = |(&moment, change): (&usize, [i64; 4])| {
            values = std::array::from_fn(|role| values[role] + change[role]);
            RoleSample {
                seconds: (timeline.seconds(moment) * 1e6).round() / 1e6,
                phase: timeline.runs.latest_at(moment + 1).map(|run| run.phase).unwrap_or_default(),
                measured_bytes: timeline.moments[moment].level.on(device),
                roles: RoleBytes::new(timeline, (device, moment), values.map(|bytes| bytes as u64)),
            }
        };
        moments.iter().zip(changes).map(sample).collect()
    }

    /// `None` if the value is not there at that moment.
    pub fn at(&self, id: EntryId, moment: usize) -> Option<Role> {
        self.life(id).into_iter().find(|(_, when)| when.contains(&moment)).map(|(role, _)| role)
    }
}

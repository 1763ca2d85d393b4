//! Reads the stream of events. All counting for the report is here.

use std::ops::Range;
use std::sync::Arc;

use remat_plan::graph::Family;
use rustc_hash::{FxHashMap, FxHashSet};

use super::event::{Event, Traffic};
use super::gauges::Gauges;
use super::storages::NEVER;
use super::timeline::Timeline;
use super::timers::{Activity, Timer};
use super::totals::{GroupReport, Overlap, RegionReport, Totals};
use crate::policy::Policy;
use crate::selector::Selector;
use crate::spec::{Budget, Location, Mode, Spec};

/// What has had no effect so far in one row of the report.
pub(crate) struct Idleness {
    pub selectors: Vec<Selector>,
    /// It is a swap, and ran inside a checkpoint.
    pub is_overruled: bool,
}

pub(crate) struct Log {
    pub totals: Totals,
    pub timeline: Timeline,
    /// For each row.
    pub idleness: Vec<Idleness>,
    /// Each policy that was in force, with its rules that decided a call.
    pub policies: Vec<(Policy, FxHashSet<usize>)>,
    /// Each call of a region: its row, and the moments at which it began and ended.
    pub calls: Vec<(usize, Range<usize>)>,
    /// Those that have not ended, outermost first.
    open_calls: Vec<usize>,
    /// Each copy and wait, with its group's row and its bytes.
    pub timers: Vec<(usize, Activity, u64, Timer)>,
    seen: Seen,
}

#[derive(Default)]
struct Seen {
    rows: FxHashMap<(String, Location, Mode, Option<String>), usize>,
    /// By the address of their rules.
    policies: FxHashMap<usize, usize>,
    groups: FxHashMap<String, usize>,
    overlaps: FxHashSet<Overlap>,
    warnings: FxHashSet<u64>,
}

impl Log {
    pub fn new(gauges: Gauges) -> Self {
        let (totals, idleness, policies, calls, open_calls, timers, seen) = Default::default();
        let timeline = Timeline::new(gauges);
        Self { totals, timeline, idleness, policies, calls, open_calls, timers, seen }
    }

    /// A call begins, of a region that runs as `spec` says. Returns its row.
    pub fn enter(&mut self, spec: &Spec, rule: Option<String>) -> usize {
        let row = self.row(spec, rule);
        self.totals.regions[row].calls += 1;
        self.open_calls.push(self.calls.len());
        self.calls.push((row, self.timeline.sample(None)..NEVER));
        row
    }

    fn row(&mut self, spec: &Spec, rule: Option<String>) -> usize {
        let key = (spec.name.clone(), spec.location, spec.mode, rule.clone());
        *self.seen.rows.entry(key).or_insert_with(|| {
            let budget = spec.options.budget.filter(|_| spec.mode == Mode::Checkpoint);
            let is_on = spec.mode != Mode::Named;
            let selectors = spec.options.selectors().filter(|_| is_on).cloned().collect();
            self.idleness.push(Idleness { selectors, is_overruled: false });
            self.totals.regions.push(RegionReport {
                name: spec.name.clone(),
                location: spec.location.to_string(),
                mode: spec.mode.word(),
                rule,
                budget_bytes: budget.and_then(Budget::bytes),
                ..RegionReport::default()
            });
            self.totals.regions.len() - 1
        })
    }

    /// `row` is that of the event's region, if it has one.
    pub fn read(&mut self, row: usize, event: Event<'_>) {
        let regions = &mut self.totals.regions;
        match event {
            Event::Left => {
                if let Some(call) = self.open_calls.pop() {
                    self.calls[call].1.end = self.timeline.sample(None);
                }
            }
            Event::Began(kernel) => {
                let row = self.open_calls.last().map(|&call| self.calls[call].0 as u32);
                self.timeline.begin_run(kernel, row);
            }
            Event::Made(facts) => self.timeline.runs.add_result(&mut self.timeline.storages, facts),
            Event::Replaying { operator, flops, original, in_backward } => {
                let is_matmul = matches!(operator.family, Family::Matmul | Family::Conv);
                regions[row].operators_rerun += 1;
                regions[row].matmuls_rerun += u64::from(is_matmul);
                regions[row].flops_rerun += flops;
                self.timeline.begin_replay(operator, original, row as u32, in_backward);
            }
            Event::Replayed(storage, original) => {
                self.timeline.runs.add_replayed(&mut self.timeline.storages, storage, original)
            }
            Event::Ended(cost) => self.timeline.end_run(cost),
            Event::SavedPlainly => self.timeline.runs.note_save(crate::sys::next_sequence()),
            Event::BackwardEnded => self.timeline.end_backward(),
            Event::Ruled(policy, rule) => {
                let index =
                    *self.seen.policies.entry(Arc::as_ptr(&policy.0).addr()).or_insert_with(|| {
                        self.policies.push((policy.clone(), FxHashSet::default()));
                        self.policies.len() - 1
                    });
                self.policies[index].1.extend(rule);
            }
            Event::Overlapped { outer, inner } => {
                let overlap = Overlap { outer: outer.verbatim(), inner: inner.verbatim() };
                if self.seen.overlaps.insert(overlap.clone()) {
                    self.totals.overlaps.push(overlap);
                }
            }
            Event::Budgeted(bytes) => regions[row].budget_bytes = Some(bytes),
            Event::Planned(seconds) => *regions[row].planned_seconds.get_or_insert(0.0) += seconds,
            Event::Overruled => self.idleness[row].is_overruled = true,
            Event::Matched(selector) => {
                self.idleness[row].selectors.retain(|idle| idle != selector)
            }
            Event::Warned { key, message } => {
                self.totals.warnings.extend(self.seen.warnings.insert(key).then(message));
            }
            Event::Dropped(bytes) => regions[row].recomputed_bytes += bytes,

            Event::Held(holding, change) => self.timeline.apply(holding, change),

            Event::Packed(storage, sequence) => {
                let entry = self.timeline.storages.find(storage);
                self.timeline.packs.extend(entry.map(|entry| (sequence, entry)));
            }
            Event::Swapped(name, traffic) => {
                let group = self.group(name);
                count(&mut self.totals.groups[group], traffic);
            }
            Event::Timed { group, activity, bytes, timer } => {
                let group = self.group(group);
                self.timers.push((group, activity, bytes, timer.clone()));
            }
        }
    }

    fn group(&mut self, name: &str) -> usize {
        let groups = &mut self.totals.groups;
        self.seen.groups.get(name).copied().unwrap_or_else(|| {
            self.seen.groups.insert(name.to_owned(), groups.len());
            groups.push(GroupReport { name: name.to_owned(), ..GroupReport::default() });
            groups.len() - 1
        })
    }
}

fn count(group: &mut GroupReport, traffic: Traffic) {
    match traffic {
        Traffic::Chosen => {}
        Traffic::Allocated(count) => group.host_allocations += count,
        Traffic::Sent { bytes, host_bytes } => {
            group.bytes_moved += bytes;
            group.transfers += 1;
            group.peak_host_bytes = group.peak_host_bytes.max(host_bytes);
        }
        Traffic::Failed(bytes) => group.bytes_moved -= bytes,
        Traffic::Refused(bytes) => group.bytes_refused += bytes,
        Traffic::Returned => group.transfers += 1,
        Traffic::Missed => group.prefetch_misses += 1,
    }
}

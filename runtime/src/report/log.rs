//! Reads the stream of events. All counting for the report is here.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::census::{NEVER, RunId};
use super::event::{Event, Kernel, Traffic};
use super::gauges::Gauges;
use super::ledger::Ledger;
use super::notes::Idleness;
use super::rows::{GroupReport, Overlap, RegionReport};
use super::timers::{Activity, Timer};
use super::whole::Report;
use crate::policy::Policy;
use crate::spec::{Budget, Location, Mode, Spec};

pub(super) struct Log {
    pub report: Report,
    pub ledger: Ledger,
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
        let (report, idleness, policies, calls, open_calls, timers, seen) = Default::default();
        let ledger = Ledger::new(gauges);
        Self { report, ledger, idleness, policies, calls, open_calls, timers, seen }
    }

    pub fn begin_run(&mut self, kernel: &Kernel<'_>) -> RunId {
        let ledger = &mut self.ledger;
        ledger.runs.in_backward &= kernel.node.is_some();
        let moment = ledger.sample(None);
        ledger.runs.in_backward = kernel.node.is_some();
        let row = self.open_calls.last().map(|&call| self.calls[call].0 as u32);
        ledger.runs.begin(&mut ledger.census, kernel, row, moment)
    }

    pub fn add_timer(&mut self, group: &str, activity: Activity, bytes: u64) -> Timer {
        let (group, timer) = (self.group(group), Timer::default());
        self.timers.push((group, activity, bytes, timer.clone()));
        timer
    }

    /// The row of a region that runs as `spec` says.
    pub fn row(&mut self, spec: &Spec, rule: Option<String>) -> usize {
        let key = (spec.name.clone(), spec.location, spec.mode, rule.clone());
        *self.seen.rows.entry(key).or_insert_with(|| {
            let is_on = spec.mode != Mode::Named;
            let selectors = spec.options.selectors().filter(|_| is_on).cloned().collect();
            self.idleness.push(Idleness { selectors, is_overruled: false });
            self.report.regions.push(RegionReport {
                name: spec.name.clone(),
                location: spec.location.to_string(),
                mode: spec.mode.word(),
                rule,
                budget_bytes: spec
                    .options
                    .budget
                    .filter(|_| spec.mode == Mode::Checkpoint)
                    .and_then(Budget::bytes),
                ..RegionReport::default()
            });
            self.report.regions.len() - 1
        })
    }

    /// `row` is that of the event's region. A policy can be in force with none.
    pub fn read(&mut self, row: usize, event: Event<'_>) {
        let regions = &mut self.report.regions;
        match event {
            Event::Entered => {
                regions[row].calls += 1;
                self.open_calls.push(self.calls.len());
                self.calls.push((row, self.ledger.sample(None)..NEVER));
            }
            Event::Left => {
                let moment = self.ledger.sample(None);
                self.open_calls.pop().into_iter().for_each(|call| self.calls[call].1.end = moment);
            }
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
                    self.report.overlaps.push(overlap);
                }
            }
            Event::Budgeted(bytes) => regions[row].budget_bytes = Some(bytes),
            Event::Planned { seconds } => {
                *regions[row].planned_seconds.get_or_insert(0.0) += seconds
            }
            Event::Overruled => self.idleness[row].is_overruled = true,
            Event::Matched(selector) => {
                self.idleness[row].selectors.retain(|idle| idle != selector)
            }
            Event::Warned { key, message } => {
                self.report.warnings.extend(self.seen.warnings.insert(key).then(message));
            }
            Event::Dropped { bytes } => regions[row].recomputed_bytes += bytes,
            Event::Reran { is_matmul, flops } => {
                regions[row].operators_rerun += 1;
                regions[row].matmuls_rerun += u64::from(is_matmul);
                regions[row].flops_rerun += flops;
            }
            Event::Held(holding, change) => self.ledger.apply(holding, change),
            Event::Rehoused { holding, buffer, is_alone } => {
                self.ledger.add_buffer(holding, buffer, is_alone);
            }
            Event::Packed(storage, sequence) => {
                let entry = self.ledger.census.find(storage);
                self.ledger.packs.extend(entry.map(|entry| (sequence, entry)));
            }
            Event::Swapped(name, traffic) => {
                let group = self.group(name);
                count(&mut self.report.groups[group], traffic);
            }
        }
    }

    fn group(&mut self, name: &str) -> usize {
        let groups = &mut self.report.groups;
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

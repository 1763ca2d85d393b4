//! Runs a step in a session, and turns its log into the report.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::advice::Study;
use super::peak::Peak;
use super::roles::Roles;
use super::rows::HeldValue;
use super::samples::{History, STRETCHES, fullest};
use super::whole::Report;
use super::{notes, spans};
use crate::profile::{Event, Holding, Log, OpenSession, Session};
use crate::sys::Device;
use crate::{capture, frame, region};
use remat_plan::graph::elements;

const MAX_HELD_ROWS: usize = 10;

/// Runs `step`, and reports its peak memory, what was alive then, and what each region did.
///
/// It changes no result. It sees this thread's regions and operators, those of their backward, and
/// the CPU tensors that this thread allocates or frees.
/// An accelerator's figures are the whole process's, and its allocator's own peak is reset.
///
/// ```
/// use remat::tch::{Device, Kind, Tensor};
///
/// let x = Tensor::randn([64, 64], (Kind::Float, Device::Cpu)).requires_grad_(true);
/// let ((), report) = remat::profile(|| {
///     let loss = remat::Region::checkpoint("block").run(|| x.sin().cos().sum(Kind::Float));
///     loss.backward();
/// });
/// println!("{report}");
/// ```
pub fn profile<R>(step: impl FnOnce() -> R) -> (R, Report) {
    let profiling = Profiling::begin();
    (step(), profiling.end())
}

/// A profile that has begun. A thread ends these in the reverse of their order.
pub struct Profiling {
    /// Where the recorder cannot be had, the report still has its peak.
    recorder: Option<frame::Profiled>,
    session: OpenSession,
}

impl Profiling {
    /// Does what [`profile`] does before its step.
    pub fn begin() -> Self {
        let session = Session::open();
        Self { recorder: capture::try_install().is_ok().then(frame::Profiled::begin), session }
    }

    /// Does what [`profile`] does after its step.
    pub fn end(self) -> Report {
        drop(self.recorder);
        let mut log = self.session.close();
        // A step with no regions still reports the rules that matched nothing.
        if log.policies.is_empty()
            && let Some(policy) = region::current_policy()
        {
            log.read(0, Event::Ruled(&policy, None));
        }
        summarize(log)
    }
}

fn summarize(mut log: Log) -> Report {
    let last = log.timeline.sample(None);
    log.timeline.storages.sweep(last, false);
    let devices = log.timeline.gauges.devices();
    let tracks = spans::tracks(&mut log);
    let Log { totals, timeline, idleness, policies, .. } = log;
    let fullest_device =
        devices.iter().max_by_key(|(device, row)| (!device.is_cpu(), row.peak_bytes));
    let (device, peak_bytes) =
        fullest_device.map_or((Device::CPU, 0), |(device, row)| (*device, row.peak_bytes));
    let devices = devices.into_iter().map(|(_, row)| row).collect();
    let mut report = Report { peak_bytes, tracks, totals, devices, ..Report::default() };

    let own =
        Vec::from_iter(timeline.holdings.iter().map(|holding| holding.is_own().then_some(holding)));
    add_holdings(&mut report, own.iter().copied().flatten());
    let history = History { moments: &timeline.moments, holdings: &own, device };
    history.add_to(&mut report);

    let (roles, moment) = (Roles::new(&timeline), fullest(&timeline.moments, device));
    for (entry, &row) in roles.plain_savers.iter() {
        if let Some(row) = row {
            report.totals.regions[row as usize].saved_bytes +=
                timeline.storages.entries[entry].bytes;
        }
    }
    report.roles = roles.samples(&timeline, device, &history.pick(STRETCHES));
    report.peak = (peak_bytes > 0)
        .then(|| Peak::new((&timeline, &roles), (device, moment), &report.totals.regions));
    report.advice = Study::new(&timeline, device, moment).map(Arc::new);
    notes::add(&mut report, &policies, &idleness);
    report
}

fn add_holdings<'a>(report: &mut Report, holdings: impl Iterator<Item = &'a Holding>) {
    let mut alike = BTreeMap::new();
    for holding in holdings {
        let Some(kept) =
            holding.kept.as_ref().filter(|_| holding.is_for_backward || holding.was_swapped)
        else {
            continue;
        };
        let region = &mut report.totals.regions[holding.row];
        *if holding.was_swapped { &mut region.swapped_bytes } else { &mut region.kept_bytes } +=
            holding.bytes;
        if let Some(info) = &kept.info {
            let own = elements(info.shape()).saturating_mul(info.kind().elt_size_in_bytes() as u64);
            let bytes = (own.min(holding.bytes), holding.bytes);
            let what = (info.operator(), info.shape(), format!("{:?}", info.kind()), bytes);
            *alike.entry((holding.row, what, kept.reason, holding.was_swapped)).or_insert(0) += 1;
        }
    }
    for ((row, (operator, shape, kind, (bytes, storage_bytes)), reason, swapped), count) in alike {
        let (region, operator) = (report.totals.regions[row].name.clone(), operator.to_owned());
        let (shape, reason) = (shape.to_vec(), reason.to_string());
        report.held.push(HeldValue {
            region,
            operator,
            shape,
            kind,
            reason,
            swapped,
            bytes,
            storage_bytes,
            count,
        });
    }
    report.held.sort_by_key(|held| Reverse(held.storage_bytes * held.count));
    report.held.truncate(MAX_HELD_ROWS);
}

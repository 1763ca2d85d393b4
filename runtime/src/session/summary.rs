//! Turns a session's log into its report.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem;

use super::charge::{Event, Holding, Place};
use super::{Log, Session, notes};
use crate::lock;
use crate::report::{DevicePeak, HeldValue, RegionSample, Report, Sample};
use crate::sys::Device;

const MAX_HELD_ROWS: usize = 10;
/// The timeline has the fullest and the last moment of this many equal stretches of time.
const STRETCHES: f64 = 400.0;

impl Session {
    pub(super) fn finish(&self) -> Report {
        let mut log =
            mem::replace(&mut *lock(&self.log), Log { is_finished: true, ..Log::default() });
        self.note_peaks(&mut log);
        let Log { mut report, ledger, .. } = log;

        let peaks =
            self.accelerators.iter().map(|&(device, _)| (device, log.earlier_peaks[&device]));
        let mut peaks: Vec<(Device, i64)> = peaks.filter(|&(_, peak)| peak > 0).collect();
        let fullest = peaks.iter().map(|&(_, peak)| peak).max();
        let cpu_peak = self.meter.peak();
        peaks.push((Device::CPU, cpu_peak));
        report.peak_bytes = fullest.unwrap_or(cpu_peak) as u64;
        report.devices = (peaks.into_iter())
            .map(|(device, peak)| DevicePeak {
                device: device.to_string(),
                peak_bytes: peak as u64,
            })
            .collect();

        let own: Vec<Option<&Holding>> =
            ledger.holdings.iter().map(|holding| holding.is_own().then_some(holding)).collect();
        add_holdings(&mut report, own.iter().copied().flatten());
        report.timeline = timeline(&ledger.events, &own, fullest.is_some());

        notes::add(&mut report, &log.policies, &log.idleness);
        report
    }
}

impl Holding {
    /// False for a buffer, a frozen weight or a batch: holding what outlives the step costs nothing.
    fn is_own(&self) -> bool {
        let Some(kept) = self.kept.as_ref().filter(|kept| !kept.was_swapped) else { return true };
        // Each holder has one reference to the charge and at most one to the storage.
        kept.storage.owners() as usize <= kept.charge.strong_count()
    }
}

fn add_holdings<'a>(report: &mut Report, holdings: impl Iterator<Item = &'a Holding>) {
    let mut alike = BTreeMap::new();
    for holding in holdings {
        let Some(kept) = holding.kept.as_ref().filter(|k| k.is_for_backward || k.was_swapped)
        else {
            continue;
        };
        let region = &mut report.regions[holding.row];
        *if kept.was_swapped { &mut region.swapped_bytes } else { &mut region.kept_bytes } +=
            holding.bytes;
        if let Some(info) = &kept.info {
            let what = (info.operator(), info.shape(), format!("{:?}", info.kind()), holding.bytes);
            *alike.entry((holding.row, what, kept.reason, kept.was_swapped)).or_insert(0) += 1;
        }
    }
    for ((row, (operator, shape, kind, bytes), reason, swapped), count) in alike {
        let (region, operator) = (report.regions[row].name.clone(), operator.to_owned());
        let shape = shape.to_vec();
        report.held.push(HeldValue {
            region,
            operator,
            shape,
            kind,
            reason,
            swapped,
            bytes,
            count,
        });
    }
    report.held.sort_by_key(|held| Reverse(held.bytes * held.count));
    report.held.truncate(MAX_HELD_ROWS);
}

fn bytes_at(sample: &mut RegionSample, place: Place) -> Option<&mut u64> {
    match place {
        Place::Kept => Some(&mut sample.kept_bytes),
        Place::Recomputed => Some(&mut sample.recomputed_bytes),
        Place::Swapped => Some(&mut sample.swapped_bytes),
        Place::Gone => None,
    }
}

fn timeline(events: &[Event], holdings: &[Option<&Holding>], on_accelerator: bool) -> Vec<Sample> {
    let measured =
        |e: &Event| if on_accelerator { e.accelerator_bytes } else { e.cpu_bytes }.max(0);
    let duration = events.last().map_or(0.0, |last| last.seconds).max(1e-9);
    let stretch = |event: &Event| (event.seconds / duration * STRETCHES) as u64;

    let mut places = vec![Place::Gone; holdings.len()];
    let mut regions = BTreeMap::<usize, RegionSample>::new();
    let mut samples = Vec::new();
    for events in events.chunk_by(|a, b| stretch(a) == stretch(b)) {
        let fullest = (0..events.len()).max_by_key(|&index| measured(&events[index]));
        for (index, event) in events.iter().enumerate() {
            if let Some((id, place)) = event.change
                && let Some(&Holding { row, bytes, .. }) = holdings[id]
            {
                let sample = regions
                    .entry(row)
                    .or_insert(RegionSample { region: row, ..Default::default() });
                let before = mem::replace(&mut places[id], place);
                bytes_at(sample, before).into_iter().for_each(|total| *total -= bytes);
                bytes_at(sample, place).into_iter().for_each(|total| *total += bytes);
                if sample.kept_bytes + sample.recomputed_bytes + sample.swapped_bytes == 0 {
                    regions.remove(&row);
                }
            }
            if Some(index) == fullest || index + 1 == events.len() {
                samples.push(Sample {
                    seconds: (event.seconds * 1e6).round() / 1e6,
                    measured_bytes: measured(event) as u64,
                    regions: regions.values().copied().collect(),
                });
            }
        }
    }
    samples
}

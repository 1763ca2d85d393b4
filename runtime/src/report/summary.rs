//! Turns a session's log into its report.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::advice::Study;
use super::ledger::Holding;
use super::log::Log;
use super::peak::Peak;
use super::roles::Roles;
use super::rows::HeldValue;
use super::timeline::{History, STRETCHES, fullest};
use super::whole::Report;
use super::{notes, spans};
use crate::graph::elements;
use crate::sys::Device;

const MAX_HELD_ROWS: usize = 10;

pub(super) fn summarize(mut log: Log) -> Report {
    let last = log.ledger.sample(None);
    log.ledger.census.sweep(last, false);
    let devices = log.ledger.gauges.devices();
    let tracks = spans::tracks(&mut log);
    let Log { mut report, ledger, idleness, policies, .. } = log;
    let fullest_device =
        devices.iter().max_by_key(|(device, row)| (!device.is_cpu(), row.peak_bytes));
    let (device, peak_bytes) =
        fullest_device.map_or((Device::CPU, 0), |(device, row)| (*device, row.peak_bytes));
    (report.peak_bytes, report.tracks) = (peak_bytes, tracks);
    report.devices = devices.into_iter().map(|(_, row)| row).collect();

    let own =
        Vec::from_iter(ledger.holdings.iter().map(|holding| holding.is_own().then_some(holding)));
    add_holdings(&mut report, own.iter().copied().flatten());
    let history = History { moments: &ledger.moments, holdings: &own, device };
    history.add_to(&mut report);

    let (roles, moment) = (Roles::new(&ledger), fullest(&ledger.moments, device));
    for (row, entry) in roles.plain_savers.as_slice().iter().zip(ledger.census.entries.as_slice()) {
        row.iter().for_each(|&row| report.regions[row as usize].saved_bytes += entry.bytes);
    }
    report.roles = roles.samples(&ledger, device, &history.pick(STRETCHES));
    report.peak =
        (peak_bytes > 0).then(|| Peak::new((&ledger, &roles), (device, moment), &report.regions));
    report.advice = Study::new(&ledger, device, moment).map(Arc::new);
    notes::add(&mut report, &policies, &idleness);
    report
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
            let own = elements(info.shape()).saturating_mul(info.kind().elt_size_in_bytes() as u64);
            let bytes = (own.min(holding.bytes), holding.bytes);
            let what = (info.operator(), info.shape(), format!("{:?}", info.kind()), bytes);
            *alike.entry((holding.row, what, kept.reason, kept.was_swapped)).or_insert(0) += 1;
        }
    }
    for ((row, (operator, shape, kind, (bytes, storage_bytes)), reason, swapped), count) in alike {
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
            storage_bytes,
            count,
        });
    }
    report.held.sort_by_key(|held| Reverse(held.storage_bytes * held.count));
    report.held.truncate(MAX_HELD_ROWS);
}

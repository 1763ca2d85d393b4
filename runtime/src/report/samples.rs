//! Turns a session's moments into samples of memory, for the JSON report and for the picture.

use std::collections::BTreeMap;
use std::mem;

use super::chart::Chart;
use super::rows::{RegionSample, Sample};
use super::whole::Report;
use crate::profile::{Holding, Moment, Whereabouts};
use crate::sys::Device;

/// A timeline has the fullest and the last moment of this many equal stretches of time.
pub(super) const STRETCHES: usize = 400;
const MIN_STRETCHES: usize = 4;
/// A sample lists each region that holds anything, so many regions must make for fewer samples.
const MAX_ENTRIES: usize = 50_000;

pub(super) struct History<'a> {
    pub moments: &'a [Moment],
    /// `None` for those that the report leaves out.
    pub holdings: &'a [Option<&'a Holding>],
    pub device: Device,
}

/// What each owner holds at one moment. An owner is a region, or a series of the picture.
struct Totals {
    places: Vec<Whereabouts>,
    owners: BTreeMap<usize, RegionSample>,
}

impl History<'_> {
    pub fn add_to(&self, report: &mut Report) {
        let (mut peaks, mut most_regions) = (vec![0; report.totals.regions.len()], 1);
        let mut totals = Totals::new(self.holdings.len());
        for moment in self.moments {
            if let Some(now) = totals.apply(moment, self.holdings, Some) {
                peaks[now.region] = total(&now).max(peaks[now.region]);
                most_regions = most_regions.max(totals.owners.len());
            }
        }
        let stretches = (MAX_ENTRIES / 2 / most_regions).clamp(MIN_STRETCHES, STRETCHES);
        report.timeline = self.samples(stretches, Some);
        report.chart = Chart::new(&report.totals.regions, &peaks, |series| {
            self.samples(STRETCHES, |row| series[row])
        });
    }

    /// The moments to sample, in rising order.
    pub fn pick(&self, stretches: usize) -> Vec<usize> {
        let duration = self.moments.last().map_or(0.0, |last| last.level.seconds).max(1e-9);
        let stretch = |moment: &Moment| (moment.level.seconds / duration * stretches as f64) as u64;
        let (mut picked, mut first) = (Vec::new(), 0);
        for moments in self.moments.chunk_by(|a, b| stretch(a) == stretch(b)) {
            picked.extend([first + fullest(moments, self.device), first + moments.len() - 1]);
            first += moments.len();
        }
        picked.dedup();
        picked
    }

    /// `owner` says whose bytes a row's are.
    fn samples(&self, stretches: usize, owner: impl Fn(usize) -> Option<usize>) -> Vec<Sample> {
        let (mut totals, mut next) = (Totals::new(self.holdings.len()), 0);
        let sample = |index: usize| {
            for moment in &self.moments[mem::replace(&mut next, index + 1)..=index] {
                totals.apply(moment, self.holdings, &owner);
            }
            let level = self.moments[index].level;
            Sample {
                seconds: (level.seconds * 1e6).round() / 1e6,
                measured_bytes: level.on(self.device).max(0) as u64,
                regions: totals.owners.values().copied().collect(),
            }
        };
        self.pick(stretches).into_iter().map(sample).collect()
    }
}

/// The first of the fullest moments.
pub(super) fn fullest(moments: &[Moment], device: Device) -> usize {
    (0..moments.len()).rev().max_by_key(|&index| moments[index].level.on(device)).unwrap_or(0)
}

impl Totals {
    fn new(holdings: usize) -> Self {
        Self { places: vec![Whereabouts::Gone; holdings], owners: BTreeMap::new() }
    }

    /// Returns the new figures of the owner whose value has moved, if any has.
    fn apply(
        &mut self,
        moment: &Moment,
        holdings: &[Option<&Holding>],
        owner: impl Fn(usize) -> Option<usize>,
    ) -> Option<RegionSample> {
        let (id, place) = moment.change?;
        let &Holding { row, bytes, .. } = holdings[id]?;
        let region = owner(row)?;
        let sample =
            self.owners.entry(region).or_insert(RegionSample { region, ..Default::default() });
        let before = mem::replace(&mut self.places[id], place);
        if let Some(total) = bytes_at(sample, before) {
            *total -= bytes;
        }
        if let Some(total) = bytes_at(sample, place) {
            *total += bytes;
        }
        if total(sample) == 0 { self.owners.remove(&region) } else { Some(*sample) }
    }
}

fn total(sample: &RegionSample) -> u64 {
    sample.kept_bytes + sample.recomputed_bytes + sample.swapped_bytes
}

fn bytes_at(sample: &mut RegionSample, place: Whereabouts) -> Option<&mut u64> {
    match place {
        Whereabouts::Kept => Some(&mut sample.kept_bytes),
        Whereabouts::Recomputed => Some(&mut sample.recomputed_bytes),
        Whereabouts::Swapped => Some(&mut sample.swapped_bytes),
        Whereabouts::Gone => None,
    }
}

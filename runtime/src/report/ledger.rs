//! The step's moments, and what lives through them: each value that remat holds, from when it takes it
//! until it lets go, and the census of all values.

use std::any::Any;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::census::{Birth, Census, Entry, EntryId, RunId};
use super::event::{Change, Whereabouts};
use super::gauges::{Gauges, Level};
use super::runs::{Run, Runs};
use crate::selector::ValueInfo;
use crate::sys::{self, Device, Storage, StorageId, Thread, WeakStorage};

pub(super) struct Holding {
    pub row: usize,
    pub bytes: u64,
    /// `None` for a recomputed value.
    pub kept: Option<Kept>,
    /// `None` too if it is older than the step.
    pub entry: Option<EntryId>,
}

pub(super) struct Kept {
    pub storage: WeakStorage,
    pub charge: Weak<dyn Any + Send + Sync>,
    pub info: Option<Arc<ValueInfo>>,
    pub reason: &'static str,
    /// It was still held when its region ended.
    pub is_for_backward: bool,
    pub was_swapped: bool,
}

pub(super) struct Moment {
    pub level: Level,
    pub change: Option<(usize, Whereabouts)>,
}

pub(super) struct Ledger {
    pub gauges: Gauges,
    pub census: Census,
    pub runs: Runs,
    /// The values that nodes have saved on tapes, with those nodes' sequence numbers.
    pub packs: Vec<(u64, EntryId)>,
    pub holdings: Vec<Holding>,
    pub moments: Vec<Moment>,
    pub by_storage: FxHashMap<StorageId, usize>,
}

impl Holding {
    /// False for a buffer, a frozen weight or a batch: holding what outlives the step costs nothing.
    pub fn is_own(&self) -> bool {
        let Some(kept) = self.kept.as_ref().filter(|kept| !kept.was_swapped) else { return true };
        // Each holder has one reference to the charge and at most one to the storage.
        kept.storage.owners() as usize <= kept.charge.strong_count()
    }
}

impl Ledger {
    pub fn new(gauges: Gauges) -> Self {
        let (census, packs, holdings, moments, by_storage) = Default::default();
        let runs = Runs::new(Thread::current(), sys::next_sequence());
        let mut ledger = Self { gauges, census, runs, packs, holdings, moments, by_storage };
        ledger.sample(None);
        ledger
    }

    /// Adds a point to the timeline, and returns its number.
    pub fn sample(&mut self, change: Option<(usize, Whereabouts)>) -> usize {
        let (level, peak) = self.gauges.read();
        self.add_moment(level, peak, change)
    }

    fn add_moment(
        &mut self,
        level: Level,
        peak: Option<Level>,
        change: Option<(usize, Whereabouts)>,
    ) -> usize {
        if let Some(peak) = peak {
            // It came at some time since the last moment, and is shown for all that time.
            let seconds = self.moments.last().map_or(0.0, |last| last.level.seconds);
            self.moments.push(Moment { level: Level { seconds, ..peak }, change: None });
        }
        self.census.poll(self.moments.len(), level, self.runs.in_backward);
        self.moments.push(Moment { level, change });
        self.moments.len() - 1
    }

    pub fn seconds(&self, moment: usize) -> f64 {
        self.moments[moment.min(self.moments.len() - 1)].level.seconds
    }

    pub fn end_run(&mut self, run: RunId) {
        let before = self.census.bytes;
        let (level, peak) = self.gauges.read();
        // A kernel has its results from its start.
        let has_results = !self.runs.all[run].results.is_empty() || self.runs.all[run].is_replay;
        self.runs.all[run].end =
            self.add_moment(level, peak.or(has_results.then_some(level)), None);
        self.runs.all[run].lost = [0, 1].map(|side| before[side] - self.census.bytes[side]);
    }

    /// What a run has, at one of its moments, that it will neither keep nor return.
    pub fn workspace_at(&self, run: &Run, device: Device, moment: usize) -> u64 {
        let Some(end) = self.moments.get(run.end).filter(|_| moment <= run.end) else { return 0 };
        let above = self.moments[moment].level.on(device) - end.level.on(device);
        (above - run.lost[usize::from(device.is_cpu())]).max(0) as u64
    }

    pub fn workspace_of(&self, run: &Run, device: Device) -> u64 {
        let during = run.begin + 1..run.end.min(self.moments.len());
        during.map(|moment| self.workspace_at(run, device, moment)).max().unwrap_or(0)
    }

    pub fn end_backward(&mut self) {
        self.sample(None);
        self.runs.in_backward = false;
    }

    /// Enters a buffer of remat's in the census, as the value of a holding unless there are others in it.
    pub fn add_buffer(&mut self, holding: usize, buffer: &Storage, is_alone: bool) -> EntryId {
        let Holding { row, kept, entry, .. } = &self.holdings[holding];
        let mut new = Entry::new(buffer, Birth::Copy, self.moments.len());
        new.origin.row = Some(*row as u32);
        let info = kept.as_ref().and_then(|kept| kept.info.as_ref());
        match (entry.map(|entry| &self.census.entries[entry]), info) {
            _ if !is_alone => {}
            (Some(old), _) => {
                (new.operator, new.form, new.origin) = (old.operator, old.form, old.origin)
            }
            (None, Some(info)) => {
                (new.operator, new.form) =
                    (info.operator, Some(self.census.form(&info.shape, info.kind)))
            }
            (None, None) => {}
        }
        self.census.add(buffer, new)
    }

    pub fn apply(&mut self, id: usize, change: Change) {
        let Holding { bytes, kept, .. } = &mut self.holdings[id];
        match (change, kept) {
            (Change::Confirmed, Some(kept)) => kept.is_for_backward = true,
            (Change::Moved(Whereabouts::Swapped), Some(kept)) => kept.was_swapped = true,
            (Change::NeverLeft, Some(kept)) => kept.was_swapped = false,
            (Change::Shrunk(part), _) => *bytes = part,
            _ => {}
        }
        if let Change::Moved(place) = change {
            self.sample(Some((id, place)));
        }
    }
}

//! The step's moments, and what lives through them: each value that remat holds, from when it takes it
//! until it lets go, and all storages.

use std::any::Any;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::event::{Change, Cost, Kernel, Whereabouts};
use super::gauges::{Gauges, Level};
use super::runs::{Run, Runs};
use super::storages::{Birth, Entry, EntryId, Origin, Storages};
use crate::selector::ValueInfo;
use crate::sys::{self, Device, Storage, StorageId, Thread, WeakStorage};
use remat_plan::graph::{Operator, Reason};

#[derive(Default)]
pub(crate) struct Holding {
    pub row: usize,
    pub bytes: u64,
    /// `None` for a recomputed value.
    pub kept: Option<Kept>,
    /// `None` too if it is older than the step.
    pub entry: Option<EntryId>,
    /// It was still held when its region ended.
    pub is_for_backward: bool,
    pub was_swapped: bool,
}

pub(crate) struct Kept {
    pub storage: WeakStorage,
    pub charge: Weak<dyn Any + Send + Sync>,
    pub info: Option<Arc<ValueInfo>>,
    pub reason: Reason,
}

pub(crate) struct Moment {
    pub level: Level,
    pub change: Option<(usize, Whereabouts)>,
}

pub(crate) struct Timeline {
    pub gauges: Gauges,
    pub storages: Storages,
    pub runs: Runs,
    /// The values that nodes have saved on tapes, with those nodes' sequence numbers.
    pub packs: Vec<(u64, EntryId)>,
    pub holdings: Vec<Holding>,
    pub moments: Vec<Moment>,
    by_storage: FxHashMap<StorageId, usize>,
}

impl Holding {
    /// False for a buffer, a frozen weight or a batch: holding what outlives the step costs nothing.
    pub fn is_own(&self) -> bool {
        let Some(kept) = self.kept.as_ref().filter(|_| !self.was_swapped) else { return true };
        // Each holder has one reference to the charge and at most one to the storage.
        kept.storage.owners() as usize <= kept.charge.strong_count()
    }
}

impl Timeline {
    pub fn new(gauges: Gauges) -> Self {
        let (storages, packs, holdings, moments, by_storage) = Default::default();
        let runs = Runs::new(Thread::current(), sys::next_sequence());
        let mut timeline = Self { gauges, storages, runs, packs, holdings, moments, by_storage };
        timeline.sample(None);
        timeline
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
        self.storages.poll(self.moments.len(), level, self.runs.in_backward);
        self.moments.push(Moment { level, change });
        self.moments.len() - 1
    }

    pub fn seconds(&self, moment: usize) -> f64 {
        self.moments[moment.min(self.moments.len() - 1)].level.seconds
    }

    /// `row` is that of the region that the thread is in.
    pub fn begin_run(&mut self, kernel: &Kernel<'_>, row: Option<u32>) {
        self.runs.in_backward &= kernel.node.is_some();
        let moment = self.sample(None);
        self.runs.in_backward = kernel.node.is_some();
        self.runs.begin(&mut self.storages, kernel, row, moment);
    }

    pub fn begin_replay(
        &mut self,
        operator: &'static Operator,
        original: Option<EntryId>,
        row: u32,
        in_backward: bool,
    ) {
        self.runs.in_backward |= in_backward;
        let original = original.and_then(|entry| self.storages.entries.get(entry));
        let origin = original.map_or(Origin { row: Some(row), layer: None }, |entry| entry.origin);
        let run = Run::new(operator, in_backward, origin, self.sample(None));
        self.runs.start(Run { is_replay: true, ..run });
    }

    pub fn end_run(&mut self, cost: Cost) {
        let Some(run) = self.runs.stop() else { return };
        self.runs.all[run].cost = cost;
        let before = self.storages.bytes;
        let (level, peak) = self.gauges.read();
        // A kernel has its results from its start.
        let has_results = !self.runs.all[run].results.is_empty() || self.runs.all[run].is_replay;
        self.runs.all[run].end =
            self.add_moment(level, peak.or(has_results.then_some(level)), None);
        self.runs.all[run].lost = [0, 1].map(|side| before[side] - self.storages.bytes[side]);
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

    /// The charge for a storage that is kept already.
    pub fn charge_for(&self, storage: StorageId) -> Option<Arc<dyn Any + Send + Sync>> {
        self.holdings[*self.by_storage.get(&storage)?].kept.as_ref()?.charge.upgrade()
    }

    /// Adds the next holding, for a storage from forward.
    pub fn keep(&mut self, row: usize, storage: &Storage, kept: Kept) {
        let (id, is_copy) =
            (self.holdings.len(), matches!(kept.reason, Reason::Overwritten | Reason::Bits));
        self.holdings.push(Holding {
            row,
            bytes: storage.bytes(),
            kept: Some(kept),
            ..Holding::default()
        });
        self.by_storage.insert(storage.id(), id);
        self.holdings[id].entry = self
            .storages
            .find(storage.id())
            .or_else(|| is_copy.then(|| self.add_buffer(id, storage, true)));
        self.sample(Some((id, Whereabouts::Kept)));
    }

    /// Adds one for the result of a replay, and returns its number.
    pub fn recompute(&mut self, row: usize, bytes: u64) -> usize {
        self.holdings.push(Holding { row, bytes, ..Holding::default() });
        self.sample(Some((self.holdings.len() - 1, Whereabouts::Recomputed)));
        self.holdings.len() - 1
    }

    /// Enters a buffer of remat's, as the value of a holding unless there are others in it.
    fn add_buffer(&mut self, holding: usize, buffer: &Storage, is_alone: bool) -> EntryId {
        let Holding { row, kept, entry, .. } = &self.holdings[holding];
        let mut new = Entry::new(buffer, Birth::Copy, self.moments.len());
        new.origin.row = Some(*row as u32);
        let info = kept.as_ref().and_then(|kept| kept.info.as_ref());
        match (entry.map(|entry| &self.storages.entries[entry]), info) {
            _ if !is_alone => {}
            (Some(old), _) => {
                (new.operator, new.form, new.origin) = (old.operator, old.form, old.origin)
            }
            (None, Some(info)) => {
                (new.operator, new.form) =
                    (info.operator, Some(self.storages.form(&info.shape, info.kind)))
            }
            (None, None) => {}
        }
        self.storages.add(buffer, new)
    }

    pub fn apply(&mut self, id: usize, change: Change<'_>) {
        let holding = &mut self.holdings[id];
        match change {
            Change::Confirmed => holding.is_for_backward = true,
            Change::Moved(place) => {
                holding.was_swapped |= place == Whereabouts::Swapped;
                self.sample(Some((id, place)));
            }
            Change::NeverLeft => holding.was_swapped = false,
            Change::Shrunk(part) => holding.bytes = part,
            Change::Rehoused { buffer, is_alone } => _ = self.add_buffer(id, buffer, is_alone),
        }
    }
}

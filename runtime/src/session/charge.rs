//! Follows each value that remat holds, from when it takes it until it lets go.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::{Account, Session};
use crate::selector::ValueInfo;
use crate::sys::{Reading, Storage, StorageId, WeakStorage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Kept,
    Recomputed,
    Swapped,
    Gone,
}

/// Puts a value's bytes on a region's account for as long as it lives.
pub(crate) struct Charge {
    account: Account,
    holding: usize,
}

pub(super) struct Holding {
    pub row: usize,
    pub bytes: u64,
    /// `None` for a recomputed value.
    pub kept: Option<Kept>,
}

pub(super) struct Kept {
    pub storage: WeakStorage,
    pub charge: Weak<Charge>,
    pub info: Option<Arc<ValueInfo>>,
    pub reason: &'static str,
    /// It was still held when its region ended.
    pub is_for_backward: bool,
    pub was_swapped: bool,
}

pub(super) struct Event {
    pub seconds: f64,
    pub cpu_bytes: i64,
    /// On the fullest one.
    pub accelerator_bytes: i64,
    pub change: Option<(usize, Place)>,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub holdings: Vec<Holding>,
    pub events: Vec<Event>,
    by_storage: FxHashMap<StorageId, usize>,
    accelerator_peak: i64,
}

impl Session {
    /// Adds a point to the timeline.
    pub fn sample(&self) {
        self.log(|log| self.add_event(&mut log.ledger, None));
    }

    fn add_event(&self, ledger: &mut Ledger, change: Option<(usize, Place)>) {
        let mut accelerator = Reading::default();
        for &(device, start) in &self.accelerators {
            let Reading { now, peak } = device.read_allocator(false);
            accelerator.now = accelerator.now.max(now - start);
            accelerator.peak = accelerator.peak.max(peak - start);
        }
        // An allocator tells only of the peak of the whole step.
        if accelerator.peak <= std::mem::replace(&mut ledger.accelerator_peak, accelerator.peak) {
            accelerator.peak = accelerator.now;
        }
        let (cpu, seconds) = (self.meter.take_recent(), self.started.elapsed().as_secs_f64());
        if cpu.peak > cpu.now || accelerator.peak > accelerator.now {
            // It came at some time since the last event, and is shown for all that time.
            let seconds = ledger.events.last().map_or(0.0, |last| last.seconds);
            let (cpu_bytes, accelerator_bytes) = (cpu.peak, accelerator.peak);
            ledger.events.push(Event { seconds, cpu_bytes, accelerator_bytes, change: None });
        }
        let (cpu_bytes, accelerator_bytes) = (cpu.now, accelerator.now);
        ledger.events.push(Event { seconds, cpu_bytes, accelerator_bytes, change });
    }
}

impl Account {
    fn open(&self, ledger: &mut Ledger, bytes: u64, place: Place) -> Arc<Charge> {
        let holding = ledger.holdings.len();
        ledger.holdings.push(Holding { row: self.row, bytes, kept: None });
        self.session.add_event(ledger, Some((holding, place)));
        Arc::new(Charge { account: self.clone(), holding })
    }

    /// Charges for a storage from forward. One that several regions hold is charged to the first.
    pub fn keep(
        &self,
        storage: &Storage,
        info: Option<Arc<ValueInfo>>,
        reason: &'static str,
    ) -> Option<Arc<Charge>> {
        let mut result = None;
        self.session.log(|log| {
            let ledger = &mut log.ledger;
            let known = ledger.by_storage.get(&storage.id());
            result =
                known.and_then(|&known| ledger.holdings[known].kept.as_ref()?.charge.upgrade());
            if result.is_none() {
                let charge = result.insert(self.open(ledger, storage.bytes(), Place::Kept));
                ledger.by_storage.insert(storage.id(), charge.holding);
                ledger.holdings[charge.holding].kept = Some(Kept {
                    storage: storage.downgrade(),
                    charge: Arc::downgrade(charge),
                    info,
                    reason,
                    is_for_backward: false,
                    was_swapped: false,
                });
            }
        });
        result
    }

    /// Charges for the result of a replay.
    pub fn recompute(&self, bytes: u64) -> Option<Arc<Charge>> {
        let mut result = None;
        self.session.log(|log| result = Some(self.open(&mut log.ledger, bytes, Place::Recomputed)));
        result
    }
}

impl Charge {
    fn update(&self, update: impl FnOnce(&mut Kept)) {
        self.account.session.log(|log| {
            if let Some(kept) = &mut log.ledger.holdings[self.holding].kept {
                update(kept);
            }
        });
    }

    /// Counts it among the region's kept or swapped bytes, rather than as a temporary.
    pub fn confirm(&self) {
        self.update(|kept| kept.is_for_backward = true);
    }

    /// Takes back a move to the host that turned out to fail.
    pub fn never_left(&self) {
        self.update(|kept| kept.was_swapped = false);
    }

    pub fn move_to(&self, place: Place) {
        if place == Place::Swapped {
            self.update(|kept| kept.was_swapped = true);
        }
        let session = &self.account.session;
        session.log(|log| session.add_event(&mut log.ledger, Some((self.holding, place))));
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.move_to(Place::Gone);
    }
}

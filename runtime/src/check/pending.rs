//! Compares fingerprints. An accelerator's wait until backward ends, so that the host waits only once.

use std::sync::Mutex;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::findings::{Cause, Suspect};
use super::kinds;
use crate::error::printable;
use crate::lock::lock;
use crate::sys::{Failure, Fingerprint, Stream};

/// Each takes two of the allocator's smallest blocks, so more than these do not wait.
const MOST_PENDING: usize = 4096;

/// By run of backward, in the order of their replays.
static PENDING: Mutex<FxHashMap<u64, Vec<Comparison>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// One replay of one call.
#[derive(Clone)]
pub(crate) struct Trial {
    pub suspect: Suspect,
    /// The current one, on which it runs.
    pub stream: Stream,
    /// The run of backward whose end is soon enough for an error.
    pub pass: Option<u64>,
}

struct Comparison {
    trial: Trial,
    cause: Cause,
    fingerprints: [Fingerprint; 2],
}

impl Trial {
    pub(super) fn compare(&self, pair: [&Fingerprint; 2], cause: Cause) -> Result<(), Failure> {
        let Some(pass) = self.pass.filter(|_| pair[0].is_on_accelerator()) else {
            return match Fingerprint::first_difference(&[pair])? {
                Some(_) => Err(self.suspect.differs(cause)),
                None => Ok(()),
            };
        };
        let comparison =
            Comparison { trial: self.clone(), cause, fingerprints: pair.map(Clone::clone) };
        let mut pending = lock(&PENDING);
        let waiting = pending.entry(pass).or_default();
        waiting.push(comparison);
        let is_full = waiting.len() >= MOST_PENDING;
        drop(pending);
        if is_full { settle(pass) } else { Ok(()) }
    }
}

pub(crate) fn end_pass(pass: u64) {
    kinds::note_end_of_pass();
    let _unsettled = lock(&PENDING).remove(&pass);
}

/// Fails if a replay in this run of backward has differed from forward, or if that cannot be told.
pub(crate) fn settle(pass: u64) -> Result<(), Failure> {
    let mut waiting = lock(&PENDING).remove(&pass).unwrap_or_default();
    while let Some(stream) = waiting.first().map(|it| it.trial.stream) {
        let own = Vec::from_iter(waiting.extract_if(.., |it| it.trial.stream == stream));
        let pairs = Vec::from_iter(own.iter().map(|it| it.fingerprints.each_ref()));
        match stream.run(|| Fingerprint::first_difference(&pairs)) {
            Ok(None) => {}
            Ok(Some(first)) => {
                let Comparison { trial: Trial { suspect, .. }, cause, .. } = &own[first];
                let (region, name) = (&suspect.region, &suspect.operator.name);
                let why = printable(&suspect.differs(*cause));
                return Err(format!(
                    "remat: backward failed in {region}: cannot recompute {name}: {why}"
                ));
            }
            Err(cause) => {
                // Whatever has made room may ask again.
                lock(&PENDING).entry(pass).or_default().extend(own.into_iter().chain(waiting));
                return Err(cause);
            }
        }
    }
    Ok(())
}

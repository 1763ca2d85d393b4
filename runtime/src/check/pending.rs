//! Compares fingerprints. An accelerator's wait until backward ends, so that the host waits only once.

use std::sync::Mutex;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::findings::{Cause, Suspect};
use super::kinds;
use crate::error::backward_failed;
use crate::lock::lock;
use crate::sys::{Failure, Fingerprint, Stream};

/// Each takes two of the allocator's smallest blocks, so more than these do not wait.
const MOST_PENDING: usize = 4096;

/// For each run of backward that has not ended, in the order of their replays.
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
        if let Some(pass) = self.pass.filter(|_| pair[0].is_on_accelerator()) {
            let mut pending = lock(&PENDING);
            // After an error, a device's thread may still be replaying for a run that has ended.
            if let Some(waiting) = pending.get_mut(&pass) {
                let fingerprints = pair.map(Clone::clone);
                waiting.push(Comparison { trial: self.clone(), cause, fingerprints });
                let is_full = waiting.len() >= MOST_PENDING;
                drop(pending);
                return if is_full { settle(pass) } else { Ok(()) };
            }
        }
        match Fingerprint::first_difference(&[pair])? {
            Some(_) => Err(self.suspect.differs(cause).into()),
            None => Ok(()),
        }
    }
}

pub(crate) fn begin_pass(pass: u64) {
    lock(&PENDING).insert(pass, Vec::new());
}

pub(crate) fn end_pass(pass: u64) {
    kinds::note_end_of_pass();
    let _unsettled = lock(&PENDING).remove(&pass);
}

/// Fails if a replay in this run of backward has differed from forward, or if that cannot be told.
pub(crate) fn settle(pass: u64) -> Result<(), Failure> {
    let mut waiting = lock(&PENDING).get_mut(&pass).map(std::mem::take).unwrap_or_default();
    while let Some(stream) = waiting.first().map(|it| it.trial.stream) {
        let own = Vec::from_iter(waiting.extract_if(.., |it| it.trial.stream == stream));
        let pairs = Vec::from_iter(own.iter().map(|it| it.fingerprints.each_ref()));
        match stream.run(|| Fingerprint::first_difference(&pairs)) {
            Ok(None) => {}
            Ok(Some(first)) => {
                let Comparison { trial: Trial { suspect, .. }, cause, .. } = &own[first];
                let (name, why) = (&suspect.operator.name, suspect.differs(*cause));
                let cause = format!("cannot recompute {name}: {why}");
                return Err(backward_failed(&suspect.region, &cause).into());
            }
            Err(cause) => {
                // Whatever has made room may ask again.
                if let Some(pending) = lock(&PENDING).get_mut(&pass) {
                    pending.extend(own.into_iter().chain(waiting));
                }
                return Err(cause);
            }
        }
    }
    Ok(())
}

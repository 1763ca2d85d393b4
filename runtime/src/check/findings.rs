//! The operators that have failed a check, and the errors that say so.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::kinds;
use crate::lock::lock;
use crate::spec::Spec;
use crate::sys::Device;
use remat_plan::graph::Operator;

const CHANGED: &str = "an input was written through a pointer taken earlier or by another process, or \
                       was freed by resizing its storage and refilled with other values";
const VARIES: &str =
    "its kernel is not deterministic, or depends on a setting that remat does not know";

static ANY: AtomicBool = AtomicBool::new(false);
static FAILED: Mutex<FxHashSet<u64>> = Mutex::new(FxHashSet::with_hasher(FxBuildHasher));

/// With no `region`, it stands for all of them.
fn key(operator: &Operator, device: Device, region: Option<&Spec>) -> u64 {
    let region = region.map(|spec| (spec.location, &spec.name));
    FxBuildHasher.hash_one((std::ptr::from_ref(operator), device.is_cpu(), region))
}

/// Whether an operator must not be recorded in this region.
pub(crate) fn has_failed(operator: &Operator, device: Device, region: &Spec) -> bool {
    ANY.load(Ordering::Relaxed) && {
        let failed = lock(&FAILED);
        [None, Some(region)].into_iter().any(|it| failed.contains(&key(operator, device, it)))
    }
}

/// What may have made a replay differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Input,
    Kernel,
    Either,
}

/// A call that is being replayed.
#[derive(Clone)]
pub(crate) struct Suspect {
    pub operator: &'static Operator,
    pub device: Device,
    pub region: Arc<Spec>,
    /// The policy has `verify`.
    pub is_verified: bool,
}

impl Suspect {
    /// Keeps its results from now on: everywhere if its kernel is to blame, and otherwise in its region.
    /// Returns the end of the error's message.
    pub(super) fn differs(&self, cause: Cause) -> String {
        let region = (cause != Cause::Kernel).then_some(&*self.region);
        lock(&FAILED).insert(key(self.operator, self.device, region));
        ANY.store(true, Ordering::Relaxed);
        kinds::doubt_all();
        let finder = if self.is_verified { "`verify`" } else { "a check" };
        let why = match cause {
            Cause::Input => CHANGED.to_owned(),
            Cause::Kernel => VARIES.to_owned(),
            Cause::Either => format!("{CHANGED}; or {VARIES}"),
        };
        format!(
            "{finder} found that its result differs from forward's: {why}. Discard this step's gradients. \
             Its results are kept from now on; put it in #[exclude] to keep them from the first step"
        )
    }
}

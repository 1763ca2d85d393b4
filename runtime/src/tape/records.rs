//! What a tape knows about each value, operator and scope, besides their place in its graph.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::slots::SlotId;
use crate::check::Check;
use crate::profile::{Charge, Entered, EntryId};
use crate::selector::ValueInfo;
use remat_plan::graph::Reason;
use remat_plan::graph::{Footprint, Operator, ScopeId, ValueId};
use remat_plan::{Schedule, Verdict};

use crate::swap::GroupHandle;
use crate::sys::{Call, Device, Failure, Mask, StorageId, Stream, TensorFacts, Thread};

/// Where a tape's held values go when its region ends.
#[derive(Clone)]
pub(crate) struct Route {
    pub group: GroupHandle,
    /// False if the group takes only what `decide` sends there.
    pub takes_all: bool,
    /// The regions with `decide` or `only`, innermost first.
    pub filters: Vec<Entered>,
}

#[derive(Default)]
pub(crate) struct Note {
    pub slot: SlotId,
    pub scope: ScopeId,
    /// Which of its operator's results it is, unless it overwrites an input.
    pub result: usize,
    pub operator: Option<&'static Operator>,
    pub footprint: Footprint,
    pub info: Option<Arc<ValueInfo>>,
    /// What a report knows it as.
    pub entry: Option<EntryId>,
    pub reason: Reason,
    pub verdict: Option<Verdict>,
    /// Some of its bytes may come from uninitialised memory, and so differ from run to run.
    pub has_undefined_bytes: bool,
    /// It was read before it came to be held, so no check would notice a change of it.
    pub has_unchecked_readers: bool,
    /// It is made again from a staging buffer's source, and only its readers' checks would notice a change of that.
    pub is_staged: bool,
    /// It has no producer, but one of libtorch's operators has made it on the compute stream, and it is watched.
    pub may_move: bool,
    pub was_dropped: bool,
}

impl Note {
    /// For the next value in the same storage.
    pub fn successor(&self, scope: ScopeId) -> Self {
        Self { slot: self.slot, scope, info: self.info.clone(), ..Self::default() }
    }

    /// A tensor over the value is read or saved.
    pub fn add_reader(&mut self, facts: &TensorFacts) {
        if self.footprint == Footprint::Whole || facts.bytes() == facts.storage_bytes() {
            self.footprint = Footprint::Whole;
        } else if let Some(view) = facts.view() {
            self.footprint.add(view);
        }
    }
}

pub(crate) fn describe(facts: &TensorFacts, operator: Option<&'static Operator>) -> ValueInfo {
    let (shape, kind, bytes) = (facts.shape().into(), facts.kind(), facts.storage_bytes());
    ValueInfo { operator, shape, kind, bytes, tags: Vec::new() }
}

/// How to make an operator's results again.
#[derive(Clone)]
pub(crate) enum Recipe {
    Call(Call, Check),
    Bits(Arc<(Mask, Option<Arc<Charge>>)>),
    /// A copy of this part of its input.
    Bytes(Range<u64>),
}

pub(crate) struct Recorded {
    /// There once the operator has run, and while it is needed.
    pub recipe: Option<(Recipe, Stream)>,
    pub operator: &'static Operator,
    /// The inputs that it writes to.
    pub written: SmallVec<[ValueId; 2]>,
    pub flops: u64,
}

/// The first stream that the call used on each device. Replays run there.
#[derive(Clone, Default)]
pub(crate) struct ComputeStreams(SmallVec<[Stream; 2]>);

impl ComputeStreams {
    /// Whether this is its device's stream, which it becomes if there is none.
    pub fn accept(&mut self, stream: Stream) -> bool {
        let known = self.of(stream.device);
        if known.is_none() {
            self.0.push(stream);
        }
        known.is_none_or(|known| known == stream)
    }

    pub fn of(&self, device: Device) -> Option<Stream> {
        self.0.iter().copied().find(|stream| stream.device == device)
    }

    pub fn accelerator(&self) -> Option<Device> {
        self.0.iter().map(|stream| stream.device).find(|device| !device.is_cpu())
    }

    pub fn or_current(&self, device: Device) -> Result<Stream, Failure> {
        self.of(device).map_or_else(|| Stream::current(device), Ok)
    }

    pub fn synchronize(&self) -> Result<(), Failure> {
        self.0.iter().try_for_each(|stream| stream.synchronize())
    }
}

/// Threads that share a tape take turns to replay. Nothing else has to wait for one, except a write
/// to a storage that its kernel is reading.
#[derive(Default)]
pub(crate) struct Turn {
    pub owner: Option<Thread>,
    pub reading: SmallVec<[StorageId; 4]>,
    /// Under a budget: what the replay does. It has been planned on the values in that.
    pub schedule: Schedule,
}

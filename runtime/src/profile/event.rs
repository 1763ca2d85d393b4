//! The stream of events that a report is made from. The engine counts nothing for it.

use super::storages::EntryId;
use super::timers::{Activity, Timer};
use crate::policy::Policy;
use crate::selector::Selector;
use crate::spec::Spec;
use crate::sys::{Node, Storage, StorageId, TensorFacts, Thread};
use remat_plan::graph::Operator;

#[derive(Clone, Copy)]
pub(crate) enum Event<'a> {
    /// The innermost call of a region has ended.
    Left,
    /// An operator of the program's or of autograd's is about to run.
    Began(&'a Kernel<'a>),
    /// It has allocated or resized this tensor's storage.
    Made(&'a TensorFacts),
    /// A recorded operator is about to run again. `original` is one of its results in forward.
    Replaying {
        operator: &'static Operator,
        flops: u64,
        original: Option<EntryId>,
        in_backward: bool,
    },
    /// It has made this storage, which forward had as that entry.
    Replayed(&'a Storage, Option<EntryId>),
    /// This thread's latest operator or replay is over.
    Ended(Cost),
    /// Autograd is saving a tensor on this thread, and no tape takes it.
    SavedPlainly,
    /// A run of backward that this thread has started is over.
    BackwardEnded,
    /// A policy is in force, and this rule of it has decided a call.
    Ruled(&'a Policy, Option<usize>),
    Overlapped {
        outer: &'a Spec,
        inner: &'a Spec,
    },
    /// The region is a swap, and runs inside a checkpoint.
    Overruled,
    /// An automatic budget has come to so many bytes.
    Budgeted(u64),
    /// A budget's planner expects what it has done in one call to add so many seconds.
    Planned(f64),
    Matched(&'a Selector),
    /// A report has each `key` once.
    Warned {
        key: u64,
        message: &'a dyn Fn() -> String,
    },
    /// A saved value of so many bytes is no longer held.
    Dropped(u64),
    /// The node with this sequence number has saved a value on a tape.
    Packed(StorageId, u64),

    /// Something has happened to the holding with this number.
    Held(usize, Change<'a>),
    Swapped(&'a str, Traffic),
    /// A group's copy or wait is about to be timed.
    Timed {
        group: &'a str,
        activity: Activity,
        bytes: u64,
        timer: &'a Timer,
    },
}

#[derive(Clone, Copy)]
pub(crate) enum Change<'a> {
    /// It is held for backward, and is no temporary.
    Confirmed,
    Moved(Whereabouts),
    /// Its move to the host has turned out to fail.
    NeverLeft,
    /// Only this many of its bytes are held from now on.
    Shrunk(u64),
    /// It is in a buffer that remat has just allocated, alone or with others.
    Rehoused {
        buffer: &'a Storage,
        is_alone: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Whereabouts {
    Kept,
    Recomputed,
    Swapped,
    Gone,
}

/// What a swap group does.
#[derive(Clone, Copy)]
pub(crate) enum Traffic {
    /// A region will send it values.
    Chosen,
    /// Pinned buffers have been allocated, or files opened.
    Allocated(u64),
    Sent {
        bytes: u64,
        host_bytes: u64,
    },
    /// Bytes that were sent have stayed after all.
    Failed(u64),
    Refused(u64),
    Returned,
    Missed,
}

pub(crate) struct Kernel<'a> {
    pub operator: &'static Operator,
    pub inputs: &'a [TensorFacts],
    pub is_parameter: &'a dyn Fn(usize) -> bool,
    /// One bit for each argument that it writes to.
    pub written: u64,
    pub thread: Thread,
    /// Autograd's next sequence number on that thread.
    pub sequence: u64,
    /// The node that it runs for, in backward.
    pub node: Option<Node>,
    pub has_gradients: bool,
    pub has_node: bool,
    pub is_taped: bool,
    pub may_rerun: bool,
}

/// An operator's time by its shapes, and that of its backward if no shapes will tell, in picoseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub own: u64,
    pub hidden_backward: u64,
}

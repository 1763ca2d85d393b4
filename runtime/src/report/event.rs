//! The one stream of events that a report is made from. The engine counts nothing for it.

use super::census::EntryId;
use crate::graph::Operator;
use crate::policy::Policy;
use crate::selector::Selector;
use crate::spec::Spec;
use crate::sys::{Node, Storage, StorageId, TensorFacts, Thread};

/// Something that has happened in a region.
pub(crate) enum Event<'a> {
    Entered,
    Left,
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
    /// A budget's planner expects what it has done in one call to add this time.
    Planned {
        seconds: f64,
    },
    Matched(&'a Selector),
    /// A report has each `key` once.
    Warned {
        key: u64,
        message: &'a dyn Fn() -> String,
    },
    /// A value that autograd has saved is no longer held.
    Dropped {
        bytes: u64,
    },
    /// The node with this sequence number has saved a value on a tape.
    Packed(StorageId, u64),
    Reran {
        is_matmul: bool,
        flops: u64,
    },
    /// Something has happened to the holding with this number.
    Held(usize, Change),
    /// That holding is in a new buffer, alone or with others.
    Rehoused {
        holding: usize,
        buffer: &'a Storage,
        is_alone: bool,
    },
    Swapped(&'a str, Traffic),
}

#[derive(Clone, Copy)]
pub(crate) enum Change {
    /// It is held for backward, and is no temporary.
    Confirmed,
    Moved(Whereabouts),
    /// Its move to the host has turned out to fail.
    NeverLeft,
    /// Only this many of its bytes are held from now on.
    Shrunk(u64),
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

/// An operator of the program's or of autograd's, which is about to run.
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

/// A recorded operator that is about to run again.
#[derive(Clone, Copy)]
pub(crate) struct Rerun {
    pub operator: &'static Operator,
    /// One of its results in forward.
    pub original: Option<EntryId>,
    pub in_backward: bool,
}

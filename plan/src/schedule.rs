//! Where a value can be, and the actions that move it.

use std::fmt;

use smallvec::{SmallVec, smallvec};

use crate::graph::{Graph, OpId, Reason, ValueId};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Place {
    /// The tape does not hold it, though the program may.
    #[default]
    Absent,
    /// On its device.
    Resident,
    /// In a swap group's care.
    Offloaded,
    /// In its care, and on its way out or back, so it still takes room. Only a forecast says this.
    Moving,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Hold a new result for now, although it could be recomputed.
    Hold(ValueId),
    /// Hold a value for as long as it is needed, and detach it from its producer.
    Keep(ValueId, Reason),
    /// Hold a copy of a value whose storage is about to change, if it is still needed.
    Copy(ValueId),
    /// Let go of a value that can be recomputed.
    Free(ValueId),
    /// Hand a value to the swap group, which sends it off when the group's next call begins.
    Stash(ValueId),
    /// Start to send a value off.
    Offload(ValueId),
    /// Wait until it has left, and free its storage.
    Await(ValueId),
    /// Start to bring it back.
    Prefetch(ValueId),
    /// Wait until it is back.
    Fetch(ValueId),
    /// Run an operator again. It writes to the input `consumes` itself, and to copies of any others.
    Run { op: OpId, consumes: Option<ValueId> },
}

impl Action {
    /// The values that it reads, makes or moves.
    pub fn values(self, graph: &Graph) -> SmallVec<[ValueId; 4]> {
        match self {
            Self::Run { op, .. } => graph.inputs(op).chain(graph[op].outputs()).collect(),
            Self::Hold(value)
            | Self::Keep(value, _)
            | Self::Copy(value)
            | Self::Free(value)
            | Self::Stash(value)
            | Self::Offload(value)
            | Self::Await(value)
            | Self::Prefetch(value)
            | Self::Fetch(value) => smallvec![value],
        }
    }
}

/// Actions to take in order.
pub type Schedule = SmallVec<[Action; 4]>;

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Run { op, consumes: None } => write!(f, "run {op}"),
            Self::Run { op, consumes: Some(value) } => write!(f, "run {op} over {value}"),
            Self::Keep(value, _) => write!(f, "keep {value}"),
            other => {
                f.write_str(format!("{other:?}").to_lowercase().replace(['(', ')'], " ").trim())
            }
        }
    }
}

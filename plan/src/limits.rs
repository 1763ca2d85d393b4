//! What a region's options ask of the planner.

use crate::graph::{Link, Reason};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    /// Without one, nothing is held that can be recomputed.
    pub budget: Option<u64>,
    /// What the device has besides the budget. Weights' first gradients go there while they fit.
    pub slack: u64,
    /// The budget is only what there is, so it spends no time until memory is short.
    pub is_automatic: bool,
    /// The smallest value that may be swapped, if there is a group.
    pub swap_from: Option<u64>,
    /// Whether a budget may send the group values of its own choice.
    pub may_offload: bool,
    pub link: Link,
    /// How much the group can take, if that is known.
    pub host_bytes: Option<u64>,
}

impl Limits {
    pub fn with_budget(self, bytes: u64) -> Self {
        Self { budget: Some(bytes), ..self }
    }

    /// The budget, if there is one.
    pub fn most(self) -> u64 {
        self.budget.unwrap_or(u64::MAX)
    }

    /// The budget, and what the device has besides.
    pub fn usable(self) -> u64 {
        self.most().saturating_add(self.slack)
    }
}

/// What `keep` and `decide` have said about a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Silent,
    /// By `keep`. The last three are `decide`'s.
    Selected,
    Keep,
    Recompute,
    Swap,
}

impl Verdict {
    /// Why the value must not be recomputed, if it must not.
    pub fn holds(self) -> Option<Reason> {
        match self {
            Self::Selected => Some(Reason::Selected),
            Self::Keep | Self::Swap => Some(Reason::Decided),
            Self::Recompute | Self::Silent => None,
        }
    }
}

/// Whether a value is worth holding once nothing uses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    Saved,
    /// Autograd has not saved it, but a replay could start from it.
    Temporary,
    Drop,
    /// `decide` wants it on its device.
    Stay,
    /// `decide` wants it swapped.
    Leave,
}

impl Retention {
    /// For a value that `decide` has said nothing about.
    pub fn by_default(is_saved: bool) -> Self {
        if is_saved { Self::Saved } else { Self::Temporary }
    }
}

//! The tape of one outermost region's call: its graph, its planner, and what stands behind both.
//!
//! Autograd owns the tape, through the packs that stand in for saved tensors. A swap region has a
//! tape too, on which nothing is recorded, so that all its values are held.

pub(crate) mod budgets;
mod holdings;
mod readings;
mod records;
mod slots;
mod state;
mod usage;
pub(crate) mod watch;

pub(crate) use holdings::holdings;
pub(crate) use readings::Readings;
pub(crate) use records::{Entered, Note, Recipe, Recorded, Route, describe};
pub(crate) use slots::SlotId;
pub(crate) use state::{Locked, State, Tape, tape_of};
pub(crate) use usage::Pending;

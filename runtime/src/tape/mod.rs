//! The tape of one outermost region's call: its graph, its planner, and where each value is.
//!
//! Autograd owns the tape, through the packs that stand in for saved tensors. A swap region has a
//! tape too, on which nothing is recorded, so that all its values are held.

mod holdings;
mod moves;
mod places;
mod records;
mod slots;
mod source;
mod state;
mod storages;
pub(crate) mod watch;

pub(crate) use holdings::holdings;
pub(crate) use records::{Note, Recipe, Recorded, Route, describe};
pub(crate) use slots::SlotId;
pub(crate) use source::Source;
pub(crate) use state::{Locked, State, Tape, tape_of, with_budgets};

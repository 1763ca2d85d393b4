//! The one executor: it takes the actions of a schedule, or the moves of a clearing, and decides nothing.

mod compaction;
mod demand;
mod execute;
mod layout;
mod passes;
mod rerun;

pub(crate) use compaction::{Lasting, before_growth, place};
pub(crate) use demand::{produce, rescue};
pub(crate) use execute::settle;
pub(crate) use passes::{before_replay, end_pass, passes_ended};
pub(crate) use rerun::FREED;

//! Keeps one call within a budget. Nothing here touches a tensor or a clock.
//!
//! [`Memory`] decides as the call runs: it holds values until room is short, then drops those that
//! are cheapest to make again. That alone meets the budget, even on the first call. At the end of
//! forward, [`choose`] runs the same `Memory` over the call's [`Trace`] with other [`Tactics`], and
//! later calls with that trace use the best.

mod cache;
mod choose;
mod memory;
mod simulate;
#[cfg(test)]
mod tests;
mod trace;
mod victims;

pub(crate) use cache::Follower;
pub(crate) use choose::choose;
pub(crate) use memory::{Limits, Machine, Memory, Wish};
pub(crate) use trace::{Draw, Event, Reserves, Step, Trace};
pub(crate) use victims::Tactics;

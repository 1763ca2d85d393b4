//! remat's planner. It decides where each value should be: a [`graph::Graph`] and its [`Limits`] go in,
//! and a [`Schedule`] comes out. It knows no tensor, lock or clock, and needs no libtorch.
//!
//! Times are in picoseconds, and sizes in bytes. This crate is a part of remat, and its interface may
//! change with any release.
#![allow(missing_docs, reason = "only remat uses these items")]

mod call;
mod choose;
pub mod clearing;
mod cuts;
mod evictor;
mod forecast;
pub mod graph;
mod limits;
mod planner;
mod play;
mod schedule;
mod search;
mod slice;
mod trace;
mod transfers;
mod victims;
mod writes;

pub use call::Call;
pub use choose::{Plan, choose, floor, is_above, least_limit};
pub use evictor::{Evictor, Progress};
pub use limits::{Limits, Retention, Verdict};
pub use planner::{Observe, Planner};
pub use play::{Player, simulate};
pub use schedule::{Action, Place, Schedule};
pub use search::search;
pub use slice::Demand;
pub use trace::{Draw, Event, Kernel, Reserve, Reserves, Trace};
pub use victims::Weights;

//! What a profiled step did: the events that the engine sends, and the data, text and picture made from them.

mod advice;
mod census;
mod chart;
mod event;
mod explain;
mod gauges;
mod ledger;
mod log;
mod names;
mod notes;
mod peak;
mod roles;
mod rows;
mod runs;
mod session;
mod sketch;
mod spans;
mod summary;
mod svg;
mod text;
mod timeline;
mod timers;
mod trace;
mod tracks;
mod warning;
mod whole;

pub(crate) use census::{EntryId, RunId};
pub(crate) use event::{Change, Cost, Event, Kernel, Rerun, Traffic, Whereabouts};
pub use names::name_weights;
pub use rows::{GroupReport, RegionReport};
pub(crate) use session::{Account, Charge, Session};
pub(crate) use timers::{Activity, Timer};
pub(crate) use warning::warn_once;
pub use whole::Report;

//! Collects what a profiled step does, from the events that the engine sends. `report/` reads the result.

mod account;
mod event;
mod gauges;
mod log;
mod names;
mod runs;
mod session;
mod storages;
mod timeline;
mod timers;
mod totals;

pub use account::WarningSink;
pub(crate) use account::{Account, Charge, Entered, WARNING_SINK, warn_at, warn_once};
pub(crate) use event::{Change, Cost, Event, Kernel, Traffic, Whereabouts};
pub(crate) use log::{Idleness, Log};
pub use names::{name_tensors, name_weights};
pub(crate) use runs::{Phase, Run, Runs};
pub(crate) use session::{OpenSession, Session};
pub(crate) use storages::{Birth, Entry, EntryId, NEVER, Origin, Storages};
pub(crate) use timeline::{Holding, Moment, Timeline};
pub(crate) use timers::{Activity, Clock, Timer};
pub(crate) use totals::{DevicePeak, Totals};
pub use totals::{GroupReport, RegionReport};

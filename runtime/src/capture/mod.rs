//! Turns libtorch's calls into edits of a tape: operators, saved tensors and writes.

mod budgeted;
mod close;
pub(crate) mod cuda_graphs;
mod hooks;
mod masks;
mod observer;
mod record;
mod results;
pub(crate) mod rivals;
mod saved;
mod staging;
mod whole_step;
mod writes;

pub(crate) use close::{close, settle_verdicts};
pub(crate) use hooks::{install, try_install};
pub(crate) use writes::slot_of;

//! Turns libtorch's calls into edits of a tape: operators, saved tensors and writes.

mod close;
pub(crate) mod cuda_graphs;
mod hooks;
mod masks;
mod record;
mod results;
mod review;
mod room;
mod saved;
mod steps;
mod whole_step;
mod witness;
mod work;
mod writes;

pub(crate) use close::{close, settle_verdicts};
pub(crate) use hooks::{install, try_install};
pub(crate) use writes::slot_of;

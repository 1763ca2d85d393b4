//! How much room there is, and what a call with a budget really takes. It knows nothing of tapes.
//!
//! It tells the planner what each operator will need, reads from the allocator what it did need, and
//! leaves that, with a plan, for later calls. The planner alone chooses what to evict.

mod arena;
mod call;
mod forward;
mod history;
mod readings;
mod registry;
mod retry;
mod review;
mod room;

pub(crate) use arena::{ALWAYS_HUGE_BYTES, Reservation};
pub(crate) use call::Budgeted;
pub(crate) use forward::Input;
pub(crate) use registry::Holder;
pub(crate) use registry::{any, of_thread};
pub(crate) use retry::{after_failure, leave_more_room, with_room};
pub(crate) use room::find_room;

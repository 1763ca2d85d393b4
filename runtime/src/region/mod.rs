//! The regions that a thread is in, and what their options and the policy ask of the planner.

mod builder;

mod first_step;

mod nesting;
mod policies;
mod stack;
mod tag;

pub use builder::Region;
pub(crate) use policies::from_environment;
pub use stack::{Guard, PolicyScope};
pub(crate) use stack::{current_policy, enter};
pub use tag::tag;

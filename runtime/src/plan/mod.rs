//! Decides where each value should be: a graph and its limits go in, and a schedule comes out.
//!
//! Nothing here touches a tensor, a lock of the engine's or a clock.

mod budget;
mod cache;
mod choose;
mod cuts;
mod forecast;
mod limits;
mod outlook;
mod planner;
mod schedule;
#[cfg(test)]
mod schedule_tests;
mod search;
mod simulate;
mod slice;
#[cfg(test)]
mod tests;
mod trace;
mod transfers;
mod victims;
mod writes;

pub(crate) use cache::{Follower, Lesson};
pub(crate) use choose::{Plan, choose, is_above, least_limit};
pub(crate) use limits::{Limits, Retention, Verdict};
pub(crate) use planner::{Observe, Planner};
pub(crate) use schedule::{Place, Step};
pub(crate) use simulate::Call;
pub(crate) use slice::Demand;
pub(crate) use trace::{Draw, Event, Launched, Reserve, Reserves, Trace};

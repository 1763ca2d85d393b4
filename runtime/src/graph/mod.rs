//! The record of a call as plain data: which operator made which value from which.
//!
//! Nothing here knows of tensors, locks or where a value is.

mod cost;
mod dependencies;
mod footprint;
mod ids;
mod operator;
mod products;
pub(crate) mod reason;
mod scopes;
mod table;

pub(crate) use cost::{Launch, Link, PER_SECOND, Rates, flops, result_elements, workspace};
pub(crate) use dependencies::{Capacity, Graph, Unneeded};
pub(crate) use footprint::{Footprint, Stride, View};
pub(crate) use ids::{Id, OpId, ScopeId, Table, ValueId, define_ids};
pub(crate) use operator::{Argument, Determinism, Draws, Operator, Schema};
pub(crate) use products::elements;
pub(crate) use table::{Family, Trait};

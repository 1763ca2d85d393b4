//! The record of a call as plain data: which operator made which value from which.
//!
//! Nothing here knows of tensors, locks or where a value is.

mod cost;
mod dependencies;
mod footprint;
mod ids;
mod operator;
mod products;
mod reason;
mod scopes;
mod table;

pub use cost::{Launch, Link, PER_SECOND, Rates, flops, result_elements, workspace};
pub use dependencies::{Capacity, Graph, Unneeded};
pub use footprint::{Footprint, Stride, View};
pub use ids::{OpId, ScopeId, ValueId};
pub use operator::{Argument, Determinism, Draws, Operator, Schema};
pub use products::elements;
pub use reason::Reason;
pub use table::{Family, Trait};

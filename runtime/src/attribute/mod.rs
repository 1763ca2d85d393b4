//! What the attributes' expansions call.

mod name;
pub mod overlap;
mod site;

pub use site::{Keys, Site};

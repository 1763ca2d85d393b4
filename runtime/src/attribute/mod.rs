//! What the attributes' expansions call.

mod name;
mod site;

pub use site::{Keys, Site};

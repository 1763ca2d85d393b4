//! The program that is being compiled, as its source files show it.
//!
//! A macro is given one item, and the compiler answers no questions about the rest. So this reads
//! the files, each once and no deeper than it must. It keeps text, since the compiler's tokens do
//! not outlive an expansion, and never frees it, since the process compiles one crate and ends.
//!
//! Every question here has the answer "not sure", and gives it on any doubt.

mod attributes;
mod crates;
mod items;
mod methods;
mod names;
mod scope;
mod text;
mod types;

pub use attributes::{Region, is_enabled};
pub use crates::Compilation;
pub use items::{Item, is_plain_macro};
pub use methods::Via;
pub use names::{Named, Namespace};
pub use scope::Scope;
pub use text::{is_in, tokens, words};
pub use types::{Context, Ty};

fn keep<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

//! The compile-time half of `#[check_overlap]`. Nothing here runs, or reaches a binary.
//!
//! For each method the macro emits a copy of its body with a [`Slot`] at each call. Type inference
//! turns each slot into an edge to the method called, or into nothing. The edges leave through an
//! opaque return type, which carries the call graph across crates, and [`check`] walks that graph in
//! a constant.

mod chain;
mod graph;
mod message;
mod probe;
mod question;
mod slot;

pub use chain::{Label, Role};
pub use graph::{Calls, Method, NoCall, check};
pub use probe::{Ask, Resolve};
pub use question::{
    HasMethod, InOption, IsIterator, IsReceiverOf, IsTensor, IsWrapper, Lookup, LookupByPath,
    LookupGeneric, Parameter, check_key,
};
pub use slot::{Slot, any, diverge, hold, never_run};

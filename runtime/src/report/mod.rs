//! Turns what a profile has collected into data, text and pictures. The engine never imports this.

mod advice;
mod as_call;
mod chart;
mod explain;
mod notes;
mod peak;
mod roles;
mod rows;
mod samples;
mod spans;
mod summary;
mod svg;
mod text;
mod trace;
mod tracks;
mod whole;

pub use summary::{Profiling, profile};
pub use whole::Report;

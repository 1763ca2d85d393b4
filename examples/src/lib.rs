//! The models and the training loop behind `./x demo`.
//!
//! [`gpt`] is the part to copy: ordinary tch, with three attributes.

pub mod comparison;
pub mod corpus;
pub mod files;
pub mod gpt;
pub mod pretrained;
pub mod progress;
pub mod text;
pub mod train;
pub mod variant;

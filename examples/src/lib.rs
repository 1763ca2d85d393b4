//! The models and the training loop behind `./x demo`.
//!
//! [`gpt`] and [`llama`] are the parts to copy: ordinary tch, with a few attributes.

mod attention;
pub mod comparison;
pub mod corpus;
pub mod files;
mod fused_attention;
pub mod gpt;
pub mod llama;
pub mod model;
pub mod pretrained;
pub mod progress;
pub mod text;
pub mod train;
pub mod variant;

pub use fused_attention::fused_attention;

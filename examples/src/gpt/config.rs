//! The sizes of a GPT-2.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The sizes of a [`Gpt`](super::Gpt), serialised as in a Hugging Face `config.json`.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Config {
    /// The number of distinct tokens.
    #[serde(rename = "vocab_size")]
    pub vocabulary: i64,
    /// The longest sequence, in tokens.
    #[serde(rename = "n_positions")]
    pub context: i64,
    /// The size of a token's hidden state.
    #[serde(rename = "n_embd")]
    pub width: i64,
    /// The number of transformer blocks.
    #[serde(rename = "n_layer")]
    pub blocks: i64,
    /// The number of attention heads; it divides `width`.
    #[serde(rename = "n_head")]
    pub heads: i64,
    /// The dropout probability of the embeddings, the attention weights and the residual branches.
    #[serde(rename = "resid_pdrop")]
    pub dropout: f64,
    /// What layer normalisation adds to the variance.
    #[serde(rename = "layer_norm_epsilon")]
    pub epsilon: f64,
}

impl Config {
    /// The sizes of `distilbert/distilgpt2`, which has 82 million weights.
    pub fn distilgpt2() -> Self {
        Self {
            vocabulary: 50257,
            context: 1024,
            width: 768,
            blocks: 6,
            heads: 12,
            dropout: 0.1,
            epsilon: 1e-5,
        }
    }

    /// A model whose tokens are bytes, small enough to train on a laptop's CPU.
    pub fn small(blocks: i64, context: i64) -> Self {
        Self { vocabulary: 256, context, width: 128, blocks, heads: 4, ..Self::distilgpt2() }
    }

    /// Fails if no model can have these sizes.
    pub fn validate(&self) -> Result<()> {
        let sizes = [self.vocabulary, self.context, self.width, self.blocks, self.heads];
        ensure!(sizes.iter().all(|&size| size > 0), "every size must be positive");
        ensure!(self.width % self.heads == 0, "n_head must divide n_embd");
        ensure!((0.0..1.0).contains(&self.dropout), "resid_pdrop must be from 0 to below 1");
        Ok(())
    }
}

//! The sizes of a Llama.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

/// The sizes of a [`Llama`](super::Llama), serialised as in a Hugging Face `config.json`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(tag = "model_type", rename = "llama")]
pub struct Config {
    /// The number of distinct tokens.
    #[serde(rename = "vocab_size")]
    pub vocabulary: i64,
    /// The longest sequence, in tokens.
    #[serde(rename = "max_position_embeddings")]
    pub context: i64,
    /// The size of a token's hidden state.
    #[serde(rename = "hidden_size")]
    pub width: i64,
    /// The size of the gated layer in each block.
    #[serde(rename = "intermediate_size")]
    pub mlp_width: i64,
    /// The number of transformer blocks.
    #[serde(rename = "num_hidden_layers")]
    pub blocks: i64,
    /// The number of query heads.
    #[serde(rename = "num_attention_heads")]
    pub heads: i64,
    /// The number of key and value heads, which divides `heads`. The default is `heads`.
    #[serde(rename = "num_key_value_heads")]
    pub key_heads: Option<i64>,
    /// The size of one head, which is even. The default is `width / heads`.
    #[serde(rename = "head_dim")]
    pub head_width: Option<i64>,
    /// The base of the rotary embedding's wavelengths.
    #[serde(rename = "rope_theta", default = "default_rotary_base")]
    pub rotary_base: f64,
    /// What normalisation adds to the mean square.
    #[serde(rename = "rms_norm_eps", default = "default_epsilon")]
    pub epsilon: f64,
    /// The dropout probability of the attention weights.
    #[serde(rename = "attention_dropout", default)]
    pub dropout: f64,
    /// Whether the output layer shares its weights with the token embedding.
    #[serde(rename = "tie_word_embeddings", default)]
    pub tied: bool,
}

fn default_rotary_base() -> f64 {
    10_000.0
}

fn default_epsilon() -> f64 {
    1e-6
}

impl Config {
    /// The sizes of `HuggingFaceTB/SmolLM2-135M-Instruct`.
    pub fn smollm2() -> Self {
        Self {
            vocabulary: 49152,
            context: 8192,
            width: 576,
            mlp_width: 1536,
            blocks: 30,
            heads: 9,
            key_heads: Some(3),
            head_width: None,
            rotary_base: 100_000.0,
            epsilon: 1e-5,
            dropout: 0.0,
            tied: true,
        }
    }

    /// A model whose tokens are bytes, small enough to train on a laptop's CPU.
    pub fn small(blocks: i64, context: i64) -> Self {
        let (heads, key_heads) = (4, Some(2));
        let (vocabulary, width, mlp_width) = (256, 128, 352);
        Self { vocabulary, context, width, mlp_width, blocks, heads, key_heads, ..Self::smollm2() }
    }

    /// Fails if no model can have these sizes.
    pub fn validate(&self) -> Result<()> {
        for (key, size) in [
            ("vocab_size", self.vocabulary),
            ("max_position_embeddings", self.context),
            ("hidden_size", self.width),
            ("intermediate_size", self.mlp_width),
            ("num_hidden_layers", self.blocks),
            ("num_attention_heads", self.heads),
            ("num_key_value_heads", self.key_heads()),
        ] {
            ensure!(size > 0, "{key} must be positive");
        }
        ensure!(
            self.heads % self.key_heads() == 0,
            "num_key_value_heads must divide num_attention_heads"
        );
        ensure!(
            self.head_width.is_some() || self.width % self.heads == 0,
            "num_attention_heads must divide hidden_size"
        );
        let head_width = self.head_width();
        ensure!(
            head_width > 0 && head_width % 2 == 0,
            "head_dim is {head_width}, but must be positive and even"
        );
        ensure!(self.rotary_base > 0.0, "rope_theta must be positive");
        ensure!(self.epsilon >= 0.0, "rms_norm_eps must not be negative");
        ensure!((0.0..1.0).contains(&self.dropout), "attention_dropout must be from 0 to below 1");
        Ok(())
    }

    pub(super) fn key_heads(&self) -> i64 {
        self.key_heads.unwrap_or(self.heads)
    }

    pub(super) fn head_width(&self) -> i64 {
        self.head_width.unwrap_or(self.width / self.heads)
    }
}

//! Llama, with the variable names of Hugging Face's checkpoints.
//!
//! A policy can name three regions: `Llama::loss`, which is the whole forward pass and the place
//! for a budget, and the checkpoints `Block::forward` and `LinearCrossEntropy` inside it.

mod block;
mod config;
mod layers;

use remat::{LinearCrossEntropy, region};
use tch::{Tensor, nn};

use crate::model::LanguageModel;
use block::Block;
pub use config::Config;
use layers::{Positions, RmsNorm, WEIGHT_INIT, linear};

/// A language model with grouped-query attention, rotary embeddings, RMSNorm and SwiGLU.
#[derive(Debug)]
pub struct Llama {
    embedding: nn::Embedding,
    blocks: Vec<Block>,
    final_norm: RmsNorm,
    /// `None` if the embedding's weights serve.
    output_layer: Option<nn::Linear>,
    config: Config,
}

impl Llama {
    /// Makes a model with random weights.
    pub fn new(root: &nn::Path, config: &Config) -> Self {
        let path = root / "model";
        let &Config { vocabulary, width, blocks, tied, .. } = config;
        let init = nn::EmbeddingConfig { ws_init: WEIGHT_INIT, ..Default::default() };
        Self {
            embedding: nn::embedding(&path / "embed_tokens", vocabulary, width, init),
            blocks: (0..blocks).map(|i| Block::new(&(&path / "layers" / i), config)).collect(),
            final_norm: RmsNorm::new(&path / "norm", config),
            output_layer: (!tied).then(|| linear(root / "lm_head", width, vocabulary)),
            config: config.clone(),
        }
    }
}

impl LanguageModel for Llama {
    #[region(name = "Llama::loss")]
    fn loss(&self, tokens: &Tensor, targets: &Tensor, train: bool) -> Tensor {
        let hidden = self.hidden_states(tokens, train);
        LinearCrossEntropy::default()
            .loss(&hidden, self.output_weight(), None, targets)
            .unwrap_or_else(|error| panic!("{error}"))
    }

    fn hidden_states(&self, tokens: &Tensor, train: bool) -> Tensor {
        let mut hidden = tokens.apply(&self.embedding);
        let positions = Positions::of(tokens, &hidden, &self.config);
        for block in &self.blocks {
            hidden = block.forward(&hidden, &positions, train);
        }
        hidden.apply(&self.final_norm)
    }

    fn output_weight(&self) -> &Tensor {
        self.output_layer.as_ref().map_or(&self.embedding.ws, |layer| &layer.ws)
    }

    fn context(&self) -> i64 {
        self.config.context
    }
}

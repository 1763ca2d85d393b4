//! GPT-2, with the variable names of Hugging Face's checkpoints.
//!
//! A policy can name three regions: `Gpt::loss`, which is the whole forward pass, and the
//! checkpoints `Block::forward` and `Gpt::chunk_loss` inside it.

mod block;
mod config;

use remat::{checkpoint, region};
use tch::{Kind, Reduction, Tensor, nn};

use crate::attention;
use crate::model::LanguageModel;
use block::Block;
pub use config::Config;

const WEIGHT_INIT: nn::Init = nn::Init::Randn { mean: 0.0, stdev: 0.02 };

/// The number of positions whose logits exist at once: 49 MiB of them with GPT-2's vocabulary.
const CHUNK_POSITIONS: i64 = 256;

/// A GPT-2 language model, whose output layer shares its weights with the token embedding.
#[derive(Debug)]
pub struct Gpt {
    token_embedding: nn::Embedding,
    position_embedding: nn::Embedding,
    blocks: Vec<Block>,
    final_norm: nn::LayerNorm,
    config: Config,
}

impl Gpt {
    /// Makes a model with random weights.
    pub fn new(path: &nn::Path, config: &Config) -> Self {
        let path = path / "transformer";
        let init = nn::EmbeddingConfig { ws_init: WEIGHT_INIT, ..Default::default() };
        Self {
            token_embedding: nn::embedding(&path / "wte", config.vocabulary, config.width, init),
            position_embedding: nn::embedding(&path / "wpe", config.context, config.width, init),
            blocks: (0..config.blocks).map(|i| Block::new(&(&path / "h" / i), config)).collect(),
            final_norm: layer_norm(&path / "ln_f", config),
            config: config.clone(),
        }
    }

    /// The mean cross entropy of predicting `targets` from `tokens`, both `[batch, length]`.
    #[region]
    pub fn loss(&self, tokens: &Tensor, targets: &Tensor, train: bool) -> Tensor {
        let hidden = self.hidden_states(tokens, train).flatten(0, 1).split(CHUNK_POSITIONS, 0);
        let losses: Vec<Tensor> = (hidden.iter())
            .zip(targets.flatten(0, 1).split(CHUNK_POSITIONS, 0))
            .map(|(hidden, targets)| self.chunk_loss(hidden, &targets))
            .collect();
        Tensor::stack(&losses, 0).sum(Kind::Float) / targets.numel() as f64
    }

    /// As [`LanguageModel::logits`].
    pub fn logits(&self, tokens: &Tensor) -> Tensor {
        LanguageModel::logits(self, tokens)
    }

    /// As [`LanguageModel::generate`].
    pub fn generate(&self, prompt: &[i64], count: usize) -> Vec<i64> {
        LanguageModel::generate(self, prompt, count)
    }

    /// Logits are a small model's largest activation. With a checkpoint around each chunk, they
    /// never all exist at once, in forward or in backward.
    #[checkpoint]
    fn chunk_loss(&self, hidden: &Tensor, targets: &Tensor) -> Tensor {
        let logits = hidden.linear(self.output_weight(), None::<Tensor>);
        logits.cross_entropy_loss(targets, None::<Tensor>, Reduction::Sum, -100, 0.0)
    }
}

impl LanguageModel for Gpt {
    fn loss(&self, tokens: &Tensor, targets: &Tensor, train: bool) -> Tensor {
        Gpt::loss(self, tokens, targets, train)
    }

    fn hidden_states(&self, tokens: &Tensor, train: bool) -> Tensor {
        let positions = attention::positions(tokens);
        let future = attention::future(&positions);
        let mut hidden = (tokens.apply(&self.token_embedding)
            + positions.apply(&self.position_embedding))
        .dropout(self.config.dropout, train);
        for block in &self.blocks {
            hidden = block.forward(&hidden, &future, train);
        }
        hidden.apply(&self.final_norm)
    }

    fn output_weight(&self) -> &Tensor {
        &self.token_embedding.ws
    }

    fn context(&self) -> i64 {
        self.config.context
    }
}

fn layer_norm(path: nn::Path, config: &Config) -> nn::LayerNorm {
    let options = nn::LayerNormConfig { eps: config.epsilon, ..Default::default() };
    nn::layer_norm(path, vec![config.width], options)
}

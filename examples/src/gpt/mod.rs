//! GPT-2, with the variable names of Hugging Face's checkpoints.
//!
//! A policy can name three regions: `Gpt::loss`, which is the whole forward pass, and the
//! checkpoints `Block::forward` and `Gpt::chunk_loss` inside it.

mod block;
mod config;

use remat::{checkpoint, region};
use tch::{Kind, Reduction, Tensor, nn};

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

    /// The scores of each next token, `[batch, length, vocabulary]`, without dropout.
    pub fn logits(&self, tokens: &Tensor) -> Tensor {
        self.output_layer(&self.hidden_states(tokens, false))
    }

    /// Samples `count` tokens that continue `prompt`, each from the 40 likeliest.
    pub fn generate(&self, prompt: &[i64], count: usize) -> Vec<i64> {
        let _no_grad = tch::no_grad_guard();
        let mut tokens = prompt.to_vec();
        for _ in 0..count {
            let recent = &tokens[tokens.len().saturating_sub(self.config.context as usize)..];
            let input = Tensor::from_slice(recent).to_device(self.token_embedding.ws.device());
            let last = self.hidden_states(&input.unsqueeze(0), false).get(0).get(-1);
            let (scores, candidates) =
                self.output_layer(&last).topk(self.config.vocabulary.min(40), -1, true, true);
            let choice = scores.softmax(-1, None).multinomial(1, false).int64_value(&[0]);
            tokens.push(candidates.int64_value(&[choice]));
        }
        tokens.split_off(prompt.len())
    }

    fn hidden_states(&self, tokens: &Tensor, train: bool) -> Tensor {
        let positions = Tensor::arange(tokens.size()[1], (Kind::Int64, tokens.device()));
        let mut hidden = (tokens.apply(&self.token_embedding)
            + positions.apply(&self.position_embedding))
        .dropout(self.config.dropout, train);
        for block in &self.blocks {
            hidden = block.forward(&hidden, train);
        }
        hidden.apply(&self.final_norm)
    }

    /// Logits are a small model's largest activation. With a checkpoint around each chunk, they
    /// never all exist at once, in forward or in backward.
    #[checkpoint]
    fn chunk_loss(&self, hidden: &Tensor, targets: &Tensor) -> Tensor {
        let logits = self.output_layer(hidden);
        logits.cross_entropy_loss(targets, None::<Tensor>, Reduction::Sum, -100, 0.0)
    }

    fn output_layer(&self, hidden: &Tensor) -> Tensor {
        hidden.linear(&self.token_embedding.ws, None::<Tensor>)
    }
}

fn layer_norm(path: nn::Path, config: &Config) -> nn::LayerNorm {
    let options = nn::LayerNormConfig { eps: config.epsilon, ..Default::default() };
    nn::layer_norm(path, vec![config.width], options)
}

//! One transformer block.

use remat::checkpoint;
use tch::{Tensor, nn};

use super::{Config, WEIGHT_INIT, layer_norm};
use crate::attention;

#[derive(Debug)]
pub(super) struct Block {
    attention_norm: nn::LayerNorm,
    query_key_value: nn::Linear,
    attention_output: nn::Linear,
    mlp_norm: nn::LayerNorm,
    expand: nn::Linear,
    contract: nn::Linear,
    heads: i64,
    dropout: f64,
}

impl Block {
    pub(super) fn new(path: &nn::Path, config: &Config) -> Self {
        let width = config.width;
        let init = nn::LinearConfig {
            ws_init: WEIGHT_INIT,
            bs_init: Some(nn::Init::Const(0.0)),
            bias: true,
        };
        Self {
            attention_norm: layer_norm(path / "ln_1", config),
            query_key_value: nn::linear(path / "attn" / "c_attn", width, 3 * width, init),
            attention_output: nn::linear(path / "attn" / "c_proj", width, width, init),
            mlp_norm: layer_norm(path / "ln_2", config),
            expand: nn::linear(path / "mlp" / "c_fc", width, 4 * width, init),
            contract: nn::linear(path / "mlp" / "c_proj", 4 * width, width, init),
            heads: config.heads,
            dropout: config.dropout,
        }
    }

    /// Only `input` is held until backward, which recomputes the rest, dropout masks included.
    #[checkpoint]
    pub(super) fn forward(&self, input: &Tensor, future: &Tensor, train: bool) -> Tensor {
        let attended = self.attend(&input.apply(&self.attention_norm), future, train);
        let hidden = input + attended.dropout(self.dropout, train);
        let expanded = hidden.apply(&self.mlp_norm).apply(&self.expand).gelu("tanh");
        hidden + expanded.apply(&self.contract).dropout(self.dropout, train)
    }

    fn attend(&self, input: &Tensor, future: &Tensor, train: bool) -> Tensor {
        let (batch, length, width) = input.size3().expect("hidden states have three dimensions");
        let head_width = width / self.heads;
        let projected = input
            .apply(&self.query_key_value)
            .view([batch, length, 3, self.heads, head_width])
            .permute([2, 0, 3, 1, 4]);
        let heads = [0, 1, 2].map(|index| projected.get(index));
        attention::attend(heads, future, self.dropout, train).apply(&self.attention_output)
    }
}

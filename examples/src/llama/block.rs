//! One transformer block.

use remat::checkpoint;
use tch::{Tensor, nn};

use super::Config;
use super::layers::{Positions, RmsNorm, linear};
use crate::attention;

#[derive(Debug)]
pub(super) struct Block {
    attention_norm: RmsNorm,
    query: nn::Linear,
    key: nn::Linear,
    value: nn::Linear,
    attention_output: nn::Linear,
    mlp_norm: RmsNorm,
    gate: nn::Linear,
    expand: nn::Linear,
    contract: nn::Linear,
    head_width: i64,
    /// How many query heads share one head of keys and values.
    group: i64,
    dropout: f64,
}

impl Block {
    pub(super) fn new(path: &nn::Path, config: &Config) -> Self {
        let (attention, mlp) = (path / "self_attn", path / "mlp");
        let &Config { width, mlp_width, heads, dropout, .. } = config;
        let (key_heads, head_width) = (config.key_heads(), config.head_width());
        Self {
            attention_norm: RmsNorm::new(path / "input_layernorm", config),
            query: linear(&attention / "q_proj", width, heads * head_width),
            key: linear(&attention / "k_proj", width, key_heads * head_width),
            value: linear(&attention / "v_proj", width, key_heads * head_width),
            attention_output: linear(&attention / "o_proj", heads * head_width, width),
            mlp_norm: RmsNorm::new(path / "post_attention_layernorm", config),
            gate: linear(&mlp / "gate_proj", width, mlp_width),
            expand: linear(&mlp / "up_proj", width, mlp_width),
            contract: linear(&mlp / "down_proj", mlp_width, width),
            head_width,
            group: heads / key_heads,
            dropout,
        }
    }

    /// Under a budget around the model, the budget decides what this keeps.
    #[checkpoint]
    pub(super) fn forward(&self, input: &Tensor, positions: &Positions, train: bool) -> Tensor {
        let hidden = input + self.attend(&input.apply(&self.attention_norm), positions, train);
        let normed = hidden.apply(&self.mlp_norm);
        let gate = normed.apply(&self.gate).silu();
        hidden + (gate * normed.apply(&self.expand)).apply(&self.contract)
    }

    fn attend(&self, input: &Tensor, positions: &Positions, train: bool) -> Tensor {
        let (batch, length, _) = input.size3().expect("hidden states have three dimensions");
        let project = |layer: &nn::Linear| {
            input.apply(layer).view([batch, length, -1, self.head_width]).transpose(1, 2)
        };
        let share = |heads: Tensor| {
            heads.unsqueeze(2).expand([-1, -1, self.group, -1, -1], false).flatten(1, 2)
        };
        let query = positions.rotate(&project(&self.query));
        let key = share(positions.rotate(&project(&self.key)));
        let value = share(project(&self.value));
        attention::attend([query, key, value], &positions.future, self.dropout, train)
            .apply(&self.attention_output)
    }
}

//! What the demo needs of a language model, whatever its architecture.

use tch::Tensor;

/// A model that predicts each next token.
pub trait LanguageModel {
    /// The mean cross entropy of predicting `targets` from `tokens`, both `[batch, length]`.
    fn loss(&self, tokens: &Tensor, targets: &Tensor, train: bool) -> Tensor;

    /// What the output layer reads, `[batch, length, width]`.
    fn hidden_states(&self, tokens: &Tensor, train: bool) -> Tensor;

    /// The output layer's weight, `[vocabulary, width]`.
    fn output_weight(&self) -> &Tensor;

    /// The longest sequence, in tokens.
    fn context(&self) -> i64;

    /// The scores of each next token, `[batch, length, vocabulary]`, without dropout.
    fn logits(&self, tokens: &Tensor) -> Tensor {
        self.hidden_states(tokens, false).linear(self.output_weight(), None::<Tensor>)
    }

    /// Samples `count` tokens that continue `prompt`, each from the 40 likeliest.
    fn generate(&self, prompt: &[i64], count: usize) -> Vec<i64> {
        let _no_grad = tch::no_grad_guard();
        let weight = self.output_weight();
        let mut tokens = prompt.to_vec();
        for _ in 0..count {
            let recent = &tokens[tokens.len().saturating_sub(self.context() as usize)..];
            let input = Tensor::from_slice(recent).to_device(weight.device());
            let last = self.hidden_states(&input.unsqueeze(0), false).get(0).get(-1);
            let logits = last.linear(weight, None::<Tensor>);
            let (scores, candidates) = logits.topk(weight.size()[0].min(40), -1, true, true);
            let choice = scores.softmax(-1, None).multinomial(1, false).int64_value(&[0]);
            tokens.push(candidates.int64_value(&[choice]));
        }
        tokens.split_off(prompt.len())
    }
}

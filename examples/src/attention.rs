//! Causal self-attention, for both models.

use tch::{Kind, Tensor};

/// The place of each of `tokens`, which are `[batch, length]`, in its sequence. It comes from the
/// tokens themselves, so it is on their device even if tch has no name for that.
pub(crate) fn positions(tokens: &Tensor) -> Tensor {
    tokens.get(0).ones_like().cumsum(0, Kind::Int64) - 1
}

/// `[length, length]`: whether the column's position comes after the row's.
pub(crate) fn future(positions: &Tensor) -> Tensor {
    positions.unsqueeze(0).gt_tensor(&positions.unsqueeze(1))
}

/// Takes heads as `[batch, heads, length, head_width]`, and joins their results into
/// `[batch, length, heads * head_width]`.
///
/// It is spelled out because the fused CUDA kernels add up gradients in no fixed order, so with them
/// even two plain runs are not bit-equal.
pub(crate) fn attend(heads: [Tensor; 3], future: &Tensor, dropout: f64, train: bool) -> Tensor {
    let [query, key, value] = heads;
    let (batch, _, length, head_width) = query.size4().expect("heads have four dimensions");
    let mut weights = (query / (head_width as f64).sqrt()).matmul(&key.transpose(2, 3));
    // Rust holds temporaries until their statement ends, and these are large.
    weights = weights.masked_fill(future, f64::NEG_INFINITY);
    weights = weights.softmax(-1, None);
    weights = weights.dropout(dropout, train);
    weights.matmul(&value).transpose(1, 2).reshape([batch, length, -1])
}

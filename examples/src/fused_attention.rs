//! tch's fused attention, which has one more argument from tch 0.18 on.

use tch::Tensor;

/// [`Tensor::scaled_dot_product_attention`] of queries, keys and values, in any version of tch.
/// Keys and values may have fewer heads than queries.
pub fn fused_attention(
    qkv: [&Tensor; 3],
    mask: Option<&Tensor>,
    dropout: f64,
    causal: bool,
) -> Tensor {
    Tensor::scaled_dot_product_attention.attend(
        qkv,
        mask.map(Tensor::shallow_clone),
        dropout,
        causal,
    )
}

trait Signature<const ARGUMENTS: usize> {
    fn attend(self, qkv: [&Tensor; 3], mask: Mask, dropout: f64, causal: bool) -> Tensor;
}

type Mask = Option<Tensor>;

fn length(heads: &Tensor) -> i64 {
    heads.size()[heads.dim() - 2]
}

fn queries_per_key(q: &Tensor, k: &Tensor) -> i64 {
    if q.dim() == 4 { q.size()[1] / k.size()[1] } else { 1 }
}

impl<F> Signature<8> for F
where
    F: Fn(&Tensor, &Tensor, &Tensor, Mask, f64, bool, Option<f64>, bool) -> Tensor,
{
    fn attend(self, [q, k, v]: [&Tensor; 3], mask: Mask, dropout: f64, causal: bool) -> Tensor {
        self(q, k, v, mask, dropout, causal, None, queries_per_key(q, k) > 1)
    }
}

impl<F> Signature<7> for F
where
    F: Fn(&Tensor, &Tensor, &Tensor, Mask, f64, bool, Option<f64>) -> Tensor,
{
    fn attend(self, [q, k, v]: [&Tensor; 3], mask: Mask, dropout: f64, causal: bool) -> Tensor {
        let [k, v] = [k, v].map(|heads| match queries_per_key(q, k) {
            1 => heads.shallow_clone(),
            copies => heads.repeat_interleave_self_int(copies, 1, None),
        });
        // This version of tch cannot leave the mask out.
        let is_causal = causal && mask.is_some();
        let mask = mask.unwrap_or_else(|| {
            let scores = q.detach().as_strided([q, &k].map(length), [0, 0], None);
            scores.full_like(if causal { f64::NEG_INFINITY } else { 0.0 }).triu(1)
        });
        self(q, &k, &v, Some(mask), dropout, is_causal, None)
    }
}

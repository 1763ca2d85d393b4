//! A model's blocks, as plain tch code with remat's attributes. Python owns the weights.

use tch::Tensor;

/// The two matrices of one block.
pub struct Weights {
    pub up: Tensor,
    pub down: Tensor,
}

fn feed_forward(x: &Tensor, weights: &Weights) -> Tensor {
    let normal = x.layer_norm(&x.size()[x.dim() - 1..], None::<Tensor>, None, 1e-5, false);
    normal.matmul(&weights.up).gelu("none").dropout(0.1, true).matmul(&weights.down)
}

#[remat::checkpoint]
pub fn block(x: &Tensor, weights: &Weights) -> Tensor {
    x + feed_forward(x, weights)
}

/// A block whose hidden units are split between the ranks, each of which has a batch of its own.
///
/// `shard` is this rank's columns of `up` and rows of `down`. `all_reduce` sums over the ranks.
#[remat::checkpoint]
pub fn parallel_block<E>(
    x: &Tensor,
    shard: &Weights,
    (rank, ranks): (i64, i64),
    all_reduce: impl Fn(Tensor) -> Result<Tensor, E>,
) -> Result<Tensor, E> {
    let rows = x.size()[0];
    let own_rows = x.constant_pad_nd([0, 0, rank * rows, (ranks - rank - 1) * rows]);
    let all_rows = all_reduce(own_rows)?;
    let sum = all_reduce(feed_forward(&all_rows, shard))?;
    Ok(x + sum.narrow(0, rank * rows, rows).tanh())
}

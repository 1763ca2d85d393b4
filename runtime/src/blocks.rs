//! Checkpoints over a stack of blocks.

use crate::{Error, Region};

/// Runs `blocks` in order, with one checkpoint for each `per_checkpoint` of them. The last
/// checkpoint takes those that are left. `None` runs them plainly.
///
/// The state may be anything, such as a tuple of tensors. Policies and reports know the
/// checkpoints as `checkpoint_blocks`.
///
/// ```
/// use remat::tch::{Device, Kind, Tensor, nn};
///
/// let store = nn::VarStore::new(Device::Cpu);
/// let blocks: Vec<_> =
///     (0..6).map(|i| nn::linear(store.root() / i, 8, 8, Default::default())).collect();
/// let x = Tensor::randn([4, 8], (Kind::Float, Device::Cpu));
/// let y = remat::checkpoint_blocks(&blocks, Some(2), x, |block, x| x.apply(block).tanh())?;
/// y.sum(Kind::Float).backward();
/// # Ok::<(), remat::Error>(())
/// ```
///
/// # Errors
///
/// If `per_checkpoint` is zero or more than the number of blocks. No block runs then.
#[track_caller]
pub fn checkpoint_blocks<B, S>(
    blocks: &[B],
    per_checkpoint: Option<usize>,
    state: S,
    mut step: impl FnMut(&B, S) -> S,
) -> Result<S, Error> {
    let mut run =
        |state, blocks: &[B]| blocks.iter().fold(state, |state, block| step(block, state));
    let Some(size) = per_checkpoint else { return Ok(run(state, blocks)) };
    if size == 0 || size > blocks.len() {
        return Err(Error::new(format!(
            "`per_checkpoint` is {size}, but must be between 1 and the number of blocks, {}",
            blocks.len()
        )));
    }
    let region = Region::checkpoint("checkpoint_blocks");
    Ok(blocks.chunks(size).fold(state, |state, chunk| region.run(|| run(state, chunk))))
}

//! What an operator has done, in arithmetic and in bytes.

use smallvec::SmallVec;

use super::{Outcome, TensorFacts};
use remat_plan::graph::{Family, Operator, Trait, elements, flops};

#[derive(Clone, Copy, Default)]
pub(crate) struct Work {
    pub flops: u64,
    /// Read and written.
    pub bytes: u64,
    pub is_random: bool,
}

impl Work {
    pub fn of(
        operator: &Operator,
        outcome: &Outcome<'_>,
        is_transposed: bool,
        is_random: bool,
    ) -> Self {
        let inputs = if operator.reads_only_geometry { 0 } else { outcome.input_count() };
        let count = if operator.family == Family::Other { 0 } else { inputs };
        let shapes: SmallVec<[SmallVec<[i64; 5]>; 3]> = (0..count)
            .filter_map(|index| {
                outcome.input(index, |facts| facts.shape_for(operator).map(Into::into))
            })
            .collect();
        let shapes: SmallVec<[&[i64]; 3]> = shapes.iter().map(|shape| &shape[..]).collect();
        let result = outcome.outputs().first().map_or(0, |facts| elements(facts.shape()));
        let read = (0..inputs).map(|index| outcome.input(index, TensorFacts::bytes));
        let written = outcome.outputs().iter().map(TensorFacts::bytes).fold(0, u64::saturating_add);
        let bytes = match () {
            () if operator.is(Trait::Uninitialised) => 0,
            () if operator.is(Trait::LooksUp) => written.saturating_mul(2),
            () => read.fold(written, u64::saturating_add),
        };
        Self { flops: flops(operator, &shapes, result, is_transposed), bytes, is_random }
    }
}

//! The sizes of matrix products, from the shapes of an operator's tensors.
//!
//! A sparse factor has the shape of its values, so only those count.

use super::operator::Operator;
use super::table::Trait;

pub fn elements(shape: &[i64]) -> u64 {
    shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size.unsigned_abs()))
}

pub(super) fn from_end(shape: &[i64], back: usize) -> u64 {
    shape.iter().rev().nth(back).map_or(1, |size| size.unsigned_abs())
}

fn factors<'a>(operator: &Operator, inputs: &[&'a [i64]]) -> (&'a [i64], &'a [i64]) {
    let left = usize::from(operator.is(Trait::AddsTerm));
    let right = left + 1 + usize::from(operator.is(Trait::HasPattern));
    let at = |index| inputs.get(index).copied().unwrap_or_default();
    (at(left), at(right))
}

fn pairs<'a>(inputs: &'a [&'a [i64]]) -> impl Iterator<Item = (&'a [i64], &'a [i64])> {
    let (left, right) = inputs.split_at(inputs.len() / 2);
    left.iter().copied().zip(right.iter().copied())
}

/// Those of all the matrices in a batch.
fn rows(shape: &[i64]) -> u64 {
    elements(shape.split_last().map_or(&[], |(_, outer)| outer))
}

fn columns(shape: &[i64]) -> u64 {
    if shape.len() > 1 { from_end(shape, 0) } else { 1 }
}

/// `result` is the number of elements of its first result.
pub(super) fn multiplications(operator: &Operator, inputs: &[&[i64]], result: u64) -> u64 {
    let plain = |(left, right)| elements(left).saturating_mul(columns(right));
    let (left, right) = factors(operator, inputs);
    // Each matrix on the left meets only some of the columns on the right.
    let splits_columns = operator.is(Trait::Grouped) && left.len() > right.len();
    if operator.is(Trait::MultipliesLists) {
        pairs(inputs).map(plain).fold(0, u64::saturating_add)
    } else if operator.is(Trait::Bilinear) {
        rows(left).saturating_mul(elements(right))
    } else if operator.is(Trait::HasWeightRows) || splits_columns {
        result.saturating_mul(from_end(left, 0))
    } else {
        plain((left, right))
    }
}

/// `number` reads an argument.
pub(super) fn result_elements(
    operator: &Operator,
    inputs: &[&[i64]],
    number: impl Fn(usize) -> f64,
) -> u64 {
    let plain = |(left, right)| rows(left).saturating_mul(columns(right));
    let (left, right) = factors(operator, inputs);
    let one_matrix = from_end(left, 1).saturating_mul(columns(right));
    match (left, right) {
        _ if operator.is(Trait::MultipliesLists) => {
            pairs(inputs).map(plain).fold(0, u64::saturating_add)
        }
        _ if operator.is(Trait::SumsBatch) => one_matrix,
        ([_, _, _], [_, _]) if operator.is(Trait::Grouped) => one_matrix,
        // One matrix for each of the offsets, which follow the scales.
        ([_, _], [_, _]) if operator.is(Trait::Grouped) => {
            let offsets = inputs.iter().rfind(|shape| shape.len() == 1);
            one_matrix.saturating_mul(offsets.map_or(1, |shape| elements(shape)))
        }
        _ if operator.is(Trait::Bilinear) => rows(left).saturating_mul(from_end(right, 2)),
        (_, weight) if operator.is(Trait::HasWeightRows) => {
            let features = match weight {
                // A flat buffer comes with its `out_features`, and CUDA packs eight rows in a tile.
                [_] if number(4) >= 1.0 => number(4) as u64,
                [tiles, _, _, _] => tiles.unsigned_abs().saturating_mul(8),
                _ => from_end(weight, 1),
            };
            rows(left).saturating_mul(features)
        }
        factors => plain(factors),
    }
}

#[cfg(test)]
mod tests {
    use crate::graph::{Family, Operator, Schema, flops, result_elements};

    #[test]
    fn each_form_has_its_result_and_its_arithmetic() {
        const M: i64 = 16;
        const K: i64 = 96;
        const N: i64 = 40;
        let (a, b, c): (&[i64], &[i64], &[i64]) = (&[M, K], &[K, N], &[M, N]);
        let (many_a, many_b): (&[i64], &[i64]) = (&[3, M, K], &[3, K, N]);
        // The last two are multiples of one product's result, and of its arithmetic.
        let cases: &[(&str, &[&[i64]], i64, i64)] = &[
            ("mm", &[a, b], 1, 1),
            ("mm", &[a, b, c], 1, 1),
            ("addmm_", &[c, a, b], 1, 1),
            ("bmm", &[many_a, many_b], 3, 3),
            ("addbmm", &[c, many_a, many_b], 1, 3),
            ("mkldnn_linear", &[a, &[N, K], &[N]], 1, 1),
            ("_scaled_mm", &[a, b, &[M, 1], &[1, N], &[N]], 1, 1),
            ("_scaled_mm_v2", &[a, b, &[1], &[1], &[1], &[1]], 1, 1),
            ("_scaled_addmm", &[c, a, b, &[1], &[1]], 1, 1),
            ("_grouped_mm", &[a, many_b, &[3]], 1, 1),
            ("_grouped_mm", &[many_a, b, &[3]], 1, 1),
            ("_grouped_mm", &[many_a, many_b], 3, 3),
            ("_scaled_grouped_mm", &[a, b, &[3 * M], &[3 * N], &[3]], 3, 1),
            ("_scaled_grouped_mm_v2", &[a, many_b, &[M], &[3, N], &[3]], 1, 1),
            ("_foreach_mm", &[a, &[2 * M, 2 * K], b, &[2 * K, N]], 3, 5),
            ("_weight_int8pack_mm", &[a, &[N, K], &[N]], 1, 1),
            ("_weight_int4pack_mm", &[a, &[N / 8, K / 32, 32, 1], &[3, N, 2]], 1, 1),
            ("_weight_int4pack_mm_for_cpu", &[a, &[N, K / 2], &[3, N, 2]], 1, 1),
            ("_dyn_quant_matmul_4bit", &[a, &[N * K / 2]], 1, 1),
            ("_sparse_semi_structured_addmm", &[&[M], a, &[M, 12], &[2 * K, N]], 1, 1),
            ("_trilinear", &[a, &[N, K, 5], &[M, 5]], 1, 5),
        ];
        for &(name, inputs, results, products) in cases {
            let name = format!("aten::{name}");
            let operator = Operator::new(Schema { name, ..Schema::default() });
            let result = result_elements(&operator, inputs, |_| N as f64);
            assert_eq!(
                (operator.family, result as i64, flops(&operator, inputs, result, false) as i64),
                (Family::Matmul, results * M * N, products * 2 * M * K * N),
                "{operator:?} of {inputs:?}"
            );
        }
    }
}

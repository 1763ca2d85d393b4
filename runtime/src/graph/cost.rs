//! What an operator costs, from its shapes alone, so that plans repeat from run to run.

use super::operators::Family;

/// Reading or writing one element takes about as long as this many arithmetic operations.
const PER_ELEMENT: u64 = 8;
/// Drawing a random number takes about as long as touching this many elements.
const RANDOM_FACTOR: u64 = 8;
/// Dispatching any operator takes about as long as this many arithmetic operations.
const PER_CALL: u64 = 20_000;

pub(crate) fn elements(shape: &[i64]) -> u64 {
    shape.iter().fold(1, |count: u64, &size| count.saturating_mul(size.unsigned_abs()))
}

fn from_end(shape: &[i64], back: usize) -> u64 {
    shape.iter().rev().nth(back).map_or(1, |size| size.unsigned_abs())
}

/// The arithmetic of an operator. `result` is the number of elements of its first result.
pub(crate) fn flops(family: Family, inputs: &[&[i64]], result: u64, transposed: bool) -> u64 {
    let (outer, inner) = match (family, inputs) {
        (Family::Matmul, [.., left, _]) => (result, 2 * from_end(left, 0)),
        (Family::Conv, [input, [_, filter @ ..], ..]) => {
            (if transposed { elements(input) } else { result }, 2 * elements(filter))
        }
        (Family::Attention, [_, key, ..]) => (result, 4 * from_end(key, 1)),
        _ => (result, 1),
    };
    outer.saturating_mul(inner)
}

/// The time that an operator takes, in units of one arithmetic operation.
pub(crate) fn cost(flops: u64, touched_elements: u64, is_random: bool) -> u64 {
    let per_element = if is_random { PER_ELEMENT * RANDOM_FACTOR } else { PER_ELEMENT };
    flops.saturating_add(touched_elements.saturating_mul(per_element)).saturating_add(PER_CALL)
}

/// A guess at how many elements an operator will return, made before it runs.
pub(crate) fn result_elements(family: Family, inputs: &[&[i64]]) -> u64 {
    match (family, inputs) {
        (Family::Matmul, [.., left, right]) => {
            (elements(left) / from_end(left, 0).max(1)).saturating_mul(from_end(right, 0))
        }
        (Family::Conv, [input @ [_, channels, ..], [filters, ..], ..]) => {
            elements(input) / channels.unsigned_abs().max(1) * filters.unsigned_abs()
        }
        _ => inputs.iter().map(|shape| elements(shape)).max().unwrap_or(0),
    }
}

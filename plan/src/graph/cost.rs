//! What an operator costs, from its shapes and a few rates, so that plans repeat from run to run.

use super::operator::Operator;
use super::products::{self, elements, from_end};
use super::table::{Family, Trait};

/// How fast a device works. Times are in picoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rates {
    /// Per second, in a matrix product of the type at hand.
    pub flops: f64,
    /// Bytes read and written per second.
    pub memory: f64,
    /// Bytes per second to the host or a file, one way.
    pub link: f64,
    /// The size of an element of the type at hand.
    pub item_bytes: u64,
    pub on_cpu: bool,
}

/// What a swap costs, in picoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Link {
    latency: u64,
    per_byte: f64,
    overhead: u64,
    overhead_per_byte: f64,
}

pub const PER_SECOND: f64 = 1e12;

impl Rates {
    /// Only their ratios matter, and those differ little between processors.
    pub fn of_cpu(item_bytes: u64) -> Self {
        let flops = if item_bytes == 4 { 50e9 } else { 25e9 };
        Self { flops, memory: 25e9, link: 2e9, item_bytes, on_cpu: true }
    }

    /// For advice on an accelerator that has not been timed. Only their ratios matter.
    pub fn of_h100(item_bytes: u64) -> Self {
        let flops = match item_bytes {
            ..=2 => 767e12,
            8 => 65e12,
            _ => 52e12,
        };
        Self { flops, memory: 2923e9, link: 50e9, item_bytes, on_cpu: false }
    }

    fn launch(&self) -> u64 {
        if self.on_cpu { 400_000 } else { 3_000_000 }
    }

    /// The time of an operator that does this arithmetic, and reads and writes these bytes.
    pub fn cost(&self, operator: &Operator, flops: u64, bytes: u64, is_random: bool) -> u64 {
        let passes = match () {
            () if is_random && self.on_cpu => 8.0,
            // libtorch's own kernels for half precision are slow.
            () if operator.is(Trait::Gathers) && self.item_bytes < 4 => 6.0,
            () if operator.is(Trait::Gathers) => 3.0,
            () => 1.0,
        };
        // cuDNN reaches about half of a product's rate, but takes floats as TF32, which is eight times as fast.
        let slowness = match (operator.family, self.on_cpu, self.item_bytes) {
            (Family::Conv, false, 4) => 0.25,
            (Family::Conv, false, _) => 2.0,
            _ => 1.0,
        };
        let (arithmetic, traffic) =
            (slowness * flops as f64 / self.flops, passes * bytes as f64 / self.memory);
        // An accelerator does all three at once.
        match self.on_cpu {
            true => (((arithmetic + traffic) * PER_SECOND) as u64).saturating_add(self.launch()),
            false => ((arithmetic.max(traffic) * PER_SECOND) as u64).max(self.launch()),
        }
    }

    pub fn link(&self) -> Link {
        // Even a hidden copy takes memory bandwidth from the kernels beside it.
        let passes = if self.on_cpu { 8.0 } else { 3.5 };
        Link {
            latency: 3 * self.launch(),
            per_byte: PER_SECOND / self.link,
            overhead: 4 * self.launch(),
            overhead_per_byte: passes * PER_SECOND / self.memory,
        }
    }
}

impl Link {
    /// How long a copy takes, one way.
    pub fn time(&self, bytes: u64) -> u64 {
        self.latency.saturating_add((bytes as f64 * self.per_byte) as u64)
    }

    /// What a trip out and back adds to a step, even if nothing waits for it.
    pub fn overhead(&self, bytes: u64) -> u64 {
        self.overhead.saturating_add((bytes as f64 * self.overhead_per_byte) as u64)
    }

    /// What it adds to a step that waits for both copies.
    pub fn round_trip(&self, bytes: u64) -> u64 {
        self.time(bytes).saturating_mul(2).saturating_add(self.overhead(bytes))
    }
}

/// The arithmetic of an operator. `result` is the number of elements of its first result.
pub fn flops(operator: &Operator, inputs: &[&[i64]], result: u64, transposed: bool) -> u64 {
    let (outer, inner) = match (operator.family, inputs) {
        (Family::Matmul, _) => (products::multiplications(operator, inputs, result), 2),
        (Family::Conv, [input, [_, filter @ ..], ..]) => {
            (if transposed { elements(input) } else { result }, elements(filter).saturating_mul(2))
        }
        (Family::Attention, [_, key, ..]) => (result, from_end(key, 1).saturating_mul(4)),
        (Family::Recurrent, [input, from_input, from_state, ..]) => {
            let rows = elements(input) / from_end(input, 0).max(1);
            (rows, elements(from_input).saturating_add(elements(from_state)).saturating_mul(2))
        }
        _ => (result, 1),
    };
    outer.saturating_mul(inner)
}

/// A guess at how many elements an operator will return, made before it runs.
///
/// `number` reads an argument; a list of integers reads as their product.
pub fn result_elements(
    operator: &Operator,
    inputs: &[&[i64]],
    number: impl Fn(usize) -> f64,
) -> u64 {
    match (operator.family, inputs) {
        (Family::Matmul, _) => products::result_elements(operator, inputs, number),
        (Family::Conv, [input @ [_, channels, ..], [filters, per_filter, ..], ..]) => {
            let places = elements(input) / channels.unsigned_abs().max(1);
            let stride = (number(3) as u64).max(1);
            match operator.is_transposed(number) {
                true => places.saturating_mul(stride).saturating_mul(per_filter.unsigned_abs()),
                false => (places / stride).saturating_mul(filters.unsigned_abs()),
            }
        }
        _ if operator.is(Trait::Joins) => {
            inputs.iter().map(|shape| elements(shape)).fold(0, u64::saturating_add)
        }
        (_, [table, indices]) if operator.is(Trait::LooksUp) => {
            elements(indices).saturating_mul(from_end(table, 0))
        }
        (_, [_]) if operator.is(Trait::Upsamples) => elements(inputs[0]).saturating_mul(4),
        (_, []) => operator.size_argument.map_or(1, |at| number(at) as u64),
        _ if operator.is_pointwise => {
            let rank = inputs.iter().map(|shape| shape.len()).max().unwrap_or(0);
            let size = |back| inputs.iter().map(|shape| from_end(shape, back)).max().unwrap_or(1);
            (0..rank).map(size).fold(1, u64::saturating_mul)
        }
        _ => inputs.iter().map(|shape| elements(shape)).max().unwrap_or(0),
    }
}

/// What is known about an operator's call before it runs.
#[derive(Clone, Copy, Default)]
pub struct Launch {
    pub on_cpu: bool,
    pub is_transposed: bool,
    /// The bytes that it reads.
    pub inputs: u64,
    /// If a convolution's kernel is wider than its image: the bytes of a copy of it for each thread.
    pub wide_kernels: u64,
}

/// Bytes that a kernel uses besides its inputs and results, in forward and in backward.
pub fn workspace(operator: &Operator, launch: Launch, results: u64) -> (u64, u64) {
    let Launch { on_cpu, is_transposed, inputs, wide_kernels } = launch;
    let (both, twice) = (inputs.saturating_add(results), |bytes: u64| bytes.saturating_mul(2));
    match operator.family {
        // oneDNN copies everything into a layout of its own, and back.
        Family::Conv if on_cpu && is_transposed => (inputs.max(twice(results)), both),
        // For a wide kernel it falls back on matrix products, whose sums take four times its size.
        Family::Conv if on_cpu => {
            (inputs.max(results), both.saturating_add(twice(twice(wide_kernels))))
        }
        // So does cuDNN, for most kernels.
        Family::Conv => (both, both),
        // Its backward sums the queries' gradient in float, and gives grouped keys and values all heads.
        Family::Attention if !on_cpu => (0, twice(twice(results))),
        Family::Recurrent => (inputs, twice(inputs)),
        _ if operator.is(Trait::LongFormula) => (0, twice(inputs.max(results))),
        _ => (0, 0),
    }
}

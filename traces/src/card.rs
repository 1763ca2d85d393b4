//! The rates that were measured on an H100 80GB with PCIe 5.

use remat_plan::Limits;
use remat_plan::graph::Rates;

pub const MEMORY: f64 = 2923e9;
pub const LINK_OUT: f64 = 52e9;
pub const LINK_BACK: f64 = 50e9;
/// The seconds of a copy that is too small for its size to matter.
pub const LINK_LATENCY: f64 = 7.5e-6;
/// The seconds that a hidden trip out and back takes from computation, for each byte.
pub const DRAG: f64 = 1.3e-3 / (1 << 30) as f64;
/// Smaller values stay, by default.
pub const MIN_SIZE: u64 = 64 << 10;

pub fn rates(kind: &str) -> Rates {
    Rates::of_h100(match kind {
        "bfloat16" | "float16" => 2,
        "float64" => 8,
        _ => 4,
    })
}

pub fn limits(budget: u64, swaps: bool) -> Limits {
    Limits {
        budget: Some(budget),
        swap_from: swaps.then_some(MIN_SIZE),
        may_offload: swaps,
        link: rates("").link(),
        ..Limits::default()
    }
}

//! How fast an accelerator is. Each rate is measured at about the size of the largest operator so
//! far, in memory that this operator is about to take anyway. No probe draws a random number.

use std::sync::Mutex;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Device, TensorFacts, ffi};
use crate::lock::{assert_none_held, lock};
use remat_plan::graph::Rates;

/// libtorch's number for `float`.
const FLOAT: i8 = 6;
const SMALLEST_PROBE: u64 = 4 << 10;

type Measured = FxHashMap<(Device, ffi::Probe, i8), (u64, Option<f64>)>;

/// Each rate, with the bytes that it was measured on.
static MEASURED: Mutex<Measured> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

impl Device {
    fn rate(self, probe: ffi::Probe, (kind, item_bytes): (i8, u64), room: u64) -> Option<f64> {
        let most = match probe {
            ffi::Probe::Matmul => 128 << 20,
            ffi::Probe::Memory => 256 << 20,
            ffi::Probe::Link => 16 << 20,
        };
        let bytes = 1 << room.clamp(SMALLEST_PROBE, most).ilog2();
        let known = lock(&MEASURED).get(&(self, probe, kind)).copied();
        if let Some((_, rate)) = known.filter(|&(measured_on, _)| measured_on >= bytes) {
            return rate;
        }
        let side = (bytes / item_bytes / 2).isqrt() / 8 * 8;
        let (size, work) = match probe {
            ffi::Probe::Matmul => (side, 2 * side.pow(3)),
            ffi::Probe::Memory => (bytes / item_bytes, 2 * bytes),
            ffi::Probe::Link => (bytes / item_bytes, bytes),
        };
        assert_none_held();
        let mut seconds = 0.0;
        let rate = match ffi::remat_accelerator_time(self, probe, kind, size as i64, &mut seconds) {
            // Rounded, so that plans repeat from run to run.
            true if seconds > 0.0 => {
                Some((((work as f64 / seconds).log2() * 8.0).floor() / 8.0).exp2())
            }
            _ => known.and_then(|(_, rate)| rate),
        };
        lock(&MEASURED).insert((self, probe, kind), (bytes, rate));
        rate
    }

    /// For an operator that will allocate `room` bytes. `data` is its first floating-point input. The
    /// rates of products and of the link are there only if they are asked for.
    pub fn rates(
        self,
        data: Option<&TensorFacts>,
        room: u64,
        multiplies: bool,
        swaps: bool,
    ) -> Rates {
        let item_bytes = data.map_or(4, TensorFacts::item_bytes);
        if self.is_cpu() {
            return Rates::of_cpu(item_bytes);
        }
        let kind = (data.map_or(FLOAT, |facts| facts.0.scalar_type), item_bytes);
        let rate = |is_wanted: bool, probe, kind| {
            if is_wanted { self.rate(probe, kind, room) } else { Some(f64::INFINITY) }
        };
        let measure = || {
            let memory = rate(true, ffi::Probe::Memory, (FLOAT, 4))?;
            let link = rate(swaps, ffi::Probe::Link, (FLOAT, 4))?;
            let flops = rate(multiplies, ffi::Probe::Matmul, kind)?;
            Some(Rates { flops, memory, link, item_bytes, on_cpu: false })
        };
        // A device that cannot be timed is taken for a processor.
        measure().unwrap_or(Rates::of_cpu(item_bytes))
    }
}

//! Reads how much memory a profiled step has in use.

use std::time::{Duration, Instant};

use super::totals::DevicePeak;
use crate::sys::resident;
use crate::sys::{self, Device, Meter, Reading};

/// Reading the resident size takes system calls.
const RESIDENT_INTERVAL: Duration = Duration::from_millis(5);

pub(crate) struct Gauges {
    pub started: Instant,
    meter: Meter,
    cpu_before: u64,
    accelerators: Vec<Accelerator>,
    /// The fullest accelerator's peak at the last reading.
    accelerator_peak: i64,
    resident: Option<Resident>,
}

struct Accelerator {
    device: Device,
    /// The bytes that it had allocated at the start.
    start: i64,
    /// Its peaks before its statistics were last reset.
    earlier_peak: i64,
    earlier_reserved: i64,
    flushes_before: u64,
}

struct Resident {
    before: u64,
    /// The most that the process had ever had, which only the kernel sees to the page.
    record_before: u64,
    peak: u64,
    read_at: Instant,
}

/// Memory at one moment, above that before the step.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub seconds: f64,
    pub cpu_bytes: i64,
    /// On the fullest one that has been used.
    pub accelerator_bytes: i64,
}

impl Level {
    pub fn on(self, device: Device) -> i64 {
        if device.is_cpu() { self.cpu_bytes } else { self.accelerator_bytes }
    }
}

impl Gauges {
    pub fn new(meter: Meter) -> Self {
        let start = |device: Device| Accelerator {
            device,
            start: device.read_allocator(true).now,
            earlier_peak: 0,
            earlier_reserved: 0,
            flushes_before: device.flushes(),
        };
        let accelerators = sys::accelerators().into_iter().map(start).collect();
        let resident = resident().map(|(before, record_before)| Resident {
            before,
            record_before,
            peak: before,
            read_at: Instant::now(),
        });
        let (started, cpu_before) = (Instant::now(), sys::cpu_tensor_bytes());
        Self { started, meter, cpu_before, accelerators, accelerator_peak: 0, resident }
    }

    /// The level now, and the peak since the last reading if that was higher.
    pub fn read(&mut self) -> (Level, Option<Level>) {
        let mut fullest: Option<Reading> = None;
        for &Accelerator { device, start, .. } in &self.accelerators {
            let Reading { now, peak } = device.read_allocator(false);
            if (now, peak) != (start, start) {
                let most = fullest.get_or_insert(Reading { now: i64::MIN, peak: 0 });
                *most =
                    Reading { now: most.now.max(now - start), peak: most.peak.max(peak - start) };
            }
        }
        let mut accelerator = fullest.unwrap_or_default();
        // An allocator tells only of the peak of the whole step.
        if accelerator.peak <= std::mem::replace(&mut self.accelerator_peak, accelerator.peak) {
            accelerator.peak = accelerator.now;
        }
        let (cpu, instant) = (self.meter.take_recent(), Instant::now());
        if let Some(known) =
            self.resident.as_mut().filter(|it| instant > it.read_at + RESIDENT_INTERVAL)
        {
            known.read(instant);
        }
        let seconds = (instant - self.started).as_secs_f64();
        let peak = Level { seconds, cpu_bytes: cpu.peak, accelerator_bytes: accelerator.peak };
        let now = Level { seconds, cpu_bytes: cpu.now, accelerator_bytes: accelerator.now };
        (now, (cpu.peak > cpu.now || accelerator.peak > accelerator.now).then_some(peak))
    }

    /// Lets the accelerators' peaks survive a reset of their statistics.
    pub fn keep_peaks(&mut self) {
        for each in &mut self.accelerators {
            let peak = each.device.read_allocator(false).peak - each.start;
            each.earlier_peak = each.earlier_peak.max(peak);
            each.earlier_reserved = each.earlier_reserved.max(each.device.reserved_peak());
        }
    }

    /// Each accelerator that has been used, and then the CPU.
    pub fn devices(&mut self) -> Vec<(Device, DevicePeak)> {
        self.keep_peaks();
        if let Some(resident) = &mut self.resident {
            resident.read(Instant::now());
        }
        let row = |device: Device, peak: i64, before_bytes| DevicePeak {
            device: device.to_string(),
            peak_bytes: peak as u64,
            before_bytes,
            ..DevicePeak::default()
        };
        let used = self.accelerators.iter().filter(|each| each.earlier_peak > 0);
        let used = used.map(|each| {
            let reserved_bytes = Some(each.earlier_reserved as u64);
            let flushes = Some(each.device.flushes().saturating_sub(each.flushes_before));
            let row = row(each.device, each.earlier_peak, each.start as u64);
            (each.device, DevicePeak { reserved_bytes, flushes, ..row })
        });
        let cpu = DevicePeak {
            resident_before_bytes: self.resident.as_ref().map(|resident| resident.before),
            resident_bytes: self.resident.as_ref().map(|resident| resident.peak),
            ..row(Device::CPU, self.meter.peak(), self.cpu_before)
        };
        used.chain([(Device::CPU, cpu)]).collect()
    }
}

impl Resident {
    fn read(&mut self, instant: Instant) {
        let Some((now, record)) = resident() else { return };
        self.peak = self.peak.max(if record > self.record_before { record } else { now });
        self.read_at = instant;
    }
}

//! Times copies and waits: by the host's clock on a CPU, and by the device's own on an accelerator.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::lock::lock;
use crate::sys::{Device, Event, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    CopyOut,
    CopyBack,
    Stall,
}

enum Mark {
    Host(Instant),
    Device(Device, Event),
}

/// Is marked at the start of something, and at its end.
#[derive(Clone, Default)]
pub(crate) struct Timer(Arc<Mutex<SmallVec<[Mark; 2]>>>);

impl Timer {
    /// Times `work` on the host.
    pub fn on_host<R>(timer: Option<&Self>, work: impl FnOnce() -> R) -> R {
        Self::around(timer, || Some(Mark::Host(Instant::now())), work)
    }

    /// Times what `work` queues on a stream. The host does not wait.
    pub fn on_stream<R>(timer: Option<&Self>, stream: Stream, work: impl FnOnce() -> R) -> R {
        Self::around(timer, || Some(Mark::Device(stream.device, stream.mark_time().ok()?)), work)
    }

    fn around<R>(
        timer: Option<&Self>,
        now: impl Fn() -> Option<Mark>,
        work: impl FnOnce() -> R,
    ) -> R {
        let Some(timer) = timer else { return work() };
        let (start, result, end) = (now(), work(), now());
        lock(&timer.0).extend(start.into_iter().chain(end));
        result
    }
}

/// Puts timers on the step's own clock, once the step is over.
pub(crate) struct Clock {
    started: Instant,
    /// For each accelerator: an event that the host has waited for, and when it came.
    anchors: FxHashMap<Device, Option<(Event, f64)>>,
}

impl Clock {
    pub fn new(started: Instant) -> Self {
        Self { started, anchors: FxHashMap::default() }
    }

    /// Its start and its length, in seconds. `None` for a copy that was cancelled.
    pub fn read(&mut self, timer: &Timer) -> Option<(f64, f64)> {
        let marks = std::mem::take(&mut *lock(&timer.0));
        match &marks[..] {
            [Mark::Host(start), Mark::Host(end)] => {
                Some(((*start - self.started).as_secs_f64(), (*end - *start).as_secs_f64()))
            }
            [Mark::Device(device, start), Mark::Device(_, end)] => {
                let (anchor, when) = self.anchor(*device)?;
                Some(((when - start.seconds_until(anchor)?).max(0.0), start.seconds_until(end)?))
            }
            _ => None,
        }
    }

    fn anchor(&mut self, device: Device) -> Option<&(Event, f64)> {
        let make = || {
            let anchor = Stream::current(device).and_then(Stream::mark_time).ok()?;
            anchor.block_host();
            Some((anchor, self.started.elapsed().as_secs_f64()))
        };
        self.anchors.entry(device).or_insert_with(make).as_ref()
    }
}

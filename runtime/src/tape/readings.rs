//! What the allocator says that a call with a budget really takes.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::plan::{Reserve, Reserves};
use crate::sys::{Device, StorageId, Thread};

pub(crate) struct Readings {
    /// The CPU, or else the accelerators that the call uses, whose bytes are added up.
    pub devices: Vec<Device>,
    /// The CPU's gauge counts for one thread.
    thread: Thread,
    /// What the gauge would read if the call had nothing.
    base: i64,
    pub peak: u64,
    /// What forward has besides the values that the planner counts.
    pub stray: u64,
    /// What backward has held besides values. A node that has not been read keeps its estimate.
    pub reserves: Reserves,
    node: Option<Node>,
    /// For each weight: its bytes, and the first operator that reads it, by autograd's next sequence number.
    pub weights: FxHashMap<StorageId, (u64, u64)>,
    /// For each node, and before that for the end: the weights' new gradients by then, which do not count.
    stored: Vec<u64>,
}

/// The node that backward is running.
#[derive(Clone, Copy)]
struct Node {
    pass: Option<u64>,
    index: usize,
    waiting: u64,
    /// The bytes of values, once it has all of its own.
    used: u64,
}

impl Readings {
    pub fn new(device: Device) -> Self {
        let (base, thread, reserves) =
            (device.read_gauge().now, Thread::current(), Reserves::default());
        Self {
            devices: vec![device],
            thread,
            base,
            peak: 0,
            stray: 0,
            reserves,
            node: None,
            weights: FxHashMap::default(),
            stored: Vec::new(),
        }
    }

    pub fn add_accelerator(&mut self, device: Device) {
        self.base += device.read_gauge().now;
        self.devices.push(device);
    }

    /// A run of backward is about to give these weights a gradient. An optimiser may have taken the
    /// ones that they had in forward.
    pub fn expect_gradients(&mut self, bare: &FxHashSet<StorageId>) {
        self.stored = vec![0; self.reserves.0.len() + 1];
        for (_, &(bytes, sequence)) in self.weights.iter().filter(|(id, _)| bare.contains(id)) {
            self.stored[self.reserves.index(sequence.saturating_sub(1))] += bytes;
        }
        (1..self.stored.len()).rev().for_each(|index| self.stored[index - 1] += self.stored[index]);
    }

    /// When the node with this index begins, or with `None` after the last.
    fn stored_at(&self, index: Option<usize>) -> u64 {
        self.stored.get(index.map_or(0, |index| index + 1)).copied().unwrap_or(0)
    }

    /// The call's bytes now, and their peak since the last reading.
    fn read(&self) -> Option<(i64, i64)> {
        let is_seen = self.devices != [Device::CPU] || self.thread == Thread::current();
        let gauges = self.devices.iter().map(|device| device.read_gauge());
        let start = (-self.base, -self.base);
        is_seen.then(|| gauges.fold(start, |(now, peak), it| (now + it.now, peak + it.peak)))
    }

    fn note_peak(&mut self, peak: i64, stored: u64) {
        self.peak = self.peak.max(above(peak, stored));
    }

    /// In forward, while the planner counts `used` bytes.
    pub fn between_operators(&mut self, used: u64) {
        if let Some((now, peak)) = self.read() {
            self.note_peak(peak, 0);
            self.stray = above(now, used);
        }
    }

    pub fn level(&self) -> Option<i64> {
        self.read().map(|(now, _)| now)
    }

    /// Leaves out what has been allocated since the call was at this level, such as cuBLAS's workspace.
    pub fn return_to(&mut self, level: i64) {
        self.base += self.level().map_or(0, |now| now - level);
    }

    /// An operator has run. Returns what it took for a while besides its results.
    pub fn workspace(&mut self) -> Option<u64> {
        let (now, peak) = self.read()?;
        self.note_peak(peak, 0);
        Some(above(peak - now, 0))
    }

    /// The node with this index asks for a value. Returns the bytes of the gradients that are waiting.
    pub fn before_node(
        &mut self,
        pass: Option<u64>,
        index: usize,
        expected: Reserve,
        used: u64,
    ) -> Option<u64> {
        if let Some(node) = self.node.filter(|node| (node.pass, node.index) == (pass, index)) {
            return Some(node.waiting);
        }
        let (now, peak) = self.read()?;
        let stored = self.stored_at(Some(index));
        let mut waiting = above(now, used + stored);
        match self.node.filter(|node| node.pass == pass) {
            Some(_) => self.end_node(peak, stored),
            // What the program has allocated or freed since the call is none of the call's.
            None => {
                waiting = waiting.min(expected.waiting + self.stray);
                self.base += now - (used + stored + waiting) as i64;
            }
        }
        self.node = Some(Node { pass, index, waiting, used });
        Some(waiting)
    }

    /// The node has been given a value.
    pub fn after_replay(&mut self, used: u64) {
        if let (Some(node), Some((_, peak))) = (self.node, self.read()) {
            self.note_peak(peak, self.stored_at(Some(node.index)));
            self.node = Some(Node { used, ..node });
        }
    }

    fn end_node(&mut self, peak: i64, stored_since: u64) {
        let Some(Node { index, waiting, used, .. }) = self.node.take() else { return };
        self.note_peak(peak, stored_since);
        let stored = self.stored_at(Some(index));
        if let Some((_, reserve)) = self.reserves.0.get_mut(index) {
            (reserve.waiting, reserve.coming) = (waiting, above(peak, used + stored + waiting));
        }
    }

    /// The call's last node has run, in this pass.
    pub fn end_backward(&mut self, pass: u64) {
        if self.node.is_some_and(|node| node.pass == Some(pass))
            && let Some((_, peak)) = self.read()
        {
            self.end_node(peak, self.stored_at(None));
        }
    }
}

fn above(bytes: i64, level: u64) -> u64 {
    u64::try_from(bytes).unwrap_or(0).saturating_sub(level)
}

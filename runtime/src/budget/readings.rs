//! What the allocator says that a call with a budget really takes.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::sys::{self, Device, Storage, StorageId, Thread};
use remat_plan::{Reserve, Reserves};

#[derive(Default)]
pub(super) struct Readings {
    /// The CPU, or else the accelerators that the call uses, whose bytes are added up.
    devices: Vec<Device>,
    /// The CPU's gauge counts for one thread.
    thread: Option<Thread>,
    /// What the gauge would read if the call had nothing.
    base: i64,
    /// The level at [`Self::pause`].
    paused_at: Option<i64>,
    peak: u64,
    /// What forward has besides the values that the planner counts.
    stray: u64,
    /// What backward has held besides values. A node that has not been read keeps its estimate.
    reserves: Reserves,
    node: Option<Node>,
    /// For each weight: its bytes, and the first operator that reads it, by autograd's next sequence number.
    weights: FxHashMap<StorageId, (u64, u64)>,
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
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    pub fn stray(&self) -> u64 {
        self.stray
    }

    /// An accelerator takes the CPU's place. Returns whether it has joined another.
    pub fn add_device(&mut self, device: Device) -> bool {
        if self.devices.iter().all(|known| known.is_cpu()) {
            *self = Self { thread: Some(Thread::current()), ..Self::default() };
        }
        self.base += device.read_gauge().now;
        self.devices.push(device);
        self.devices.len() > 1
    }

    /// An operator reads a weight, while autograd's next sequence number is this.
    pub fn note_weight(&mut self, weight: &Storage, sequence: u64) {
        self.weights.entry(weight.id()).or_insert_with(|| (weight.bytes(), sequence));
    }

    /// Forward is over.
    pub fn expect(&mut self, reserves: Reserves) {
        self.reserves = reserves;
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
        let is_seen =
            self.thread == Some(Thread::current()) || self.devices.iter().any(|it| !it.is_cpu());
        let gauges = self.devices.iter().map(|device| device.read_gauge());
        let start = (-self.base, -self.base);
        is_seen.then(|| gauges.fold(start, |(now, peak), it| (now + it.now, peak + it.peak)))
    }

    /// The call's bytes now, if it is on accelerators. This leaves the gauges alone.
    pub fn on_accelerators(&self) -> u64 {
        let now: i64 = self.devices.iter().map(|device| device.read_allocator(false).now).sum();
        above(now - self.base, 0)
    }

    /// An allocation of this thread's has failed. Returns what the call would have had with it.
    pub fn with_refused(&self) -> u64 {
        self.read().map_or(0, |(_, peak)| above(peak, 0).saturating_add(sys::refused_bytes()))
    }

    fn note_peak(&mut self, peak: i64, stored: u64) {
        self.peak = self.peak.max(above(peak, stored));
    }

    /// In forward, while the planner counts `used` bytes. Returns those that it does not count.
    pub fn between_operators(&mut self, used: u64) -> u64 {
        if let Some((now, peak)) = self.read() {
            self.note_peak(peak, 0);
            self.stray = above(now, used);
        }
        self.stray
    }

    /// Leaves out what an accelerator allocates until [`Self::resume`], such as cuBLAS's workspace.
    /// Reading also restarts the gauge's peak, so that what was just evicted is not taken for a workspace.
    pub fn pause(&mut self) {
        self.paused_at = self.read().map(|(now, _)| now).filter(|_| self.devices != [Device::CPU]);
    }

    pub fn resume(&mut self) {
        if let Some(level) = self.paused_at.take() {
            self.base += self.read().map_or(0, |(now, _)| now - level);
        }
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
                waiting = waiting.min(expected.waiting.saturating_add(self.stray));
                self.base += now - (used + stored + waiting) as i64;
            }
        }
        self.node = Some(Node { pass, index, waiting, used });
        Some(waiting)
    }

    /// Values have come or gone in the middle of a node or an operator, and now take `used` bytes.
    pub fn note_values(&mut self, used: u64) {
        if let Some((_, peak)) = self.read() {
            self.note_peak(peak, self.node.map_or(0, |node| self.stored_at(Some(node.index))));
            self.node = self.node.map(|node| Node { used, ..node });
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

    /// Returns the call's peak, and what backward has held besides values. If a `pass` has just run
    /// the call's last node, that counts too.
    pub fn end_backward(&mut self, pass: Option<u64>) -> (u64, Reserves) {
        if self.node.is_some_and(|node| pass.is_some() && node.pass == pass)
            && let Some((_, peak)) = self.read()
        {
            self.end_node(peak, self.stored_at(None));
        }
        (self.peak, self.reserves.clone())
    }
}

fn above(bytes: i64, level: u64) -> u64 {
    u64::try_from(bytes).unwrap_or(0).saturating_sub(level)
}

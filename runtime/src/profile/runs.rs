//! Every operator that a step has run: when, for which part of the program, and on which values.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Serialize;
use smallvec::SmallVec;

use super::event::{Cost, Kernel};
use super::names::Names;
use super::storages::{Birth, Entry, EntryId, LayerId, NEVER, Origin, Storages};
use crate::sys::{Storage, StorageId, TensorFacts, Thread};
use cranelift_entity::PrimaryMap;
use remat_plan::graph::{Operator, Trait};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Phase {
    #[default]
    Forward,
    Backward,
    Optimiser,
}

impl Phase {
    pub fn word(self) -> &'static str {
        ["forward", "backward", "optimiser"][self as usize]
    }
}

pub(crate) struct Run {
    pub operator: &'static Operator,
    pub phase: Phase,
    pub origin: Origin,
    /// The moment just before it, and the one just after.
    pub begin: usize,
    pub end: usize,
    /// In backward, its node's sequence number. Otherwise autograd's next.
    pub sequence: Option<u64>,
    pub cost: Cost,
    /// The bytes of values that another thread has freed meanwhile, on the accelerators and on the CPU.
    pub lost: [i64; 2],
    pub is_replay: bool,
    pub may_rerun: bool,
    /// Autograd has made a node for it alone.
    pub has_node: bool,
    pub is_taped: bool,
    pub results: SmallVec<[EntryId; 2]>,
    /// The largest trainable weight that it reads, with its bytes.
    pub weight: Option<(u64, StorageId)>,
    pub(super) reads_only_weights: bool,
    pub(super) uses: Range<u32>,
}

impl Run {
    pub fn new(
        operator: &'static Operator,
        in_backward: bool,
        origin: Origin,
        begin: usize,
    ) -> Self {
        Self {
            operator,
            phase: if in_backward { Phase::Backward } else { Phase::Forward },
            origin,
            begin,
            end: NEVER,
            sequence: None,
            cost: Cost::default(),
            lost: [0; 2],
            is_replay: false,
            may_rerun: false,
            has_node: false,
            is_taped: true,
            results: SmallVec::new(),
            weight: None,
            reads_only_weights: false,
            uses: 0..0,
        }
    }
}

/// An input that the step has made.
#[derive(Clone, Copy)]
pub(crate) struct Use {
    pub entry: EntryId,
    pub is_written: bool,
}

#[derive(Default)]
pub(crate) struct Runs {
    pub all: Vec<Run>,
    pub layers: PrimaryMap<LayerId, Arc<str>>,
    pub names: Names,
    /// Autograd has saved something, outside any tape, just before or just after each of these.
    pub save_inputs: Vec<usize>,
    pub save_results: Vec<usize>,
    pub in_backward: bool,
    thread: Option<Thread>,
    /// Those that have not ended, each with its thread.
    running: Vec<(Thread, usize)>,
    uses: Vec<Use>,
    known_layers: FxHashMap<Arc<str>, LayerId>,
    /// The first run with each of the thread's sequence numbers.
    by_sequence: Vec<(u64, Option<usize>)>,
    /// The first of the latest runs without gradients. They are the optimiser's if one writes a weight.
    resting_since: usize,
    is_save_pending: bool,
}

impl Runs {
    pub fn new(thread: Thread, sequence: u64) -> Self {
        Self { thread: Some(thread), by_sequence: vec![(sequence, None)], ..Self::default() }
    }

    pub fn start(&mut self, run: Run) -> usize {
        self.running.push((Thread::current(), self.all.len()));
        self.all.push(run);
        self.all.len() - 1
    }

    /// Where this thread's latest is in `running`.
    fn own(&self) -> Option<usize> {
        self.running.iter().rposition(|&(thread, _)| thread == Thread::current())
    }

    pub fn stop(&mut self) -> Option<usize> {
        Some(self.running.remove(self.own()?).1)
    }

    pub fn uses(&self, run: &Run) -> &[Use] {
        &self.uses[run.uses.start as usize..run.uses.end as usize]
    }

    /// The last one to have begun before a moment.
    pub fn latest_at(&self, moment: usize) -> Option<&Run> {
        self.all[..self.all.partition_point(|run| run.begin < moment)].last()
    }

    /// The run that a node was made for. A view's node gets the next one.
    pub fn of_node(&self, sequence: u64) -> Option<&Run> {
        let index = self.by_sequence.partition_point(|&(next, _)| next <= sequence);
        Some(&self.all[self.by_sequence.get(index)?.1?])
    }

    /// Autograd saves an operator's inputs before its kernel runs, and its results afterwards.
    pub fn note_save(&mut self, sequence: u64) {
        match self.by_sequence.last() {
            Some(&(last, Some(run))) if last == sequence => self.save_results.push(run),
            _ => self.is_save_pending = true,
        }
    }

    fn named_layer(&mut self, facts: &TensorFacts) -> Option<LayerId> {
        let name = self.names.layer(facts.storage()?.id())?;
        let known = self.known_layers.get(name).copied();
        Some(known.unwrap_or_else(|| {
            *self.known_layers.entry(name.clone()).or_insert(self.layers.push(name.clone()))
        }))
    }

    /// `row` is that of the region that the thread is in.
    pub fn begin(
        &mut self,
        storages: &mut Storages,
        kernel: &Kernel<'_>,
        row: Option<u32>,
        moment: usize,
    ) {
        let first = self.uses.len();
        let (mut weight, mut weights, mut writes_weight) = (None, 0, false);
        let mut largest: Option<(u64, StorageId)> = None;
        for (index, facts) in kernel.inputs.iter().enumerate() {
            let is_written = facts.is_among(kernel.written);
            let entry = facts.storage().and_then(|storage| storages.find(storage.id()));
            let (named, is_parameter) = (self.named_layer(facts), (kernel.is_parameter)(index));
            let derived = entry.map(|id| &storages.entries[id]).filter(|entry| entry.is_weight);
            if named.is_some() || is_parameter || derived.is_some() {
                weight = weight.max(Some(named.or(derived.and_then(|entry| entry.origin.layer))));
                weights += 1;
            }
            if (is_parameter || derived.is_some())
                && largest.is_none_or(|(most, _)| facts.bytes() > most)
            {
                largest = facts.storage().map(|storage| (facts.bytes(), storage.id()));
            }
            writes_weight |= is_written && is_parameter;
            if let Some(entry) = entry {
                storages.touch(entry);
                // An empty tensor is known by what fills it.
                let maker = &mut storages.entries[entry].operator;
                if is_written && maker.is_some_and(|maker| maker.is(Trait::Uninitialised)) {
                    *maker = Some(kernel.operator);
                }
                self.uses.push(Use { entry, is_written });
            }
        }

        let node = kernel.node.filter(|node| Some(node.thread) == self.thread);
        let forward = node.and_then(|node| self.of_node(node.sequence?));
        let inputs = self.uses[first..].iter().map(|used| &storages.entries[used.entry]);
        // A node of many operators, as TorchScript makes, is placed by the saved values that it reads.
        let newest = inputs.max_by_key(|entry| (entry.birth != Birth::Backward, entry.born));
        let own = forward.filter(|run| run.has_node).map(|run| run.origin.layer);
        let origin = Origin {
            row: forward
                .map_or(row.or(kernel.node.and(newest).and_then(|it| it.origin.row)), |run| {
                    run.origin.row
                }),
            layer: own.or(weight).unwrap_or(newest.and_then(|entry| entry.origin.layer)),
        };

        let id = self.start(Run {
            sequence: kernel.node.map_or(Some(kernel.sequence), |node| node.sequence),
            may_rerun: kernel.may_rerun,
            has_node: kernel.has_node,
            is_taped: kernel.is_taped,
            weight: largest,
            reads_only_weights: weights > 0 && weights == kernel.inputs.len(),
            uses: first as u32..self.uses.len() as u32,
            ..Run::new(kernel.operator, kernel.node.is_some(), origin, moment)
        });
        if Some(kernel.thread) == self.thread {
            if self.by_sequence.last().is_none_or(|&(last, _)| last < kernel.sequence) {
                self.by_sequence.push((kernel.sequence, Some(id)));
            }
            self.save_inputs.extend(std::mem::take(&mut self.is_save_pending).then_some(id));
        }
        let is_resting = !kernel.has_gradients && kernel.node.is_none();
        if is_resting && writes_weight {
            self.all[self.resting_since..].iter_mut().for_each(|run| run.phase = Phase::Optimiser);
        }
        if !is_resting || writes_weight {
            self.resting_since = self.all.len();
        }
    }

    /// The operator has allocated or resized this tensor's storage.
    pub fn add_result(&mut self, storages: &mut Storages, facts: &TensorFacts) {
        let Some((own, storage)) = self.own().zip(facts.storage()) else { return };
        let run = &mut self.all[self.running[own].1];
        let birth = if run.phase == Phase::Backward { Birth::Backward } else { Birth::Program };
        let entry = Entry {
            operator: Some(run.operator),
            form: Some(storages.form(facts.shape(), facts.kind())),
            origin: run.origin,
            is_weight: run.reads_only_weights,
            ..Entry::new(&storage, birth, run.begin + 1)
        };
        run.results.push(storages.add(&storage, entry));
    }

    /// A replay has made `storage`, which forward had as `original`.
    pub fn add_replayed(
        &self,
        storages: &mut Storages,
        storage: &Storage,
        original: Option<EntryId>,
    ) {
        let Some(run) = self.own().map(|own| &self.all[self.running[own].1]) else { return };
        let original = original.and_then(|entry| storages.entries.get(entry));
        let entry = Entry {
            operator: original.map_or(Some(run.operator), |entry| entry.operator),
            form: original.and_then(|entry| entry.form),
            origin: run.origin,
            ..Entry::new(storage, Birth::Replay, run.begin + 1)
        };
        storages.add(storage, entry);
    }
}

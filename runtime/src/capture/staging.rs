//! Buffers on the CPU that a program fills again and again from tensors that it keeps, as with weights
//! that are staged for each layer. A tape makes their contents again from the source, and copies none.
//!
//! What is remembered here is only a hint: the bytes are compared before a tape relies on it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use remat_plan::graph::{Operator, Rates, ScopeId, Trait, View};

use crate::lock::lock;
use crate::sys::{Invocation, Storage, StorageId, TensorFacts, WeakStorage};
use crate::tape::{Recipe, Recorded, SlotId, State};

/// A smaller buffer is simply copied.
const LEAST_BYTES: u64 = 16 << 10;
const MOST_BUFFERS: usize = 64;

/// The latest copy into a buffer.
struct Filling {
    operator: &'static Operator,
    source: WeakStorage,
    view: View,
}

/// Those that a tape has had to copy, newest first.
static BUFFERS: Mutex<VecDeque<(WeakStorage, Option<Arc<Filling>>)>> = Mutex::new(VecDeque::new());
static IS_ANY: AtomicBool = AtomicBool::new(false);

/// A storage is about to change while a tape needs its contents. Returns whether it could be such a buffer.
pub(super) fn note_overwritten(storage: &Storage) -> bool {
    if storage.bytes() < LEAST_BYTES || !storage.device().is_cpu() {
        return false;
    }
    let (buffer, mut buffers) = (storage.downgrade(), lock(&BUFFERS));
    if buffers.iter().all(|(known, _)| known.id() != storage.id()) {
        buffers.push_front((buffer, None));
    }
    let oldest = (buffers.len() > MOST_BUFFERS).then(|| buffers.pop_back());
    drop((buffers, oldest));
    IS_ANY.store(true, Ordering::Relaxed);
    true
}

fn is_plain(facts: &TensorFacts) -> bool {
    facts.device().is_cpu() && !facts.is_borrowed() && facts.bytes() >= LEAST_BYTES
}

/// What an operator is about to put into which storage, if it copies one run of bytes over all of that.
fn filling_of(invocation: &Invocation<'_>) -> Option<(StorageId, Filling)> {
    let (operator, [target, source]) = (invocation.operator(), invocation.inputs()) else {
        return None;
    };
    let is_copy = operator.is(Trait::Overwrites) && is_plain(target) && is_plain(source);
    let view = source
        .view()
        .filter(|it| is_copy && it.strides.is_empty() && it.run == target.storage_bytes())?;
    Some((
        target.storage()?.id(),
        Filling { operator, source: source.storage()?.downgrade(), view },
    ))
}

/// An operator that writes is about to run.
pub(super) fn note_write(invocation: &Invocation<'_>) {
    let filling = IS_ANY.load(Ordering::Relaxed).then(|| filling_of(invocation)).flatten();
    let Some((target, filling)) = filling else { return };
    let (mut filling, mut buffers) = (Some(Arc::new(filling)), lock(&BUFFERS));
    if let Some((_, latest)) = buffers.iter_mut().find(|(buffer, _)| buffer.id() == target) {
        std::mem::swap(latest, &mut filling);
    }
    drop((buffers, filling));
}

/// An operator is about to read a slot. If that is a buffer with a source's bytes, its value gets a producer.
pub(super) fn recognise(
    state: &mut State,
    (slot, facts, storage): (SlotId, &TensorFacts, &Storage),
    (scope, sequence): (ScopeId, u64),
) -> Option<()> {
    let old = &state.graph[state.slots[slot].current];
    if !IS_ANY.load(Ordering::Relaxed)
        || old.producer.is_some()
        || old.is_needed()
        || !is_plain(facts)
    {
        return None;
    }
    let filling = lock(&BUFFERS).iter().find(|(it, _)| it.id() == storage.id())?.1.clone()?;
    let Filling { operator, view, .. } = &*filling;
    let source = filling.source.upgrade().filter(|it| it.id() != storage.id())?;
    let stream = state.streams.or_current(facts.device()).ok()?;
    let source_slot =
        source.has_at(view.start, storage).then(|| state.slot_for(&source, scope))??;

    let input = state.slots[source_slot].current;
    let op = state.graph.add_op(&[input], scope, sequence);
    let recipe = Some((Recipe::Bytes(view.start..view.end()), stream));
    state.calls.push(Recorded { recipe, operator, written: Default::default(), flops: 0 });
    state.graph.set_cost(op, Rates::of_cpu(1).cost(operator, 0, 2 * view.run, false), 0);
    state.slots.watch(source_slot, &source);
    state.hold(input, &source);
    state.notes[input].footprint.add(view.clone());

    let value = state.graph.add_output(op, view.run, None);
    state.notes.push(state.notes[state.slots[slot].current].successor(scope));
    state.notes[value].is_staged = true;
    state.succeed(slot, value, storage);
    state.edit(|graph, unneeded| graph.release_op(op, unneeded));
    Some(())
}

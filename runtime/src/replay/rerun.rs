//! Runs one recorded operator again.

use smallvec::SmallVec;

use crate::budget::ALWAYS_HUGE_BYTES;
use crate::check::{Suspect, Trial, choices_have_differed};
use remat_plan::graph::{OpId, Trait, ValueId};

use crate::profile::{Cost, Entered, EntryId, Event, warn_once};
use crate::sys::{self, Failure, Placed, Results, Storage};
use crate::tape::Source;
use crate::tape::{Locked, Recipe, State};

pub(crate) const FREED: &str = "an input's memory has been freed by resizing its storage; refill it before backward \
                     comes to the region, or put the operator in #[exclude]";

/// Why a schedule has been cut short.
pub(super) enum Stop {
    /// A value is not where it was expected, since a move has failed or another thread has been at work.
    Stale,
    Failed(Failure),
}

/// A result that is wanted.
struct Product {
    value: ValueId,
    /// The input that it is written over, or else which of the results it is.
    origin: Result<ValueId, usize>,
    bytes: u64,
    entry: Option<EntryId>,
}

/// A value that it reads.
#[derive(Clone)]
struct Input {
    value: ValueId,
    bytes: u64,
    source: Source,
}

type Inputs = SmallVec<[Placed; 4]>;
/// The values that it writes over, each with its position among the inputs.
type Targets = SmallVec<[(ValueId, usize); 2]>;

/// All that is needed to run an operator with no lock held.
struct Job {
    recipe: Recipe,
    trial: Trial,
    written: SmallVec<[ValueId; 2]>,
    sequence: u64,
}

pub(super) fn rerun(
    locked: &mut Locked,
    op: OpId,
    consumes: Option<ValueId>,
    sequence: u64,
) -> Result<(), Stop> {
    make_way(locked, op);
    let state = &mut **locked;
    let recorded = &state.calls[op];
    // The last node that needed it may have gone meanwhile.
    let Some((recipe, stream)) = recorded.recipe.clone() else { return Ok(()) };
    let (operator, flops) = (recorded.operator, recorded.flops);
    let consumes = consumes.filter(|&old| state.graph[old].producer.is_some());
    let Entered { spec, account } = state.scopes[state.graph[op].scope].clone();
    let suspect =
        Suspect { operator, device: stream.device, region: spec, is_verified: state.verify };
    // A rescue has to know at once, since it can still copy the input instead.
    let trial =
        Trial { suspect, stream, pass: sys::current_pass().filter(|_| sequence < u64::MAX) };
    let job = Job { recipe, trial, written: recorded.written.clone(), sequence };
    let mut sources = SmallVec::<[Input; 4]>::new();
    for value in SmallVec::<[ValueId; 4]>::from_iter(state.graph.inputs(op)) {
        let is_resized = |storage| state.is_resized(value, storage);
        if state.places.resident(value).is_some_and(is_resized) {
            state.free(value);
        }
        if state.notes[value].has_unchecked_readers
            && state.original(value).is_some_and(|storage| state.is_emptied(value, &storage))
        {
            return Err(Stop::Failed(
                format!("cannot recompute {}: {FREED}", operator.name).into(),
            ));
        }
        let source = state.places.source(value).ok_or(Stop::Stale)?;
        sources.push(Input { value, bytes: state.graph[value].bytes, source });
    }
    let products: SmallVec<[Product; 2]> =
        state.graph.products(op).map(|value| product(state, value)).collect();
    state.turn.reading.extend(sources.iter().filter_map(|input| input.source.id()));
    // Its bytes are the result's from now on, and the report has them until then.
    let consumed = consumes.and_then(|old| state.places.charge(old));
    if let Some(old) = consumes {
        state.free(old);
    }

    let had_differed = choices_have_differed();
    let original = products.first().and_then(|product| product.entry);
    let in_backward = sequence < u64::MAX || sys::current_pass().is_some();
    account.emit(Event::Replaying { operator, flops, original, in_backward });
    let made = locked.unlocked(|| stream.run(|| job.run(sources, consumes, &products)));
    for (storage, product) in made.iter().flatten().zip(&products) {
        account.emit(Event::Replayed(storage, product.entry));
    }
    account.emit(Event::Ended(Cost::default()));
    drop(consumed);
    locked.turn.reading.clear();
    locked.notify();

    let state = &mut **locked;
    if !had_differed && choices_have_differed() {
        warn_of_other_kernels(state.root());
    }
    let explain = |cause: &str| format!("cannot recompute {}: {cause}", operator.name);
    let made = made.map_err(|cause| Stop::Failed(cause.explain(explain)))?;
    for (product, storage) in products.into_iter().zip(made) {
        state.put_replayed(product.value, storage);
    }
    Ok(())
}

/// Has a range cleared for a huge result now, while the operator's inputs can still move.
fn make_way(locked: &mut Locked, op: OpId) -> Option<()> {
    let State { graph, calls, budget, .. } = &**locked;
    let stream = budget.as_ref().and(calls[op].recipe.as_ref())?.1;
    let new = graph[op].outputs().filter(|&value| graph[value].overwrites.is_none());
    let bytes = new.map(|value| graph[value].bytes).max().filter(|&it| it >= ALWAYS_HUGE_BYTES)?;
    locked.unlocked(|| stream.cache_block(bytes));
    Some(())
}

fn product(state: &State, value: ValueId) -> Product {
    let (facts, note) = (&state.graph[value], &state.notes[value]);
    let origin = facts.overwrites.ok_or(note.result);
    Product { value, origin, bytes: facts.bytes, entry: note.entry }
}

fn warn_of_other_kernels(Entered { spec, account }: &Entered) {
    warn_once("kernels", account, || {
        format!(
            "cuDNN chose another kernel in a replay of {spec}, because backward ran on another thread \
             than forward or memory ran out; the results of convolutions are kept from now on"
        )
    });
}

impl Job {
    fn run(
        &self,
        sources: SmallVec<[Input; 4]>,
        consumes: Option<ValueId>,
        products: &[Product],
    ) -> Result<SmallVec<[Storage; 2]>, Failure> {
        if let Recipe::Call(call, check) = &self.recipe {
            let inputs = || self.fetch(sources.clone(), None).map(|(inputs, _)| inputs);
            check.rehearse(call, inputs, &self.trial)?;
        }
        let (mut inputs, targets) = self.fetch(sources, consumes)?;
        let count = products
            .iter()
            .filter_map(|product| product.origin.err())
            .max()
            .map_or(0, |last| last + 1);
        let mut results = self.launch(&mut inputs, count)?;
        let take = |product: &Product| {
            let storage = match product.origin {
                Ok(old) => position(&targets, old).map(|at| inputs[at].storage.clone()),
                Err(index) => results[index].take(),
            };
            let storage = storage.filter(|storage| storage.bytes() >= product.bytes);
            let storage = storage.ok_or("its result is smaller than in forward")?;
            let Suspect { operator, is_verified, .. } = self.trial.suspect;
            if is_verified && operator.is(Trait::Uninitialised) {
                storage.clear()?;
            }
            Ok(storage)
        };
        products.iter().map(take).collect()
    }

    /// The operator writes to the value that it `consumes` itself, and to copies of any others.
    fn fetch(
        &self,
        sources: SmallVec<[Input; 4]>,
        consumes: Option<ValueId>,
    ) -> Result<(Inputs, Targets), Failure> {
        let (mut inputs, mut targets) = (Inputs::new(), Targets::new());
        for input in sources {
            let value = input.value;
            let placed = match position(&targets, value) {
                Some(earlier) => inputs[earlier].storage.clone().into(),
                None if self.written.contains(&value) => {
                    targets.push((value, inputs.len()));
                    self.target(input, consumes == Some(value))?.into()
                }
                None => self.input(input)?,
            };
            inputs.push(placed);
        }
        Ok((inputs, targets))
    }

    fn input(&self, Input { bytes, source, .. }: Input) -> Result<Placed, Failure> {
        let (is_private, stream) = (source.is_private, self.trial.stream);
        let placed = source.fetch_whole(self.sequence, bytes)?;
        let Placed { storage, shift } = placed.ok_or(FREED)?;
        if storage.device() == stream.device {
            // It may have been allocated on another stream, and may be freed straight after this.
            storage.note_use_on(stream)?;
        }
        Ok(Placed { storage: if is_private { storage } else { storage.unwatched()? }, shift })
    }

    /// A storage with an input's value that the operator may write to.
    fn target(&self, input: Input, is_consumed: bool) -> Result<Storage, Failure> {
        let is_own = input.source.is_private && is_consumed;
        let storage = self.input(input)?.storage;
        match &self.recipe {
            _ if is_own && storage.owns_memory() => Ok(storage),
            Recipe::Bits(_) => Storage::allocate(storage.device(), storage.bytes()),
            Recipe::Call(..) | Recipe::Bytes(_) => storage.duplicate(0..storage.bytes()),
        }
    }

    fn launch(&self, inputs: &mut [Placed], count: usize) -> Result<Results, Failure> {
        let results = match &self.recipe {
            Recipe::Call(call, check) => check.replay(call, inputs, count, &self.trial)?,
            Recipe::Bits(bits) => {
                bits.0.unpack(&mut inputs[0].storage);
                Results::new()
            }
            Recipe::Bytes(range) => {
                let Placed { storage, shift } = &inputs[0];
                let copy = Storage::allocate(storage.device(), range.end - range.start)?;
                copy.copy_from(0, storage, range.start - shift..range.end - shift)?;
                Results::from_iter([Some(copy)])
            }
        };
        // The program may refill pinned memory as soon as forward's copy of it is over.
        let stream = self.trial.stream;
        if !stream.device.is_cpu() && inputs.iter().any(|input| input.storage.is_pinned()) {
            stream.synchronize()?;
        }
        Ok(results)
    }
}

fn position(targets: &Targets, value: ValueId) -> Option<usize> {
    targets.iter().find(|(old, _)| *old == value).map(|&(_, at)| at)
}

//! Runs one recorded operator again.

use smallvec::SmallVec;

use crate::graph::{Family, OpId, Operator, Trait, ValueId};
use crate::plan::Place;
use crate::report::{EntryId, Event, Rerun, warn_once};
use crate::residency::Source;
use crate::sys::{self, Failure, Placed, Results, Storage, Stream};
use crate::tape::{Entered, Locked, Recipe, State, choices_have_differed};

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
    /// Under `verify`: forward's checksum, unless it has bytes that are not defined.
    checksum: Option<Option<u64>>,
}

/// All that is needed to run an operator with no lock held.
struct Job {
    operator: &'static Operator,
    recipe: Recipe,
    stream: Stream,
    written: SmallVec<[ValueId; 2]>,
    consumes: Option<ValueId>,
    sequence: u64,
}

pub(super) fn rerun(
    locked: &mut Locked,
    op: OpId,
    consumes: Option<ValueId>,
    sequence: u64,
) -> Result<(), Stop> {
    let state = &mut **locked;
    let recorded = &state.calls[op];
    // The last node that needed it may have gone meanwhile.
    let Some((recipe, stream)) = recorded.recipe.clone() else { return Ok(()) };
    let (operator, flops) = (recorded.operator, recorded.flops);
    let consumes = consumes.filter(|&old| state.graph[old].producer.is_some());
    let job =
        Job { operator, recipe, stream, written: recorded.written.clone(), consumes, sequence };
    let mut sources = SmallVec::<[(ValueId, Source); 4]>::new();
    for value in state.graph.inputs(op) {
        if let Some(original) = state.original(value) {
            let failure = |cause| format!("cannot recompute {}: {cause}", operator.name);
            state.check_memory(value, &original).map_err(|cause| Stop::Failed(failure(cause)))?;
        }
        sources.push((value, state.residency.source(value).ok_or(Stop::Stale)?));
    }
    let products: SmallVec<[Product; 2]> =
        state.graph.products(op).map(|value| product(state, value)).collect();
    state.turn.reading.extend(sources.iter().filter_map(|(_, source)| source.id()));
    // Its bytes are the result's from now on, and the report has them until then.
    let consumed = consumes.and_then(|old| state.residency.charge(old).cloned());
    consumes.inspect(|&old| state.residency.release(old));

    let had_differed = choices_have_differed();
    let account = locked.scopes[locked.graph[op].scope].account.clone();
    let run = account.as_ref().and_then(|account| {
        let original = products.first().and_then(|product| product.entry);
        let in_backward = sequence < u64::MAX || sys::current_pass().is_some();
        account.begin_replay(Rerun { operator, original, in_backward })
    });
    let made = locked.unlocked(|| stream.run(|| job.run(sources, &products)));
    if let Some((account, run)) = account.as_ref().zip(run) {
        account.end_replay(run, made.iter().flatten().zip(products.iter().map(|it| it.entry)));
        let is_matmul = matches!(operator.family, Family::Matmul | Family::Conv);
        account.emit(Event::Reran { is_matmul, flops });
    }
    drop(consumed);
    locked.turn.reading.clear();
    locked.notify();

    let state = &mut **locked;
    if !had_differed && choices_have_differed() {
        warn_of_other_kernels(state.root());
    }
    let made =
        made.map_err(|cause| Stop::Failed(format!("cannot recompute {}: {cause}", operator.name)))?;
    for (Product { value, .. }, storage) in products.into_iter().zip(made) {
        let facts = &state.graph[value];
        if facts.is_needed()
            && facts.producer.is_some()
            && state.residency.place(value) != Place::Resident
        {
            let charge =
                state.account(value).and_then(|account| account.recompute(storage.bytes()));
            state.residency.put(value, storage, charge);
        }
    }
    Ok(())
}

fn product(state: &State, value: ValueId) -> Product {
    let (facts, note) = (&state.graph[value], &state.notes[value]);
    let checksum = (state.verify || note.checksum.is_some()).then_some(note.checksum);
    let origin = facts.overwrites.ok_or(note.result);
    Product { value, origin, bytes: facts.bytes, entry: note.entry, checksum }
}

fn warn_of_other_kernels(Entered { spec, account }: &Entered) {
    warn_once("kernels", account.as_ref(), || {
        format!(
            "cuDNN chose another kernel in a replay of {spec}, because backward ran on another thread \
             than forward or memory ran out; the results of convolutions are kept from now on"
        )
    });
}

/// The checksum of a result that has just been made, if all its bytes are defined.
pub(crate) fn checksum(
    operator: &Operator,
    storage: &Storage,
    is_defined: bool,
) -> Result<Option<u64>, Failure> {
    if operator.is(Trait::Uninitialised) {
        storage.clear()?;
    }
    is_defined.then(|| storage.checksum()).transpose()
}

impl Job {
    fn run(
        &self,
        sources: SmallVec<[(ValueId, Source); 4]>,
        products: &[Product],
    ) -> Result<SmallVec<[Storage; 2]>, Failure> {
        let mut inputs = SmallVec::<[Placed; 4]>::new();
        let mut targets = SmallVec::<[(ValueId, usize); 2]>::new();
        let target = |targets: &[(ValueId, usize)], value| {
            targets.iter().find(|(old, _)| *old == value).map(|&(_, at)| at)
        };
        for (value, source) in sources {
            let input = match target(&targets, value) {
                Some(earlier) => inputs[earlier].storage.clone().into(),
                None if self.written.contains(&value) => {
                    targets.push((value, inputs.len()));
                    self.target(value, source)?.into()
                }
                None => self.input(source)?,
            };
            inputs.push(input);
        }
        let count = products
            .iter()
            .filter_map(|product| product.origin.err())
            .max()
            .map_or(0, |last| last + 1);
        let mut results = self.launch(&mut inputs, count)?;
        let take = |product: &Product| {
            let storage = match product.origin {
                Ok(old) => target(&targets, old).map(|at| inputs[at].storage.clone()),
                Err(index) => results[index].take(),
            };
            let storage = storage.filter(|storage| storage.bytes() >= product.bytes);
            self.verify(product, storage.ok_or("its result is smaller than in forward")?)
        };
        products.iter().map(take).collect()
    }

    fn input(&self, source: Source) -> Result<Placed, Failure> {
        let is_private = source.is_private;
        let Placed { storage, shift } = source.fetch(self.sequence)?;
        if storage.device() == self.stream.device {
            // It may have been allocated on another stream, and may be freed straight after this.
            storage.note_use_on(self.stream)?;
        }
        Ok(Placed { storage: if is_private { storage } else { storage.unwatched()? }, shift })
    }

    /// A storage with an input's value that the operator may write to.
    fn target(&self, value: ValueId, source: Source) -> Result<Storage, Failure> {
        let is_own = source.is_private && self.consumes == Some(value);
        let storage = self.input(source)?.storage;
        match &self.recipe {
            _ if is_own && storage.owns_memory() => Ok(storage),
            Recipe::Bits(_) => Storage::allocate(storage.device(), storage.bytes()),
            Recipe::Call(..) => storage.duplicate(0..storage.bytes()),
        }
    }

    fn launch(&self, inputs: &mut [Placed], count: usize) -> Result<Results, Failure> {
        let results = match &self.recipe {
            Recipe::Call(call, None) => call.replay(inputs, count)?,
            Recipe::Call(call, Some(choice)) => {
                choice.repeat(self.stream, || call.replay(inputs, count))?
            }
            Recipe::Bits(bits) => {
                bits.0.unpack(&mut inputs[0].storage);
                Results::new()
            }
        };
        // The program may refill pinned memory as soon as forward's copy of it is over.
        if !self.stream.device.is_cpu() && inputs.iter().any(|input| input.storage.is_pinned()) {
            self.stream.synchronize()?;
        }
        Ok(results)
    }

    fn verify(&self, product: &Product, storage: Storage) -> Result<Storage, Failure> {
        match product.checksum {
            Some(expected) if checksum(self.operator, &storage, expected.is_some())? != expected => {
                Err("`verify` found that its result differs from forward's; an input was written through a \
                     pointer taken earlier, or its kernel is not deterministic; put it in #[exclude]"
                    .into())
            }
            _ => Ok(storage),
        }
    }
}

//! What forward leaves for a replay to be checked against.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use smallvec::SmallVec;

use super::choice::Choice;
use super::findings::Cause;
use super::kinds::Kind;
use super::pending::Trial;
use crate::sys::{Call, Failure, Fingerprint, Outcome, Placed, Results, Side, TensorFacts};
use remat_plan::graph::{Family, Operator};

/// What a tape knows of a call's tensors.
pub(crate) struct Operands<'a> {
    /// The positions of the held inputs that could change unseen.
    pub held: &'a [u32],
    /// So many of its first results have no element that is left undefined.
    pub defined_results: usize,
    /// Whether a change of any input would show in those.
    pub are_results_whole: bool,
}

/// How much a region's results are checked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rigour {
    /// Only while their kinds are new: it has a budget that has had room so far, and may replay nothing.
    Light,
    Usual,
    /// The policy has `verify`.
    Full,
}

/// The tensors of a call that a fingerprint is of.
#[derive(Default)]
struct Subject {
    inputs: SmallVec<[u32; 4]>,
    /// So many of the first.
    results: usize,
}

struct Expectation {
    subject: Subject,
    fingerprint: Fingerprint,
    cause: Cause,
    choice: Option<Choice>,
}

#[derive(Clone)]
pub(crate) struct Check {
    kind: &'static Kind,
    defined_results: usize,
    expected: Option<Arc<Expectation>>,
}

impl Check {
    /// For a call that has just run.
    pub fn new(
        (operator, call): (&'static Operator, &Call),
        outcome: &Outcome<'_>,
        Operands { held, defined_results, are_results_whole }: Operands<'_>,
        rigour: Rigour,
    ) -> Result<Self, Failure> {
        let (device, results) = (outcome.stream().device, &outcome.outputs()[..defined_results]);
        let bytes: u64 = results.iter().map(TensorFacts::bytes).sum();
        // Kernels are chosen by size too.
        let size = (bytes + outcome.input_storage_bytes()).checked_ilog2().map(|bits| bits / 2);
        let element = results.first().map(TensorFacts::type_number);
        let kind = Kind::of((std::ptr::from_ref(operator), call.settings(), device, element, size));
        let is_chosen = operator.family == Family::Conv && !device.is_cpu();
        if is_chosen && defined_results == 0 {
            return Err("another kernel could not be told from forward's".into());
        }
        let is_due = kind.is_due(device.is_cpu(), rigour == Rigour::Usual)
            || rigour == Rigour::Full
            || is_chosen;
        if held.is_empty() && !is_due {
            return Ok(Self { kind, defined_results, expected: None });
        }

        // An accelerator may still be filling pinned memory, so the host cannot read that.
        let readable = |facts: &TensorFacts| {
            let is_pinned = || facts.storage().is_some_and(|storage| storage.is_pinned());
            (facts.device() == device || !is_pinned()).then(|| facts.bytes())
        };
        let sizes: SmallVec<[_; 4]> =
            held.iter().map(|&at| outcome.input(at as usize, readable)).collect();
        let are_results_smaller =
            sizes.iter().copied().sum::<Option<u64>>().is_none_or(|it| bytes <= it);
        let mut subject = Subject::default();
        if is_due || (are_results_whole && are_results_smaller) {
            subject.results = defined_results;
        }
        if subject.results == 0 || !are_results_whole {
            subject
                .inputs
                .extend(held.iter().zip(sizes).filter_map(|(&at, size)| size.map(|_| at)));
        }

        let mut fingerprint = Fingerprint::default();
        for &at in &subject.inputs {
            outcome.input(at as usize, |facts| fingerprint.add(facts))?;
        }
        results[..subject.results].iter().try_for_each(|facts| fingerprint.add(facts))?;
        let cause = match (held.is_empty(), subject.results) {
            (true, _) => Cause::Kernel,
            (false, 0) => Cause::Input,
            (false, _) => Cause::Either,
        };
        let choice = is_chosen.then(|| Choice::now(device));
        let expected = Arc::new(Expectation { subject, fingerprint, cause, choice });
        Ok(Self { kind, defined_results, expected: Some(expected) })
    }

    /// Whether its kernel is chosen for each thread, so that a replay should run on forward's.
    pub fn is_bound_to_its_thread(&self) -> bool {
        self.expected.as_ref().is_some_and(|expected| expected.choice.is_some())
    }

    /// If no replay of its kind has been checked, and this one would not be: runs it twice, each time
    /// on new `inputs`, and compares the two. A budget may first replay an operator long after it was new.
    pub fn rehearse<Inputs: AsRef<[Placed]>>(
        &self,
        call: &Call,
        inputs: impl Fn() -> Result<Inputs, Failure>,
        trial: &Trial,
    ) -> Result<(), Failure> {
        if self.defined_results == 0 || self.kind.is_tried.load(Ordering::Relaxed) {
            return Ok(());
        }
        if self.expected.as_ref().is_none_or(|expected| expected.subject.results == 0) {
            let subject = Subject { results: self.defined_results, ..Subject::default() };
            let run = || subject.replay(call, inputs()?.as_ref(), 0).map(|(_, it)| it);
            trial.compare([&run()?, &run()?], Cause::Kernel)?;
        }
        self.kind.is_tried.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Runs it again, and returns its first `count` results.
    pub fn replay(
        &self,
        call: &Call,
        inputs: &[Placed],
        count: usize,
        trial: &Trial,
    ) -> Result<Results, Failure> {
        let Some(expected) = &self.expected else { return call.replay(inputs, count, None) };
        let run = || expected.subject.replay(call, inputs, count);
        if expected.choice.as_ref().is_some_and(|choice| !choice.still_holds(trial.stream.device)) {
            return Choice::search(trial.stream, &expected.fingerprint, run)?.ok_or_else(|| {
                format!("{}; or {}", Choice::NOT_FOUND, trial.suspect.differs(expected.cause))
                    .into()
            });
        }
        let (results, fingerprint) = run()?;
        trial.compare([&expected.fingerprint, &fingerprint], expected.cause)?;
        Ok(results)
    }
}

impl Subject {
    fn replay(
        &self,
        call: &Call,
        inputs: &[Placed],
        count: usize,
    ) -> Result<(Results, Fingerprint), Failure> {
        let (mut fingerprint, mut added) = (Fingerprint::default(), Ok(()));
        let mut add = |side, at: usize, facts: &TensorFacts| {
            let is_wanted = match side {
                Side::Input => self.inputs.binary_search(&(at as u32)).is_ok(),
                Side::Result => at < self.results,
            };
            if is_wanted && added.is_ok() {
                added = fingerprint.add(facts);
            }
        };
        let results = call.replay(inputs, count, Some(&mut add))?;
        added.map(|()| (results, fingerprint))
    }
}

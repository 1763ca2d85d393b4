//! One overload of an operator, as its schema and the table describe it.

use std::fmt;

use super::reason::Reason;
use super::table::{FUSED_DROPOUT, Family, GENERATOR_OVERLOADS, Trait, Traits};

/// What libtorch says about one overload of an operator.
#[derive(Default)]
pub struct Schema {
    pub name: String,
    pub overload: String,
    pub arguments: Vec<Argument>,
    /// Whether it returns a tensor that is not one of its arguments.
    pub makes_tensors: bool,
    /// Tagged core, pointwise or reduction: operators whose schemas PyTorch tests.
    pub is_standard: bool,
    pub is_pointwise: bool,
    pub is_seeded: bool,
    pub has_dynamic_shape: bool,
    pub changes_only_geometry: bool,
    pub may_write_undeclared: bool,
}

pub struct Argument {
    pub name: String,
    pub is_written: bool,
    pub is_generator: bool,
}

/// Where an operator's random numbers come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Draws {
    Nothing,
    /// From the generator that it is given.
    Argument,
    /// From the default generator, but this sibling overload takes one.
    Sibling(&'static str),
    /// From the default generator, but on some devices this operator has the same kernel and takes one.
    FusedDropout(&'static str),
    /// From the default generator, with no way to pass another.
    Shared,
}

/// The settings that make kernels repeat their bits.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Determinism {
    pub algorithms: bool,
    pub scans: bool,
    pub convolutions: bool,
    pub is_single_threaded: bool,
}

pub struct Operator {
    pub name: String,
    overload: String,
    traits: Traits,
    pub family: Family,
    /// Why it never runs again, if it must not.
    pub refusal: Option<Reason>,
    pub draws: Draws,
    pub makes_tensors: bool,
    pub reads_only_geometry: bool,
    /// It is known to write only to the arguments in `written`.
    pub is_trusted: bool,
    pub is_pointwise: bool,
    /// If it has no tensor to go by: the argument that says how large its result is.
    pub(super) size_argument: Option<usize>,
    /// One bit for each argument that it writes to.
    written: u64,
    /// A flag that switches the writes off when it is false.
    writes_if: Option<usize>,
    /// Arguments that switch the randomness off, each with the number that does so.
    draws_unless: Vec<(usize, f64)>,
    accumulates_if: Option<usize>,
    transposed_if: Option<usize>,
    sparse_if: Option<usize>,
}

impl Operator {
    pub fn new(schema: Schema) -> Self {
        let overload = if schema.overload.is_empty() { "default" } else { &schema.overload };
        let own_name = schema.name.strip_prefix("aten::");
        let traits = own_name
            .map_or_else(|| Traits::of_foreign(&schema.name), |name| Traits::of(name, overload));
        let (family, is) = (traits.family(), |wanted| traits.has(wanted));
        let position = |name: &str| schema.arguments.iter().position(|a| a.name == name);

        let refusal = if own_name.is_none() {
            Some(Reason::Foreign)
        } else if (schema.has_dynamic_shape || is(Trait::Counts))
            && !is(Trait::Indexes)
            && !is(Trait::Chooses)
        {
            Some(Reason::Steers)
        } else if is(Trait::Stateful)
            || schema.may_write_undeclared
            || is(Trait::MayAlias)
            || schema.changes_only_geometry
        {
            Some(Reason::Stateful)
        } else {
            None
        };
        let is_written = |argument: &Argument| {
            argument.is_written
                || (is(Trait::UpdatesStatistics) && argument.name.starts_with("running_"))
                || (is(Trait::WritesNoise) && argument.name == "noise")
        };
        let written = (schema.arguments.iter().take(64).enumerate())
            .filter(|(_, argument)| is_written(argument))
            .fold(0, |bits, (index, _)| bits | 1 << index);
        let sibling = GENERATOR_OVERLOADS.iter().find(|(plain, _)| *plain == overload);
        let draws = match sibling {
            _ if schema.arguments.iter().any(|argument| argument.is_generator) => Draws::Argument,
            _ if !schema.is_seeded => Draws::Nothing,
            _ if is(Trait::Dropout) => Draws::FusedDropout(FUSED_DROPOUT),
            Some((_, sibling)) if is(Trait::RandomFactory) => Draws::Sibling(sibling),
            _ => Draws::Shared,
        };
        let certain: &[_] =
            if is(Trait::Dropout) { &[("p", 1.0), ("train", 0.0)] } else { &[("dropout_p", 0.0)] };
        let is_known = schema.is_standard || family != Family::Other || is(Trait::Trusted);
        Self {
            traits,
            family,
            refusal,
            draws,
            makes_tensors: schema.makes_tensors && !is(Trait::UndeclaredView),
            reads_only_geometry: is(Trait::ReadsGeometry) && !overload.starts_with("Tensor"),
            is_trusted: own_name.is_some() && is_known,
            is_pointwise: schema.is_pointwise,
            size_argument: ["size", "n", "steps"].into_iter().find_map(position),
            written,
            writes_if: position("training").filter(|_| is(Trait::UpdatesStatistics)),
            draws_unless: certain
                .iter()
                .filter_map(|&(name, number)| Some((position(name)?, number)))
                .collect(),
            accumulates_if: position("accumulate").filter(|_| is(Trait::PutsAtIndices)),
            transposed_if: position("transposed"),
            sparse_if: position("sparse").filter(|_| is(Trait::LooksUp)),
            overload: overload.to_owned(),
            name: schema.name,
        }
    }

    pub fn is(&self, wanted: Trait) -> bool {
        self.traits.has(wanted)
    }

    /// Whether a selector's `aten::NAME` or `aten::NAME.OVERLOAD` means this operator.
    pub fn is_called(&self, name: &str) -> bool {
        let (name, overload) = name.split_once('.').map_or((name, None), |(a, b)| (a, Some(b)));
        (self.name == name || self.name.strip_prefix("aten::") == Some(name))
            && overload.is_none_or(|overload| overload == self.overload)
    }

    /// One bit for each argument that this call writes to. `number` reads the call's arguments.
    pub fn written(&self, number: impl Fn(usize) -> f64) -> u64 {
        if self.writes_if.is_some_and(|flag| number(flag) == 0.0) { 0 } else { self.written }
    }

    pub fn is_random(&self, number: impl Fn(usize) -> f64) -> bool {
        self.draws != Draws::Nothing && self.draws_unless.iter().all(|&(at, off)| number(at) != off)
    }

    pub fn is_transposed(&self, number: impl Fn(usize) -> f64) -> bool {
        self.is(Trait::Transposed) || self.transposed_if.is_some_and(|flag| number(flag) == 1.0)
    }

    /// Whether a try that has failed to allocate can be undone by putting back its targets.
    pub fn may_be_retried(&self) -> bool {
        self.refusal != Some(Reason::Foreign) && !self.is(Trait::Stateful)
    }

    /// Whether a try that has failed to allocate may have spoilt its target for the next.
    pub fn writes_early(&self) -> bool {
        !self.is_pointwise && !self.is(Trait::Overwrites)
    }

    /// Whether its table's gradient has only the rows that it has looked up.
    pub fn has_sparse_gradient(&self, number: impl Fn(usize) -> f64) -> bool {
        self.sparse_if.is_some_and(|flag| number(flag) == 1.0)
    }

    /// How many of its `results`, from the first, have no element that is left undefined. Any but the first
    /// may be scratch space, unless the operator is known or the caller `takes_the_risk`.
    pub fn defined_results(&self, results: usize, takes_the_risk: bool) -> usize {
        match () {
            () if self.is(Trait::Uninitialised) || self.is(Trait::LeavesGaps) => 0,
            () if (self.is_trusted || takes_the_risk) && !self.is(Trait::HasScratchResults) => {
                results
            }
            () => results.min(1),
        }
    }

    /// Whether a second run of this call could give other bits.
    ///
    /// `inputs` gives each tensor's number of elements, and whether it is a mask.
    pub fn may_vary(
        &self,
        on_cpu: bool,
        settings: impl FnOnce() -> Determinism,
        number: impl Fn(usize) -> f64,
        inputs: impl Iterator<Item = (u64, bool)>,
    ) -> bool {
        if self.family == Family::Conv && !on_cpu && self.is_transposed(&number) {
            let settings = settings();
            return !settings.algorithms && !settings.convolutions;
        }
        if self.is_pointwise || !self.is(if on_cpu { Trait::RacesOnCpu } else { Trait::Races }) {
            return false;
        }
        if let Some(accumulates) = self.accumulates_if
            && let [_, indices @ .., (values, _)] = &Vec::from_iter(inputs)[..]
            // No place is written twice, or every write is the same.
            && (indices.iter().all(|&(_, is_mask)| is_mask) || (*values == 1 && number(accumulates) == 0.0))
        {
            return false;
        }
        let settings = settings();
        let is_asked_for = if self.is(Trait::Scans) { settings.scans } else { settings.algorithms };
        !(self.is(Trait::HasOrderlyKernel) && is_asked_for || on_cpu && settings.is_single_threaded)
    }
}

impl fmt::Debug for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

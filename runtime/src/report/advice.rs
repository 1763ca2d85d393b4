//! Says what budgets and chunks would do to a profiled step.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;
use serde::Serialize;

use super::as_call::{Redrawn, Stretch};
use super::peak::{Values, describe};
use crate::profile::{Entry, EntryId, Run, Timeline};
use crate::sys::Device;
use cranelift_entity::PrimaryMap;
use remat_plan::graph::{Trait, ValueId, elements};
use remat_plan::{Limits, floor, simulate};
use remat_syntax::size::round_up;

/// The budgets to predict, in hundredths of the plain peak.
const SHARES: [u64; 3] = [75, 50, 25];
const CHUNKS: u64 = 16;
const MOST_NAMED: usize = 3;

#[derive(Debug, Serialize)]
pub(crate) struct Advice {
    /// What a budget around forward would count, if it had room for everything.
    pub plain_bytes: u64,
    /// In falling order, down to the floor.
    pub budgets: Vec<Prediction>,
    pub floor_bytes: u64,
    /// The largest values that have to be there at once, and all that is there besides.
    pub floor_values: Vec<Values>,
    pub floor_other_bytes: u64,
    /// There if chunks would lower the floor by a fifth or more.
    pub chunks: Option<Chunks>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Prediction {
    pub budget_bytes: u64,
    /// As a multiple of the plain forward and backward.
    pub time: f64,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Chunks {
    /// The first of the largest values, which are what chunks would split.
    pub value: Values,
    /// If they are the logits of a cross entropy: what one chunk of them takes, as floats.
    pub logits_chunk_bytes: Option<u64>,
    pub count: u64,
    pub floor_bytes: u64,
}

/// Planning takes far longer than drawing the call, so it waits until the advice is read.
#[derive(Debug)]
pub(crate) struct Study {
    whole: Redrawn,
    total_time: f64,
    /// For each of its values, an index into `sorts`.
    sort_of: PrimaryMap<ValueId, usize>,
    sorts: Vec<Values>,
    /// Its floor is still only what summing the chunks' gradients adds.
    chunked: Option<(Redrawn, Chunks)>,
    advice: OnceLock<Advice>,
}

impl Study {
    /// Of the forward and backward around a moment. `None` if there are none, or if nothing is saved.
    pub(super) fn new(timeline: &Timeline, device: Device, moment: usize) -> Option<Self> {
        let stretch = Stretch::around(timeline, device, moment)?;
        let whole = stretch.redraw(&|_| 1.0);
        if whole.call.trace.saves.is_empty() {
            return None;
        }
        let (mut sorts, mut sort_of, mut known) = (Vec::new(), PrimaryMap::new(), BTreeMap::new());
        for value in whole.entries.keys() {
            let entry = &timeline.storages.entries[whole.entries[value]];
            let sort = (entry.operator.map(|it| &it.name), entry.form, entry.origin.layer);
            sort_of.push(*known.entry(sort).or_insert_with(|| {
                sorts.push(describe(timeline, entry));
                sorts.len() - 1
            }));
        }
        let (total_time, chunked) = (stretch.total_time(), in_chunks(&stretch));
        Some(Self { whole, total_time, sort_of, sorts, chunked, advice: OnceLock::new() })
    }

    pub fn advice(&self) -> &Advice {
        self.advice.get_or_init(|| self.plan())
    }

    fn plan(&self) -> Advice {
        let call = &self.whole.call;
        // Plays a first call, and sums the time of all that it runs again.
        let play = |budget| {
            let (limits, mut added) = (Limits::default().with_budget(budget), 0.0);
            let note = |op, cost| added += self.whole.pace[op] * cost as f64;
            (simulate(call, limits, &Arc::default(), note), added)
        };
        let plain_bytes = play(u64::MAX).0.peak;
        let floor_bytes = floor(call, plain_bytes).min(plain_bytes);
        let predict = |budget_bytes| {
            let (outcome, added) = play(budget_bytes);
            let time =
                1.0 + (added / self.total_time.max(f64::MIN_POSITIVE) * 100.0).round() / 100.0;
            (outcome.peak <= budget_bytes).then_some(Prediction { budget_bytes, time })
        };
        let budgets = SHARES.into_iter().map(|share| round_up(plain_bytes / 100 * share));
        let budgets = budgets.filter(|&budget| budget > floor_bytes + floor_bytes / 10);
        let budgets = budgets.chain((floor_bytes < plain_bytes).then_some(floor_bytes));

        let (unavoidable, values) = play(floor_bytes - floor_bytes / 8).0.floor;
        let mut counts = BTreeMap::<usize, u64>::new();
        for &value in values.iter().filter(|&&value| call.graph[value].bytes > 0) {
            *counts.entry(self.sort_of[value]).or_default() += 1;
        }
        let counted =
            counts.into_iter().map(|(sort, count)| Values { count, ..self.sorts[sort].clone() });
        let mut floor_values = Vec::from_iter(counted);
        floor_values.sort_by_key(|values| Reverse(values.total()));
        floor_values.retain(|values| values.total() > floor_bytes / 50);
        floor_values.truncate(MOST_NAMED);
        let of_values: u64 = floor_values.iter().map(Values::total).sum();

        let chunks = self.chunked.as_ref().map(|(drawn, chunks)| Chunks {
            floor_bytes: round_up(floor(&drawn.call, floor_bytes) + chunks.floor_bytes),
            ..chunks.clone()
        });
        Advice {
            plain_bytes,
            budgets: budgets.filter_map(predict).collect(),
            floor_bytes,
            floor_values,
            floor_other_bytes: unavoidable.saturating_sub(of_values),
            chunks: chunks.filter(|chunks| chunks.floor_bytes <= floor_bytes / 5 * 4),
        }
    }
}

/// The call with its largest values and their gradients split. `None` if that would change statistics.
fn in_chunks(stretch: &Stretch<'_>) -> Option<(Redrawn, Chunks)> {
    let storages = &stretch.timeline.storages;
    let count = |entry: &Entry| entry.form.map_or(0, |form| elements(&storages.forms[form].0));
    let is_own = |entry: &&Entry| !entry.is_weight && entry.device == stretch.device;
    let made = || {
        let results = stretch.forward.iter().flat_map(|run| &run.results);
        results.map(|id: &EntryId| &storages.entries[*id]).filter(is_own)
    };
    let most = made().map(count).max()?;
    // Shifted logits are a little smaller than the others.
    let is_large =
        |entry: &Entry| !entry.is_weight && (most - most / 4..=most).contains(&count(entry));
    let touches_large = |run: &&&Run| {
        let inputs = stretch.timeline.runs.uses(run).iter().map(|used| &used.entry);
        inputs.chain(&run.results).any(|&id| is_large(&storages.entries[id]))
    };
    let split = || stretch.forward.iter().filter(touches_large);
    if split().any(|run| run.operator.is(Trait::UpdatesStatistics)) {
        return None;
    }
    // Each weight has the sum of the chunks' gradients so far, and one of them has the next sum too.
    let weights = FxHashSet::from_iter(split().filter_map(|run| run.weight));
    let sizes = || weights.iter().map(|&(bytes, _)| bytes);
    // Logits may only happen to be as large as attention's scores, which their loss would not split.
    let width = |entry: &Entry| entry.form.and_then(|form| storages.forms[form].0.last().copied());
    let widths = FxHashSet::from_iter(made().filter(|entry| is_large(entry)).map(width));
    let is_logits = widths.len() == 1 && split().any(|run| run.operator.is(Trait::Classifies));
    let chunks = Chunks {
        value: describe(stretch.timeline, made().find(|entry| is_large(entry))?),
        logits_chunk_bytes: is_logits.then_some(4 * most / CHUNKS),
        count: CHUNKS,
        floor_bytes: if is_logits { 0 } else { sizes().sum::<u64>() + sizes().max().unwrap_or(0) },
    };
    // The loss sums in place, and has one tensor of logits where the whole has three.
    let parts = CHUNKS * if is_logits { 3 } else { 1 };
    let share = |entry: &Entry| if is_large(entry) { 1.0 / parts as f64 } else { 1.0 };
    Some((stretch.redraw(&share), chunks))
}

//! Asks `keep`, `only` and `decide` about values.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::decision::Decision;
use crate::error::panic_message;
use crate::frame;
use crate::lock::assert_none_held;
use crate::profile::{Entered, Event};
use crate::selector::{Selector, ValueInfo};
use crate::spec::Mode;
use crate::sys::Failure;
use crate::tape::Route;
use remat_plan::Verdict;
use remat_plan::graph::Operator;

fn decide(Entered { spec, .. }: &Entered, info: &ValueInfo) -> Result<Option<Decision>, Failure> {
    let Some(decide) = &spec.options.decide else { return Ok(None) };
    assert_none_held();
    frame::suspended(|| catch_unwind(AssertUnwindSafe(|| decide(info)))).map_err(|panic| {
        let (operator, message) = (info.operator(), panic_message(&*panic));
        format!("remat: `decide` of {spec} panicked on a value from {operator}: {message}").into()
    })
}

fn selects(
    region: &Entered,
    selectors: Option<&[Selector]>,
    matches: impl Fn(&Selector) -> bool,
) -> bool {
    let matching = selectors.into_iter().flatten().filter(|selector| matches(selector));
    matching.inspect(|selector| region.account.emit(Event::Matched(selector))).count() > 0
}

pub(crate) fn has_callback(choosers: &[Entered]) -> bool {
    choosers.iter().any(|chooser| chooser.spec.options.decide.is_some())
}

/// Whether `keep` selects all that an operator makes, with no callback to say otherwise. Such an
/// operator need not be recorded at all.
pub(crate) fn keeps(choosers: &[Entered], operator: &Operator) -> bool {
    let keeps = |chooser: &Entered| {
        selects(chooser, chooser.spec.options.keep.as_deref(), |s| s.matches_operator(operator))
    };
    !has_callback(choosers) && choosers.iter().any(keeps)
}

pub(crate) fn judge(choosers: &[Entered], info: &ValueInfo) -> Result<Verdict, Failure> {
    for chooser in choosers {
        let is_selected =
            selects(chooser, chooser.spec.options.keep.as_deref(), |s| s.matches(info));
        match decide(chooser, info)? {
            Some(Decision::Keep) => return Ok(Verdict::Keep),
            Some(Decision::Recompute) => return Ok(Verdict::Recompute),
            Some(Decision::Swap) => return Ok(Verdict::Swap),
            None if is_selected => return Ok(Verdict::Selected),
            None => {}
        }
    }
    Ok(Verdict::Silent)
}

/// Whether a held value may go to the route's group. There is `info` if the route has filters.
pub(crate) fn is_swapped(
    route: &Route,
    verdict: Option<Verdict>,
    info: Option<&ValueInfo>,
) -> Result<bool, Failure> {
    if let Some(verdict @ (Verdict::Keep | Verdict::Swap)) = verdict {
        return Ok(verdict == Verdict::Swap);
    }
    let Some(info) = info else { return Ok(route.takes_all) };
    for filter in &route.filters {
        let (spec, is_swap) = (&filter.spec, filter.spec.mode == Mode::Swap);
        let only = spec.options.only.as_deref().filter(|_| is_swap);
        let is_selected = selects(filter, only, |selector| selector.matches(info));
        match if is_swap || verdict.is_none() { decide(filter, info)? } else { None } {
            Some(Decision::Recompute) if is_swap => {
                filter.warn("recompute", |spec| {
                    format!(
                        "`decide` of {spec} chose `Recompute`, which only a checkpoint can do; those values stay"
                    )
                });
                return Ok(false);
            }
            Some(Decision::Recompute) | None if only.is_some() => return Ok(is_selected),
            Some(Decision::Recompute) | None => {}
            Some(decision) => return Ok(decision == Decision::Swap),
        }
    }
    Ok(route.takes_all)
}

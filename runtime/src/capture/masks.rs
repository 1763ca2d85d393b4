//! Chooses the dropout masks that are held as bits. The CPU draws random numbers slowly.

use std::sync::Arc;

use crate::frame::Frame;
use crate::profile::Change;
use crate::sys::{Invocation, Mask, Outcome};
use crate::tape::{Recipe, State, describe};
use remat_plan::graph::Reason;
use remat_plan::graph::{Operator, Trait, elements};

/// About the size of the CPU generator's state, which a replay would need instead.
const GENERATOR_BYTES: u64 = 2500;

/// The size of an operator's result as bits, if it can be held so.
pub(super) fn bits_bytes(invocation: &Invocation<'_>) -> Option<u64> {
    let is_mask = invocation.operator().is(Trait::DrawsMask) && invocation.device().is_cpu();
    let facts = invocation.inputs().first().filter(|_| is_mask)?;
    (facts.bytes() == facts.storage_bytes()).then(|| Mask::bytes_for(elements(facts.shape())))
}

/// A full checkpoint asks for the least memory, so it takes only bits that cost none.
pub(super) fn affords_bits(state: &State, bytes: u64, frame: &Frame) -> bool {
    if state.budget.is_some() {
        return state.planner.evictor.can_set_aside(bytes);
    }
    // Bits would stay on the device, where a group is to leave nothing that grows with depth.
    let is_swapped = state.route.as_ref().is_some_and(|route| route.takes_all);
    !is_swapped && (bytes <= GENERATOR_BYTES || !frame.choosers.is_empty())
}

pub(super) fn pack_bits(
    operator: &'static Operator,
    outcome: &Outcome<'_>,
    frame: &Frame,
) -> Result<Recipe, Reason> {
    outcome.input(0, |facts| {
        let mask = facts.storage().and_then(|drawn| Mask::pack(&drawn, facts.item_bytes()).ok());
        let mask = mask.ok_or(Reason::NoRoomForBits)?;
        let info = Arc::new(describe(facts, Some(operator)));
        let charge = frame.region.account.keep(&mask.bits, Some(info), Reason::Bits);
        if let Some(charge) = &charge {
            charge.emit(Change::Confirmed);
        }
        Ok(Recipe::Bits(Arc::new((mask, charge))))
    })
}

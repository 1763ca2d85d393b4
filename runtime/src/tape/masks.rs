//! Chooses the dropout masks that are held as bits. The CPU draws random numbers slowly.

use std::sync::Arc;

use super::State;
use super::frame::Frame;
use super::slots::describe;
use super::store::{Recipe, reason};
use crate::graph::cost::elements;
use crate::graph::operators::Operator;
use crate::sys::{Invocation, Mask, Outcome};

/// About the size of the CPU generator's state, which a replay would need instead.
const GENERATOR_BYTES: u64 = 2500;

/// The size of an operator's result as bits, if it can be held so.
pub(super) fn bits_bytes(invocation: &Invocation<'_>) -> Option<u64> {
    let is_mask = invocation.operator().draws_a_mask && invocation.device().is_cpu();
    let facts = invocation.inputs().first().filter(|_| is_mask)?;
    (facts.bytes() == facts.storage_bytes()).then(|| Mask::bytes_for(elements(facts.shape())))
}

impl State {
    /// A full checkpoint asks for the least memory, so it takes only bits that cost none.
    pub(super) fn affords_bits(&self, bytes: u64, frame: &Frame) -> bool {
        match &self.budget {
            Some(budget) => budget.memory.can_set_aside(bytes),
            // Bits would stay on the device, where a group is to leave nothing that grows with depth.
            None if self.store.route.as_ref().is_some_and(|route| route.takes_all) => false,
            None => bytes <= GENERATOR_BYTES || !frame.choosers.is_empty(),
        }
    }
}

pub(super) fn pack_bits(
    operator: &'static Operator,
    outcome: &Outcome<'_>,
    frame: &Frame,
) -> Result<Recipe, &'static str> {
    outcome.input(0, |facts| {
        let mask = facts.storage().and_then(|drawn| Mask::pack(&drawn, facts.item_bytes()).ok());
        let mask = mask.ok_or("there was no memory to hold it as bits")?;
        let charge = frame.region.account.as_ref().and_then(|account| {
            account.keep(&mask.bits, Some(Arc::new(describe(facts, Some(operator)))), reason::BITS)
        });
        charge.iter().for_each(|charge| charge.confirm());
        Ok(Recipe::Bits { mask, _charge: charge })
    })
}

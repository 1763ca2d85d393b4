//! Notices a replay that has not reproduced forward, whatever the cause. It knows nothing of tapes.
//!
//! Forward leaves a fingerprint, and the replay takes the same one again:
//!
//! - of every operator that reads a held value, since memory can change with no hook firing. It is of
//!   those inputs or of the results, whichever are smaller. On an accelerator, where each takes a kernel,
//!   weights and saved values do not count: a program that changes those spoils its plain gradient too;
//! - of the results of every kind of operator that is new, and of a small share of all others;
//! - of the results of every convolution on an accelerator.
//!
//! A difference fails that backward, and the operator's results are kept from then on.

mod choice;
mod expectation;
mod findings;
mod kinds;
mod pending;

pub(crate) use choice::choices_have_differed;
pub(crate) use expectation::{Check, Operands, Rigour};
pub(crate) use findings::{Suspect, has_failed};
pub(crate) use pending::{Trial, begin_pass, end_pass, settle};

//! A budget around a whole step or loop: each backward ends the call so far, and the next begins after it.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use super::close;
use crate::frame::{self, Frame};
use crate::replay;
use crate::tape::Tape;

/// A run of backward, the frame that waits for its end, and the tape that it has ended.
type Waiting = (u64, Rc<Frame>, Weak<Tape>);

thread_local!(static WAITING: ManuallyDrop<RefCell<Vec<Waiting>>> = const {
    ManuallyDrop::new(RefCell::new(Vec::new()))
});

/// A run of backward that frees its graph is about to begin.
pub(super) fn pass_begins(id: u64) {
    let Some((tape, frame)) = frame::current().and_then(|frame| Some((frame.tape()?, frame)))
    else {
        return;
    };
    let is_step = {
        let state = tape.lock();
        state.packs > 0 && state.budget.as_ref().is_some_and(|budget| budget.is_between_operators())
    };
    // A `decide` that panics leaves its values where they are.
    if is_step && close::settle_verdicts(&frame).is_ok() {
        let _ = close::renew(&frame, &tape);
        frame::replace(None);
        WAITING.with(|waiting| waiting.borrow_mut().push((id, frame, Arc::downgrade(&tape))));
    }
}

pub(super) fn pass_ends(id: u64) {
    let waiting = WAITING.with(|waiting| waiting.borrow_mut().pop_if(|(pass, ..)| *pass == id));
    let Some((_, frame, old)) = waiting else { return };
    // What that backward has not reached still counts.
    let held = old.upgrade().map_or(0, |old| {
        let old = old.lock();
        if old.packs > 0 { old.planner.evictor.used() } else { 0 }
    });
    if let Some(tape) = frame.tape() {
        let mut locked = tape.lock();
        if let Some((budget, graph, evictor)) = locked.budgeted() {
            budget.rest(graph, evictor, held);
        }
        replay::settle(&mut locked);
    }
    frame::replace(Some(frame));
}

//! The innermost active region of a thread, and what its options say about values.

pub(crate) mod decide;
pub(crate) mod tags;

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use crate::profile::Entered;
use crate::selector::ValueInfo;
use crate::sys::{self, Storage};
use crate::tape::{State, Tape};
use remat_plan::graph::{ScopeId, ValueId};

// A thread that ends inside a region leaves its frame alone.
thread_local!(static CURRENT: ManuallyDrop<RefCell<Option<Rc<Frame>>>> = const {
    ManuallyDrop::new(RefCell::new(None))
});

// The tapes that have asked to `record_everywhere`, once one has.
thread_local!(static WISH: RefCell<Option<Weak<()>>> = const { RefCell::new(None) });
thread_local!(static PROFILES: Cell<bool> = const { Cell::new(false) });

/// A result that is asked about only when the next operator comes, so that `tag` can come first.
pub(crate) struct Undecided {
    pub value: ValueId,
    pub storage: Storage,
    pub info: ValueInfo,
}

pub(crate) struct Frame {
    pub region: Entered,
    /// Where saved tensors go. An exclude inside a swap has none.
    tape: RefCell<Option<Arc<Tape>>>,
    scope: Cell<ScopeId>,
    /// The frame around it, if that has the same tape.
    pub shares: Option<Rc<Frame>>,
    /// The runs of backward that the thread had finished when the tape began.
    pub passes_before: Cell<u64>,
    /// Whether the recorder sees its operators, if only to say what made each value.
    pub observes: bool,
    /// The checkpoints on its tape that have `keep` or `decide`, innermost first.
    pub choosers: Vec<Entered>,
    pub undecided: RefCell<Vec<Undecided>>,
}

impl Frame {
    /// A frame that does nothing.
    pub fn new(region: Entered) -> Self {
        let (tape, scope, shares, passes_before, choosers, undecided) = Default::default();
        Self { region, tape, scope, shares, passes_before, observes: false, choosers, undecided }
    }

    /// A frame on the tape of `outer`, in the same scope and with the same choosers.
    pub fn inside(region: Entered, outer: &Rc<Self>) -> Self {
        Self {
            tape: outer.tape.clone(),
            scope: outer.scope.clone(),
            shares: Some(outer.clone()),
            passes_before: outer.passes_before.clone(),
            observes: true,
            choosers: outer.choosers.clone(),
            ..Self::new(region)
        }
    }

    pub fn tape(&self) -> Option<Arc<Tape>> {
        self.tape.borrow().clone()
    }

    pub fn scope(&self) -> ScopeId {
        self.scope.get()
    }

    pub fn set_tape(&self, tape: Arc<Tape>, scope: ScopeId) {
        self.tape.replace(Some(tape));
        self.scope.set(scope);
    }
}

pub(crate) fn current() -> Option<Rc<Frame>> {
    CURRENT.with(|current| current.borrow().clone())
}

pub(crate) fn is_active() -> bool {
    CURRENT.with(|current| current.borrow().is_some())
}

pub(crate) fn has_tape() -> bool {
    CURRENT.with(|current| {
        current.borrow().as_ref().is_some_and(|frame| frame.tape.borrow().is_some())
    })
}

/// `None` if no tape has ever asked.
fn is_wished() -> Option<bool> {
    WISH.try_with(|wish| Some(wish.borrow().as_ref()?.strong_count() > 0)).ok()?
}

fn engine_records(frame: Option<&Frame>) -> bool {
    is_wished() == Some(true) || frame.is_some_and(|frame| frame.observes)
}

pub(crate) fn records_only_for_profile() -> bool {
    PROFILES.get() && !engine_records(current().as_deref())
}

/// Has the recorder see all of this thread's operators while it lives.
pub(crate) struct Profiled {
    was_profiled: bool,
}

impl Profiled {
    pub fn begin() -> Self {
        let profiled = Self { was_profiled: PROFILES.replace(true) };
        replace(current());
        profiled
    }
}

impl Drop for Profiled {
    fn drop(&mut self) {
        PROFILES.set(self.was_profiled);
        replace(current());
    }
}

pub(crate) fn replace(frame: Option<Rc<Frame>>) -> Option<Rc<Frame>> {
    sys::set_recording(PROFILES.get() || engine_records(frame.as_deref()));
    CURRENT.with(|current| current.replace(frame))
}

/// Has the recorder see this thread's operators outside any region too, while the tape lives.
pub(crate) fn record_everywhere(state: &mut State) {
    let _ = WISH.try_with(|wish| {
        let shared = wish.borrow().as_ref().and_then(Weak::upgrade).unwrap_or_default();
        wish.replace(Some(Arc::downgrade(&shared)));
        if !state.recorders.iter().any(|other| Arc::ptr_eq(other, &shared)) {
            state.recorders.push(shared);
        }
    });
    replace(current());
}

/// A tape may end on any thread, but only this one can turn its recorder off. Backward would turn it on
/// again for each node.
pub(crate) fn stop_idle_recorder() {
    if is_wished() == Some(false) && sys::current_pass().is_none() {
        replace(current());
    }
}

/// Runs `body`, which must not panic, outside any region.
pub(crate) fn suspended<R>(body: impl FnOnce() -> R) -> R {
    let frame = replace(None);
    let result = body();
    replace(frame);
    result
}

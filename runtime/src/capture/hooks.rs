//! Connects the engine to libtorch.

use super::writes::{self, Writer};
use super::{budgeted, cuda_graphs, record, rivals, saved, whole_step};
use crate::frame;
use crate::profile::{Event, Session};
use crate::sys::{
    self, Device, Failure, Invocation, Pass, Placed, Request, Saved, Spare, Storage, Tries,
    Unpacking,
};
use crate::{budget, check, replay, swap};

struct Engine;

impl sys::Hooks for Engine {
    type Pack = saved::Pack;

    fn record(invocation: Invocation<'_>) -> Result<(), Failure> {
        if cuda_graphs::is_capturing() {
            invocation.run();
            return Ok(());
        }
        record::record(invocation)
    }

    fn wants_saved() -> bool {
        let is_wanted = saved::is_wanted() && !cuda_graphs::is_capturing();
        if is_wanted {
            rivals::check_saving();
        } else {
            Session::tell_current(Event::SavedPlainly);
        }
        is_wanted
    }

    fn pack(saved: &Saved) -> Result<Self::Pack, Failure> {
        saved::pack(saved)
    }

    fn unpack(pack: &Self::Pack, unpacking: Unpacking<'_>) -> Result<Placed, Failure> {
        pack.unpack(unpacking)
    }

    fn before_write(storage: &Storage, is_on_current_stream: bool) {
        let writer = if is_on_current_stream { Writer::Operator } else { Writer::Unknown };
        writes::announce(storage, writer);
    }

    fn pass_begins(id: u64, pass: &Pass) {
        if !pass.keeps_graph() {
            whole_step::pass_begins(id);
        }
        check::begin_pass(id);
        budgeted::begin_pass(pass);
        swap::pass_begins(id, pass);
    }

    fn pass_ends(id: u64) -> Result<(), Failure> {
        replay::end_pass(id);
        swap::pass_ends(id);
        // The budget that would have had this tried again has usually gone by now, and freed its memory.
        let settle = || budget::with_room(&[], || check::settle(id));
        let checked =
            settle().or_else(|it| if it.shortage().is_some() { settle() } else { Err(it) });
        check::end_pass(id);
        Session::tell_current(Event::BackwardEnded);
        budgeted::end_pass();
        frame::stop_idle_recorder();
        whole_step::pass_ends(id);
        checked
    }

    fn after_failure(cause: Failure, devices: &[Device], tries: &mut Tries) -> Result<(), Failure> {
        budget::after_failure(cause, devices, tries)
    }

    fn ran_out_for_good(device: Device) {
        budget::leave_more_room(device);
    }

    fn before_growth(request: &Request) {
        _ = replay::before_growth(request);
    }

    fn place(request: &Request) -> Option<Spare> {
        replay::place(request)
    }
}

/// Fails if something else has taken the hooks.
pub(crate) fn try_install() -> Result<(), &'static Failure> {
    sys::install::<Engine>()
}

/// Like [`try_install`], but panics on failure.
pub(crate) fn install() {
    if let Err(cause) = try_install() {
        panic!("remat cannot run in this process: {cause}");
    }
}

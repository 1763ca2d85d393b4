//! Connects the engine to libtorch.

use super::{record, review, saved, whole_step, writes};
use crate::region::frame;
use crate::report::{Session, warn_once};
use crate::sys::{self, Device, Failure, Invocation, Pass, Placed, Relief, Saved, Storage};
use crate::{replay, swap};

struct Engine;

impl sys::Hooks for Engine {
    type Pack = saved::Pack;

    fn record(invocation: Invocation<'_>) -> Result<(), Failure> {
        record::record(invocation)
    }

    fn wants_saved() -> bool {
        let is_wanted = saved::is_wanted();
        if !is_wanted {
            Session::note_plain_save();
        }
        is_wanted
    }

    fn pack(saved: &Saved) -> Result<Self::Pack, Failure> {
        saved::pack(saved)
    }

    fn unpack(
        pack: &Self::Pack,
        changed: bool,
        present: Option<&Storage>,
    ) -> Result<Placed, Failure> {
        pack.unpack(changed, present)
    }

    fn before_write(storage: &Storage) {
        writes::announce(storage, None);
    }

    fn pass_begins(id: u64, pass: &Pass) {
        if !pass.keeps_graph() {
            whole_step::pass_begins(id);
        }
        review::begin_pass(pass);
        swap::pass_begins(id, pass);
    }

    fn pass_ends(id: u64) {
        replay::end_pass(id);
        swap::pass_ends(id);
        Session::note_end_of_backward();
        review::end_pass();
        frame::stop_idle_recorder();
        whole_step::pass_ends(id);
    }

    fn relieve(cause: &str, device: Device, has_lost_numbers: bool) -> Relief {
        if has_lost_numbers && sys::is_out_of_memory(cause) {
            warn_of_lost_numbers();
        }
        replay::relieve(cause, Some(device))
    }
}

fn warn_of_lost_numbers() {
    let region = frame::current().map(|frame| frame.region.clone());
    let place = region.as_ref().map_or(String::new(), |it| format!(" in {}", it.spec));
    warn_once(("numbers", &place), region.as_ref().and_then(|it| it.account.as_ref()), || {
        format!(
            "a random operator that takes no generator, such as attention with dropout, ran out of \
             memory{place}, and draws new numbers when it is tried again; the gradients are right for \
             those, but a run repeats its bits only under a budget that leaves more memory free"
        )
    });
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

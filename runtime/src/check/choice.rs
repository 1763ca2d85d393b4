//! Makes a convolution on an accelerator run again with the kernel that forward used.
//!
//! cuDNN remembers its choice of kernel for each thread, and chooses again when a workspace does not
//! fit. So a replay goes to forward's thread. If it cannot, or if memory may have run out, it looks
//! for forward's kernel at once.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::sys::{self, Device, Failure, Fingerprint, Results, Stream, Thread};

/// Each new thread makes its own choice, which may be forward's.
const NEW_THREADS: usize = 12;

static CHOICES_HAVE_DIFFERED: AtomicBool = AtomicBool::new(false);

/// Whether a replay has met another kernel than forward's. Such results are held from then on.
pub(crate) fn choices_have_differed() -> bool {
    CHOICES_HAVE_DIFFERED.load(Ordering::Relaxed)
}

/// What forward knew of the kernel that it used.
pub(super) struct Choice {
    thread: Thread,
    failed_allocations: Option<u64>,
}

impl Choice {
    pub const NOT_FOUND: &str = "cuDNN chooses another kernel than in forward; call backward on \
                                 forward's thread, leave more memory free, or add `keep = [\"conv\"]`";

    pub fn now(device: Device) -> Self {
        Self { thread: Thread::current(), failed_allocations: device.failed_allocations() }
    }

    pub fn still_holds(&self, device: Device) -> bool {
        self.thread == Thread::current()
            && self.failed_allocations.is_some_and(|it| Some(it) == device.failed_allocations())
    }

    /// The results of a run of `replay` that has given forward's bits. `stream` is the current one.
    pub fn search(
        stream: Stream,
        expected: &Fingerprint,
        replay: impl Fn() -> Result<(Results, Fingerprint), Failure> + Sync,
    ) -> Result<Option<Results>, Failure> {
        let matching = || {
            let (results, actual) = replay()?;
            let difference = Fingerprint::first_difference(&[[expected, &actual]])?;
            Ok(difference.is_none().then_some(results))
        };
        let mut found = matching()?;
        for _ in 0..NEW_THREADS {
            if found.is_some() {
                break;
            }
            CHOICES_HAVE_DIFFERED.store(true, Ordering::Relaxed);
            found = sys::on_new_thread(|| stream.run(matching)).transpose()?.flatten();
        }
        Ok(found)
    }
}

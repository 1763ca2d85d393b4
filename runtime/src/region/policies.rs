//! Which policy is in force: a scope's, the installed one, or the environment's.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use super::first_step::FirstStep;
use crate::capture;
use crate::error::Error;
use crate::lock::lock;
use crate::policy::{Matcher, Policy};
use crate::spec::Spec;

static INSTALLED: Mutex<Option<Policy>> = Mutex::new(None);
/// Rises with each `install`, so that threads need no lock to see that nothing has changed.
static GENERATION: AtomicU64 = AtomicU64::new(1);

pub(super) struct Policies {
    pub scoped: Vec<Matcher>,
    shared: Option<Matcher>,
    first_step: Option<FirstStep>,
    generation: u64,
}

impl Policies {
    pub const fn new() -> Self {
        Self { scoped: Vec::new(), shared: None, first_step: None, generation: 0 }
    }

    #[inline]
    pub fn current(&mut self) -> Option<&mut Matcher> {
        let generation = GENERATION.load(Ordering::Acquire);
        if self.scoped.is_empty() && self.generation != generation {
            self.shared = shared_policy().map(matcher);
            self.first_step = self.shared.as_ref().and_then(|new| FirstStep::new(&new.policy));
            self.generation = generation;
        }
        self.scoped.last_mut().or(self.shared.as_mut())
    }

    #[inline]
    pub fn note_call(&mut self, spec: &Spec, is_outermost: bool) {
        self.first_step.take_if(|step| step.note(spec, is_outermost));
    }
}

pub(super) fn matcher(policy: Policy) -> Matcher {
    let matcher = Matcher::new(policy);
    if matcher.counts_calls() {
        // The count starts again at each backward, which only the engine sees.
        capture::install();
    }
    matcher
}

/// What `REMAT_POLICY` said when it was first read.
pub(crate) fn from_environment() -> Option<Result<Policy, Error>> {
    static POLICY: OnceLock<Option<Result<Policy, Error>>> = OnceLock::new();
    let read = || {
        let value = std::env::var_os("REMAT_POLICY").filter(|value| !value.is_empty())?;
        let is_off = value.to_string_lossy().trim().eq_ignore_ascii_case("off");
        Some(if is_off { Ok(Policy::off()) } else { Policy::from_file(value) })
    };
    POLICY.get_or_init(read).clone()
}

#[cold]
fn shared_policy() -> Option<Policy> {
    let fail = |error| panic!("remat: REMAT_POLICY names a bad policy: {error}");
    let installed = lock(&INSTALLED).clone();
    installed.or_else(|| Some(from_environment()?.unwrap_or_else(fail)))
}

pub(super) fn install(policy: Policy) {
    *lock(&INSTALLED) = Some(policy);
    GENERATION.fetch_add(1, Ordering::Release);
}

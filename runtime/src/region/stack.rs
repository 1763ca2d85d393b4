//! The regions that a thread is in, and what the policy makes of each as it is entered.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::nesting::{Activation, Request};
use super::policies::{self, Policies};
use crate::policy::Policy;
use crate::profile::{Account, Entered, Event, Session, warn_at};
use crate::spec::{DecideFn, Mode, Spec};
use crate::{frame, replay, sys};

thread_local!(static STACK: RefCell<Stack> = const {
    RefCell::new(Stack { entries: Vec::new(), calls: 0, policies: Policies::new() })
});

struct Stack {
    /// Outermost first. Regions that are off are here too, since rules can name them in a path.
    entries: Vec<Entry>,
    calls: u64,
    policies: Policies,
}

impl Drop for Stack {
    /// Ending a region calls libtorch and the program, which a thread that is ending must not.
    fn drop(&mut self) {
        self.entries.drain(..).for_each(|entry| std::mem::forget((entry.activation, entry.visit)));
    }
}

/// `None` once the thread is ending, when regions are off.
#[inline]
fn with_stack<R>(body: impl FnOnce(&mut Stack) -> R) -> Option<R> {
    STACK.try_with(|stack| body(&mut stack.borrow_mut())).ok()
}

struct Entry {
    spec: Arc<Spec>,
    call: u64,
    activation: Option<Box<Activation>>,
    /// Dropped after the activation, since the end of a tape is part of its call.
    visit: Option<Visit>,
}

/// Has a call open in the report.
struct Visit(Account);

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.emit(Event::Left);
    }
}

/// Keeps this thread inside a region, from [`Region::enter`](crate::Region::enter) until it is
/// dropped. Dropping it also ends the regions that were entered after it.
///
/// ```
/// let guard: remat::Guard = remat::Region::checkpoint("block").enter();
/// drop(guard);
/// ```
#[must_use = "the region ends when its guard is dropped"]
pub struct Guard {
    call: u64,
    stays_on_its_thread: PhantomData<*const ()>,
}

/// The policy in force for a call, and its rule that takes the call.
type Ruling = (Policy, Option<usize>);

pub(crate) fn enter(spec: &Arc<Spec>, when: bool, decide: Option<DecideFn>) -> Guard {
    // Without gradients nothing is saved, but an exclude still shields operators from a checkpoint.
    let has_gradients = sys::grad_is_enabled();
    let counts = has_gradients || frame::is_active();
    let is_profiled = counts && Session::is_active();
    let entered = with_stack(|stack| {
        let (mut mode, mut ruling) = (spec.mode, None);
        if let Some(matcher) = counts.then(|| stack.policies.current()).flatten() {
            let around = stack.entries.iter().map(|entry| entry.spec.name.as_str());
            // Outside any region, calls are counted from the last backward.
            let enclosing =
                stack.entries.last().map_or_else(|| !replay::passes_ended(), |entry| entry.call);
            let rule = matcher.first_rule(&spec.name, around, enclosing);
            let rules = &matcher.policy.0;
            mode = rule.and_then(|rule| rules.rules[rule].mode).unwrap_or(mode);
            mode = if rules.is_off { Mode::Named } else { mode };
            let leaves_options = rule.is_some_and(|rule| rules.rules[rule].mode.is_none());
            ruling = (is_profiled || leaves_options || (when && mode != Mode::Named))
                .then(|| (matcher.policy.clone(), rule));
            stack.policies.note_call(spec, stack.entries.is_empty());
        }
        let is_on =
            when && mode != Mode::Named && (has_gradients || (counts && mode == Mode::Exclude));
        stack.calls += 1;
        let (spec, call) = (spec.clone(), stack.calls);
        stack.entries.push(Entry { spec, call, activation: None, visit: None });
        (stack.calls, is_on, ruling)
    });
    let (call, is_on, ruling) = entered.unwrap_or_default();
    let guard = Guard { call, stays_on_its_thread: PhantomData };
    let is_odd = || ruling.is_some() || spec.options.meaningless(spec.mode).next().is_some();
    if is_on || (has_gradients && (is_profiled || is_odd())) {
        let activation = activate(spec, is_on, decide, ruling).map(Box::new);
        with_stack(|stack| stack.entries.last_mut().map(|entry| entry.activation = activation));
    }
    guard
}

#[inline(never)]
fn activate(
    own: &Arc<Spec>,
    is_on: bool,
    decide: Option<DecideFn>,
    ruling: Option<Ruling>,
) -> Option<Activation> {
    let mut spec = own.clone();
    if let Some(decide) = decide {
        Arc::make_mut(&mut spec).options.decide = Some(Arc::new(decide));
    }
    let rule = ruling.as_ref().and_then(|(policy, rule)| Some((&policy.0, (*rule)?)));
    if let Some((rules, rule)) = rule {
        spec = Arc::new(rules.rules[rule].apply(&spec));
    }
    let mut account = Account::default();
    if let Some(session) = Session::current() {
        if let Some((policy, rule)) = &ruling {
            session.tell(Event::Ruled(policy, *rule));
        }
        let shown =
            Spec { mode: if is_on { spec.mode } else { Mode::Named }, ..Spec::clone(&spec) };
        account = Account::enter(session, &shown, rule.map(|(rules, rule)| rules.describe(rule)));
        let visit = Some(Visit(account.clone()));
        with_stack(|stack| stack.entries.last_mut().map(|entry| entry.visit = visit));
    }
    for (spec, is_from_rule) in [(own, false), (&spec, true)] {
        for option in spec.options.meaningless(spec.mode) {
            warn_at(Some(spec.location), option, &account, || {
                let mode = Mode::for_option(option).word();
                let cure = format!("; give the rule `mode = \"{mode}\"`");
                format!(
                    "`{option}` means nothing for {spec}{}",
                    if is_from_rule { &cure } else { "" }
                )
            });
        }
    }
    let request =
        Request { region: Entered { spec, account }, policy: ruling.map(|(policy, _)| policy) };
    is_on.then(|| Activation::new(request))?
}

impl Drop for Guard {
    fn drop(&mut self) {
        let pop = |stack: &RefCell<Stack>| {
            let entries = &mut stack.borrow_mut().entries;
            let is_open = entries.iter().rev().any(|entry| entry.call == self.call);
            entries.pop_if(|_| is_open)
        };
        // One at a time, and outside the borrow: ending a region may run a `decide` callback.
        while STACK
            .try_with(pop)
            .is_ok_and(|entry| entry.is_some_and(|entry| entry.call != self.call))
        {}
    }
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Guard").finish_non_exhaustive()
    }
}

/// The policy in force on this thread.
pub(crate) fn current_policy() -> Option<Policy> {
    with_stack(|stack| Some(stack.policies.current()?.policy.clone()))?
}

impl Policy {
    /// Makes this the policy of every thread, in place of `REMAT_POLICY` and any earlier one.
    ///
    /// ```
    /// remat::Policy::off().install();
    /// ```
    pub fn install(self) {
        policies::install(self);
    }

    /// Runs `f` with this as the policy of this thread alone.
    ///
    /// ```
    /// let region = remat::Region::checkpoint("block");
    /// let ((), report) = remat::Policy::off().scope(|| remat::profile(|| region.run(|| ())));
    /// assert_eq!(report.regions()[0].mode, "off");
    /// ```
    pub fn scope<R>(&self, f: impl FnOnce() -> R) -> R {
        let _scope = PolicyScope::enter(self);
        f()
    }
}

/// Keeps a policy in force on this thread. A thread drops these in the reverse of their order.
pub struct PolicyScope(PhantomData<*const ()>);

impl PolicyScope {
    /// Does what [`Policy::scope`] does before its function.
    pub fn enter(policy: &Policy) -> Self {
        Session::tell_current(Event::Ruled(policy, None));
        let matcher = policies::matcher(policy.clone());
        with_stack(|stack| stack.policies.scoped.push(matcher));
        Self(PhantomData)
    }
}

impl Drop for PolicyScope {
    fn drop(&mut self) {
        with_stack(|stack| stack.policies.scoped.pop());
    }
}

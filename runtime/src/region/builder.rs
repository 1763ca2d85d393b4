//! Regions built at run time.

use std::fmt;
use std::sync::Arc;

use super::stack::{self, Guard};
use crate::decision::Decision;
use crate::selector::{Selector, ValueInfo};
use crate::spec::{Budget, Location, Mode, Spec};

/// What an attribute does, for code where none can sit: a closure, a loop or someone else's module.
///
/// An option that means nothing for the region's kind gets a warning when the region is entered.
///
/// ```
/// use remat::tch::{Device, Kind, Tensor};
/// use remat::{Region, Selector};
///
/// let weight = Tensor::randn([8, 8], (Kind::Float, Device::Cpu)).requires_grad_(true);
/// let region = Region::checkpoint("square").keep([Selector::Matmul]);
/// region.run(|| weight.matmul(&weight).tanh().sum(Kind::Float)).backward();
/// ```
#[derive(Clone)]
#[must_use = "a region does nothing until it runs a body or wraps a module"]
pub struct Region {
    spec: Arc<Spec>,
}

impl Region {
    #[track_caller]
    fn new(name: String, mode: Mode) -> Self {
        Self::at(name, Location::caller(), mode)
    }

    pub(crate) fn at(name: String, location: Location, mode: Mode) -> Self {
        Self { spec: Arc::new(Spec::new(name, location, mode)) }
    }

    fn with(mut self, change: impl FnOnce(&mut Spec)) -> Self {
        change(Arc::make_mut(&mut self.spec));
        self
    }

    /// What autograd would save is dropped, and recomputed in backward.
    ///
    /// ```
    /// let region = remat::Region::checkpoint("block");
    /// ```
    #[track_caller]
    pub fn checkpoint(name: impl Into<String>) -> Self {
        Self::new(name.into(), Mode::Checkpoint)
    }

    /// What autograd saves leaves the device, and is back before backward needs it.
    ///
    /// ```
    /// let region = remat::Region::swap("block");
    /// ```
    #[track_caller]
    pub fn swap(name: impl Into<String>) -> Self {
        Self::new(name.into(), Mode::Swap)
    }

    /// Inside a checkpoint, these operators never run again. Inside a swap, what they save stays.
    ///
    /// ```
    /// let region = remat::Region::exclude("attention");
    /// ```
    #[track_caller]
    pub fn exclude(name: impl Into<String>) -> Self {
        Self::new(name.into(), Mode::Exclude)
    }

    /// A name and a scope, which does nothing until a rule of a [`Policy`](crate::Policy) matches it.
    ///
    /// ```
    /// let region = remat::Region::named("encoder");
    /// ```
    #[track_caller]
    pub fn named(name: impl Into<String>) -> Self {
        Self::new(name.into(), Mode::Named)
    }

    /// The swap group that takes a swap's values, or what a checkpoint keeps, its inputs included.
    ///
    /// ```
    /// let region = remat::Region::checkpoint("block").group("blocks");
    /// ```
    pub fn group(self, group: impl Into<String>) -> Self {
        self.with(|spec| spec.options.group = Some(group.into()))
    }

    /// Adds values that a checkpoint keeps rather than recomputes.
    ///
    /// ```
    /// use remat::{Region, Selector};
    ///
    /// let region = Region::checkpoint("block").keep([Selector::Matmul, Selector::Attention]);
    /// ```
    pub fn keep(self, selectors: impl IntoIterator<Item = Selector>) -> Self {
        self.with(|spec| spec.options.keep.get_or_insert_default().extend(selectors))
    }

    /// Adds values that a swap moves. It then moves no others.
    ///
    /// ```
    /// use remat::{Region, Selector};
    ///
    /// let region = Region::swap("block").only([Selector::Tag("scores".into())]);
    /// ```
    pub fn only(self, selectors: impl IntoIterator<Item = Selector>) -> Self {
        self.with(|spec| spec.options.only.get_or_insert_default().extend(selectors))
    }

    /// Asks `f` about each value first. `None` leaves the value to the other options.
    ///
    /// ```
    /// use remat::{Decision, Region};
    ///
    /// let region = Region::checkpoint("block")
    ///     .decide(|value| (value.bytes() < 4096).then_some(Decision::Keep));
    /// ```
    pub fn decide(
        self,
        f: impl Fn(&ValueInfo) -> Option<Decision> + Send + Sync + 'static,
    ) -> Self {
        self.with(|spec| spec.options.decide = Some(Arc::new(f)))
    }

    /// The most bytes of activations that one call of a checkpoint may hold at once, in forward
    /// or backward. The checkpoint then recomputes only what does not fit.
    ///
    /// ```
    /// let region = remat::Region::checkpoint("model").budget(2 << 30);
    /// ```
    pub fn budget(self, bytes: u64) -> Self {
        self.with(|spec| spec.options.budget = Some(Budget::Bytes(bytes)))
    }

    /// A budget of whatever the device has left when the call begins.
    ///
    /// ```
    /// let region = remat::Region::checkpoint("model").auto_budget();
    /// ```
    pub fn auto_budget(self) -> Self {
        self.with(|spec| spec.options.budget = Some(Budget::Auto))
    }

    /// Accepts overlapping regions inside this one without a warning.
    ///
    /// ```
    /// let region = remat::Region::checkpoint("stage").allow_nested();
    /// ```
    pub fn allow_nested(self) -> Self {
        self.with(|spec| spec.allow_nested = true)
    }

    /// Runs `body` once, inside the region.
    ///
    /// ```
    /// assert_eq!(remat::Region::checkpoint("sum").run(|| 1 + 2), 3);
    /// ```
    ///
    /// # Panics
    ///
    /// As [`Self::enter`] does.
    pub fn run<R>(&self, body: impl FnOnce() -> R) -> R {
        let guard = self.enter();
        let result = body();
        // Ending a region panics if `decide` does, and Rust would leak a value that is being returned.
        drop(guard);
        result
    }

    /// Puts this thread inside the region until the guard is dropped.
    ///
    /// ```
    /// let region = remat::Region::checkpoint("block");
    /// let guard = region.enter();
    /// // Operators here are in the region.
    /// drop(guard);
    /// ```
    ///
    /// # Panics
    ///
    /// If `REMAT_POLICY` names a bad policy, or regions overlap and the policy makes that fatal.
    pub fn enter(&self) -> Guard {
        stack::enter(&self.spec, true, None)
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.spec, f)
    }
}

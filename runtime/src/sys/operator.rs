//! An operator on its way to a kernel, and the capture that can run it again.

use std::ffi::{CStr, CString, c_char, c_void};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::status::{array, check};
use super::{Device, Failure, Placed, Storage, StorageId, Stream, TensorFacts, ffi};
use crate::lock::{assert_none_held, lock};
use remat_plan::graph::{Argument, Draws, Operator, Schema};

/// What is worked out once for each overload.
pub(super) struct Description {
    operator: Operator,
    randomness: Option<ffi::Randomness>,
}

// SAFETY: the operator handle in it is immutable, and is never freed.
unsafe impl Sync for Description {}

/// # Safety
///
/// `op` points to a live operator handle.
pub(super) unsafe fn describe(op: *const ffi::OperatorHandle) -> &'static Description {
    type Known = FxHashMap<(String, String), &'static Description>;
    static KNOWN: Mutex<Option<Known>> = Mutex::new(None);

    // SAFETY: the caller's promise.
    let schema = unsafe { read_schema(op) };
    let (name, overload) = (schema.name.clone(), schema.overload.clone());
    let mut known = lock(&KNOWN);
    known.get_or_insert_default().entry((name.clone(), overload.clone())).or_insert_with(|| {
        let operator = Operator::new(schema);
        let randomness = match operator.draws {
            Draws::Argument => with_generator(&name, &overload, false),
            Draws::Sibling(sibling) => with_generator(&name, sibling, false),
            Draws::FusedDropout(sibling) => with_generator(sibling, "", true),
            Draws::Nothing | Draws::Shared => None,
        };
        Box::leak(Box::new(Description { operator, randomness }))
    })
}

fn with_generator(name: &str, overload: &str, is_fused_dropout: bool) -> Option<ffi::Randomness> {
    let (name, overload) = (CString::new(name).ok()?, CString::new(overload).ok()?);
    // SAFETY: both strings end in a zero byte.
    let overload = unsafe { ffi::remat_operator_find(name.as_ptr(), overload.as_ptr()) };
    // SAFETY: a handle that the shim found lives for ever.
    let schema = (!overload.is_null()).then(|| unsafe { read_schema(overload) })?;
    let argument = schema.arguments.iter().position(|argument| argument.is_generator)?;
    Some(ffi::Randomness { overload, argument: argument as u32, is_fused_dropout })
}

/// # Safety
///
/// `op` points to a live operator handle.
unsafe fn read_schema(op: *const ffi::OperatorHandle) -> Schema {
    // SAFETY: the schema owns these strings, and outlives this call.
    let text = |text: *const c_char| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned();
    let mut facts = MaybeUninit::uninit();
    // SAFETY: the shim fills in every field.
    let facts = unsafe {
        ffi::remat_schema_facts(op, facts.as_mut_ptr());
        facts.assume_init()
    };
    let argument = |index| {
        let mut facts = MaybeUninit::uninit();
        // SAFETY: the index is in range, and the shim fills in every field.
        let facts = unsafe {
            ffi::remat_argument_facts(op, index, facts.as_mut_ptr());
            facts.assume_init()
        };
        let ffi::ArgumentFacts { name, is_written, is_generator } = facts;
        Argument { name: text(name), is_written, is_generator }
    };
    Schema {
        name: text(facts.name),
        overload: text(facts.overload),
        arguments: (0..facts.argument_count).map(argument).collect(),
        makes_tensors: facts.tensor_results > facts.aliased_results,
        is_standard: facts.core || facts.pointwise || facts.reduction,
        is_pointwise: facts.pointwise,
        is_seeded: facts.seeded,
        has_dynamic_shape: facts.dynamic_shape,
        changes_only_geometry: facts.inplace_view,
        may_write_undeclared: facts.maybe_mutating,
    }
}

/// An operator that has not run yet. Running it consumes this, so it runs at most once.
pub(crate) struct Invocation<'a> {
    raw: *mut ffi::Invocation,
    description: &'static Description,
    frame: PhantomData<&'a mut ffi::Invocation>,
    observer: Option<Box<dyn Observer>>,
}

/// Sees an operator just before its kernel runs, and just after.
pub(crate) trait Observer {
    fn before(&mut self, invocation: &Invocation<'_>);
    /// `None` if it threw.
    fn after(&mut self, outcome: Option<&Outcome<'_>>);
}

/// An operator that has run.
pub(crate) struct Outcome<'a>(&'a ffi::Invocation, *const ffi::Invocation);

impl<'a> Invocation<'a> {
    /// # Safety
    ///
    /// `raw` is the shim's invocation of this operator, which has not run and lives for `'a`.
    pub(super) unsafe fn new(raw: *mut ffi::Invocation, description: &'static Description) -> Self {
        Self { raw, description, frame: PhantomData, observer: None }
    }

    fn head(&self) -> &ffi::Invocation {
        // SAFETY: the invocation outlives `self`, and changes only when `self` is consumed.
        unsafe { &*self.raw }
    }

    pub fn operator(&self) -> &'static Operator {
        &self.description.operator
    }

    /// Its tensor arguments, with lists flattened.
    pub fn inputs(&self) -> &[TensorFacts] {
        // SAFETY: the invocation owns the array and the tensors, and the wrapper is transparent.
        unsafe { array(self.head().inputs.cast(), self.head().input_count) }
    }

    pub fn device(&self) -> Device {
        self.head().stream.device
    }

    pub fn sequence(&self) -> u64 {
        self.head().sequence
    }

    /// An argument that is a number or a flag. Any other reads as NaN.
    pub fn number(&self, argument: usize) -> f64 {
        // SAFETY: the invocation is alive, and the shim checks the index.
        unsafe { ffi::remat_invocation_number(self.raw, argument) }
    }

    /// One bit for each argument that it writes to.
    pub fn written(&self) -> u64 {
        self.operator().written(|argument| self.number(argument))
    }

    pub fn is_random(&self) -> bool {
        self.operator().is_random(|argument| self.number(argument))
    }

    pub fn is_transposed(&self) -> bool {
        self.operator().is_transposed(|argument| self.number(argument))
    }

    /// Whether an input is a trainable weight or a view of one.
    pub fn is_parameter(&self, input: usize) -> bool {
        // SAFETY: the invocation is alive, and the index is in range.
        input < self.inputs().len()
            && unsafe { ffi::remat_invocation_is_parameter(self.raw, input) }
    }

    pub fn requires_grad(&self, input: usize) -> bool {
        // SAFETY: the invocation is alive, and the index is in range.
        input < self.inputs().len()
            && unsafe { ffi::remat_invocation_requires_grad(self.raw, input) }
    }

    /// Whether an input that is a weight, or a view of one, has no gradient yet.
    pub fn awaits_gradient(&self, input: usize) -> bool {
        // SAFETY: the invocation is alive, and the index is in range.
        input < self.inputs().len()
            && unsafe { ffi::remat_invocation_awaits_gradient(self.raw, input) }
    }

    /// If a retry `is_allowed`, it runs again after a failed allocation, once its generator and the
    /// arguments with the bits in `written` have been put back. Otherwise only the allocation does.
    pub fn run_under_budget(&mut self, written: u64, is_allowed: bool) {
        let (writes_early, is_random) = (self.operator().writes_early(), self.is_random());
        let retry = ffi::Retry { written, writes_early, is_allowed, is_random };
        // SAFETY: the invocation is alive, and `&mut self` excludes other borrows.
        unsafe { ffi::remat_invocation_set_retry(self.raw, retry) }
    }

    /// Whether it can draw from a generator of remat's. No other is ever rewound.
    pub fn takes_a_generator(&self) -> bool {
        self.description.randomness.as_ref().is_some_and(|randomness| {
            // SAFETY: a handle that the shim found lives for ever.
            !randomness.is_fused_dropout
                || unsafe { ffi::remat_operator_runs_on(randomness.overload, self.device()) }
        })
    }

    /// Keeps the write hook quiet about these inputs while the operator runs.
    pub fn mute(&mut self, is_muted: impl Fn(&TensorFacts) -> bool) {
        for index in 0..self.inputs().len() {
            if is_muted(&self.inputs()[index]) {
                // SAFETY: the index is in range, and `&mut self` excludes other borrows.
                unsafe { (*self.head().inputs.add(index)).muted = true };
            }
        }
    }

    pub fn show_to(&mut self, observer: Box<dyn Observer>) {
        self.observer = Some(observer);
    }

    /// Runs the operator. `None` means that it threw, and the exception will reach its caller.
    pub fn run(self) -> Option<Outcome<'a>> {
        self.run_with(ptr::null_mut(), false)
    }

    /// Runs the operator and captures it, with its generator's state if it `is_random`.
    pub fn run_captured(self, is_random: bool) -> Option<(Outcome<'a>, Call)> {
        let mut call = ptr::null_mut();
        let outcome = self.run_with(&raw mut call, is_random)?;
        Some((outcome, Call(NonNull::new(call)?)))
    }

    fn run_with(mut self, call: *mut *mut ffi::Call, is_random: bool) -> Option<Outcome<'a>> {
        assert_none_held();
        let randomness = self.description.randomness.as_ref().filter(|_| is_random);
        let randomness = randomness.map_or(ptr::null(), ptr::from_ref);
        let mut observer = self.observer.take();
        if let Some(observer) = &mut observer {
            observer.before(&self);
        }
        // SAFETY: the operator has not run, and the invocation is left alone for the rest of `'a`.
        let outcome = unsafe {
            let has_run = ffi::remat_invocation_run(self.raw, call, randomness);
            has_run.then(|| Outcome(&*self.raw, self.raw))
        };
        if let Some(observer) = &mut observer {
            observer.after(outcome.as_ref());
        }
        outcome
    }
}

impl Outcome<'_> {
    /// Its tensor results, with lists flattened.
    pub fn outputs(&self) -> &[TensorFacts] {
        // SAFETY: the invocation owns the array and the tensors, and the wrapper is transparent.
        unsafe { array(self.0.outputs.cast(), self.0.output_count) }
    }

    /// The stream that it ran on.
    pub fn stream(&self) -> Stream {
        self.0.stream
    }

    fn earlier_inputs(&self) -> &[ffi::TensorFacts] {
        // SAFETY: the invocation owns the array. Its pointers may be stale, and are not followed.
        unsafe { array(self.0.inputs, self.0.input_count) }
    }

    pub fn input_count(&self) -> usize {
        self.0.input_count
    }

    /// The sizes that its inputs' storages had before it ran, summed.
    pub fn input_storage_bytes(&self) -> u64 {
        self.earlier_inputs().iter().map(|input| input.storage_bytes).sum()
    }

    pub fn had_input(&self, storage: StorageId) -> bool {
        self.earlier_inputs().iter().any(|input| input.storage.addr() == storage.0)
    }

    pub fn has_input_on_another_accelerator(&self) -> bool {
        let device = self.0.stream.device;
        self.earlier_inputs().iter().any(|input| !input.device.is_cpu() && input.device != device)
    }

    /// Reads an input as it is now.
    pub fn input<R>(&self, input: usize, read: impl FnOnce(&TensorFacts) -> R) -> R {
        assert!(input < self.0.input_count);
        let mut facts = MaybeUninit::uninit();
        // SAFETY: the index is in range, and the shim fills in every field.
        let facts = unsafe {
            ffi::remat_invocation_input(self.1, input, facts.as_mut_ptr());
            facts.assume_init()
        };
        read(&TensorFacts(facts))
    }
}

/// An operator call with everything but its inputs' storages.
pub(crate) struct Call(NonNull<ffi::Call>);

// SAFETY: a call is immutable, and refers to no thread's state.
unsafe impl Send for Call {}
// SAFETY: as for `Send`.
unsafe impl Sync for Call {}

/// Which of a call's tensors one is.
#[derive(Clone, Copy)]
pub(crate) enum Side {
    Input,
    Result,
}

/// Is shown each input of a replay once it has run, and then each result. It must not panic.
type Inspect<'a> = &'a mut dyn FnMut(Side, usize, &TensorFacts);

impl Call {
    /// The same for two calls only if all that can choose a kernel was set alike for both.
    pub fn settings(&self) -> usize {
        // SAFETY: `self` owns a live call.
        unsafe { ffi::remat_call_settings(self.0.as_ptr()) }.addr()
    }

    /// Runs it again, and returns the storages of its first `results` tensor results.
    ///
    /// Each input holds the value that it held in forward. There are none for an operator that
    /// reads only its inputs' geometry.
    pub fn replay(
        &self,
        inputs: &[Placed],
        results: usize,
        mut inspect: Option<Inspect<'_>>,
    ) -> Result<Results, Failure> {
        unsafe extern "C" fn visit(
            inspect: *mut c_void,
            is_result: bool,
            index: usize,
            facts: *const ffi::TensorFacts,
        ) {
            let side = if is_result { Side::Result } else { Side::Input };
            // SAFETY: `inspect` is the closure below, the tensor is alive, and the wrapper is transparent.
            unsafe { (*inspect.cast::<Inspect<'_>>())(side, index, &*facts.cast()) }
        }
        let inspector =
            inspect.as_mut().map(|it| ffi::Inspector { context: ptr::from_mut(it).cast(), visit });
        // SAFETY: `self` owns a live call.
        let expected = unsafe { ffi::remat_call_input_count(self.0.as_ptr()) };
        assert!(inputs.is_empty() || inputs.len() == expected);
        assert_none_held();
        let raw = |index| match inputs.get(index) {
            Some(Placed { storage, shift }) => {
                ffi::Placed { storage: storage.0.as_ptr(), shift: *shift }
            }
            None => ffi::Placed { storage: ptr::null_mut(), shift: 0 },
        };
        let raw: SmallVec<[_; 6]> = (0..expected).map(raw).collect();
        let mut outputs = SmallVec::<[_; 4]>::from_elem(ptr::null_mut(), results);
        // SAFETY: both arrays have the lengths that the shim expects.
        let succeeded = unsafe {
            let (call, outputs) = (self.0.as_ptr(), outputs.as_mut_ptr());
            ffi::remat_call_replay(call, raw.as_ptr(), outputs, results, inspector.as_ref())
        };
        let outputs = outputs.into_iter().map(|raw| NonNull::new(raw).map(Storage)).collect();
        check(succeeded).map(|()| outputs)
    }
}

pub(crate) type Results = SmallVec<[Option<Storage>; 4]>;

impl Clone for Call {
    fn clone(&self) -> Self {
        // SAFETY: `self` keeps the call alive.
        unsafe { ffi::remat_call_retain(self.0.as_ptr()) };
        Self(self.0)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // SAFETY: `self` owns the call.
        unsafe { ffi::remat_call_release(self.0.as_ptr()) }
    }
}

//! The shim's C interface. Each struct here mirrors one in `shim/`.

use std::ffi::{c_char, c_void};

use std::mem::offset_of;

use remat_plan::graph::{Determinism, Stride, View};

macro_rules! opaque {
    ($($name:ident),*) => {$(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )*};
}
opaque!(StorageImpl, OperatorHandle, Call, Event, Meter, Pass, WeakTensor);

/// The shim asserts the same size, and the same offset of the last field.
macro_rules! layouts {
    ($($name:ident: $size:literal, $last:ident at $offset:literal;)*) => {$(
        const _: () = assert!(size_of::<$name>() == $size && offset_of!($name, $last) == $offset);
    )*};
}
layouts! {
    Device: 2, index at 1;
    Stream: 16, device at 8;
    Reading: 16, peak at 8;
    Placed: 16, shift at 8;
    Stride: 16, bytes at 8;
    Runs: 32, rank at 24;
    Inspector: 16, visit at 8;
    TensorFacts: 56, muted at 52;
    Invocation: 56, sequence at 48;
    Saved: 88, may_read_storage at 81;
    Randomness: 16, is_fused_dropout at 12;
    Determinism: 4, is_single_threaded at 3;
    ArgumentFacts: 16, is_generator at 9;
    SchemaFacts: 48, maybe_mutating at 46;
    Retry: 16, is_random at 10;
    Tries: 8, futile at 4;
    Block: 24, is_expandable at 18;
    Handlers: 104, before_growth at 96;
}

/// tch cannot name every device, so this is libtorch's own pair of numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Device {
    pub(super) kind: i8,
    pub(super) index: i8,
}

/// A queue of work on a device. The CPU has exactly one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Stream {
    pub(super) id: i64,
    pub device: Device,
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Reading {
    pub now: i64,
    pub peak: i64,
}

#[repr(C)]
pub struct Placed {
    pub storage: *mut StorageImpl,
    pub shift: u64,
}

#[repr(C)]
pub struct Runs {
    start: u64,
    run: u64,
    strides: *const Stride,
    rank: usize,
}

impl Runs {
    /// It points into `view`, which is of a storage whose first byte is now byte `shift`.
    pub(super) fn of(view: &View, shift: u64) -> Self {
        let View { start, run, strides } = view;
        Self { start: start - shift, run: *run, strides: strides.as_ptr(), rank: strides.len() }
    }
}

#[repr(C)]
pub struct Inspector {
    pub context: *mut c_void,
    pub visit: unsafe extern "C" fn(*mut c_void, bool, usize, *const TensorFacts),
}

#[repr(C)]
pub struct TensorFacts {
    pub storage: *mut StorageImpl,
    pub storage_bytes: u64,
    pub sizes: *const i64,
    pub strides: *const i64,
    pub offset: i64,
    pub rank: u32,
    pub argument: u16,
    pub device: Device,
    pub scalar_type: i8,
    pub item_bytes: u8,
    pub borrowed: bool,
    pub is_part: bool,
    pub muted: bool,
}

/// The head of the shim's `Invocation`.
#[repr(C)]
pub struct Invocation {
    pub inputs: *mut TensorFacts,
    pub input_count: usize,
    pub outputs: *const TensorFacts,
    pub output_count: usize,
    pub stream: Stream,
    pub sequence: u64,
}

#[repr(C)]
pub struct Saved {
    pub facts: TensorFacts,
    pub stream: Stream,
    pub sequence: u64,
    pub is_parameter: bool,
    pub may_read_storage: bool,
}

#[repr(C)]
pub struct Randomness {
    pub overload: *const OperatorHandle,
    pub argument: u32,
    pub is_fused_dropout: bool,
}

#[repr(C)]
pub struct ArgumentFacts {
    pub name: *const c_char,
    pub is_written: bool,
    pub is_generator: bool,
}

#[repr(C)]
pub struct SchemaFacts {
    pub name: *const c_char,
    pub overload: *const c_char,
    pub argument_count: usize,
    pub tensor_results: usize,
    pub aliased_results: usize,
    pub core: bool,
    pub pointwise: bool,
    pub reduction: bool,
    pub seeded: bool,
    pub dynamic_shape: bool,
    pub inplace_view: bool,
    pub maybe_mutating: bool,
}

#[repr(C)]
pub struct Retry {
    pub written: u64,
    pub writes_early: bool,
    pub is_allowed: bool,
    pub is_random: bool,
}

/// The tries at one piece of work so far, and those after which nothing could be freed.
#[derive(Default)]
#[repr(C)]
pub struct Tries {
    pub all: u32,
    pub futile: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Probe {
    Matmul,
    Memory,
    Link,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Block {
    pub address: u64,
    pub bytes: u64,
    pub is_free: bool,
    pub begins_segment: bool,
    pub is_expandable: bool,
}

#[repr(C)]
pub struct Handlers {
    pub describe: unsafe extern "C" fn(*const OperatorHandle) -> *const c_void,
    pub record: unsafe extern "C" fn(*const c_void, *mut Invocation) -> bool,
    pub wants_saved: extern "C" fn() -> bool,
    pub pack: unsafe extern "C" fn(*const Saved) -> *mut c_void,
    pub unpack: unsafe extern "C" fn(*mut c_void, bool, *mut StorageImpl, bool) -> Placed,
    pub release: unsafe extern "C" fn(*mut c_void),
    pub before_write: unsafe extern "C" fn(*mut StorageImpl, bool),
    pub pass_begins: unsafe extern "C" fn(u64, *const Pass),
    pub pass_ends: extern "C" fn(u64) -> bool,
    pub out_of_memory: extern "C" fn(&[Device; 2], &mut Tries) -> bool,
    pub ran_out_for_good: extern "C" fn(Device),
    pub place: extern "C" fn(Stream, u64) -> *mut StorageImpl,
    pub before_growth: extern "C" fn(Stream, u64),
}

unsafe extern "C" {
    pub safe fn remat_last_error() -> *const c_char;
    pub fn remat_set_error(text: *const u8, length: usize);

    pub fn remat_storage_retain(storage: *mut StorageImpl);
    pub fn remat_storage_release(storage: *mut StorageImpl);
    pub fn remat_weak_retain(storage: *mut StorageImpl);
    pub fn remat_weak_release(storage: *mut StorageImpl);
    pub fn remat_weak_upgrade(storage: *mut StorageImpl) -> *mut StorageImpl;
    pub fn remat_storage_owners(storage: *mut StorageImpl) -> u32;
    pub fn remat_storage_bytes(storage: *const StorageImpl) -> u64;
    pub fn remat_storage_device(storage: *const StorageImpl) -> Device;
    pub fn remat_storage_address(storage: *const StorageImpl) -> *mut u8;
    pub fn remat_storage_has_allocator(storage: *const StorageImpl) -> bool;
    pub fn remat_storage_is_pinned(storage: *const StorageImpl) -> bool;
    pub fn remat_storage_hash(storage: *const StorageImpl, runs: &Runs, hash: &mut u64) -> bool;
    pub fn remat_storage_sums(storage: *mut StorageImpl, runs: &Runs) -> *mut StorageImpl;
    pub fn remat_sums_compare(
        left: *const *mut StorageImpl,
        right: *const *mut StorageImpl,
        count: usize,
        index: &mut usize,
    ) -> bool;
    pub safe fn remat_resizes() -> u64;
    pub fn remat_storage_is_resized_since(storage: *const StorageImpl, time: u64) -> bool;
    pub fn remat_storage_is_watched(storage: *const StorageImpl) -> bool;
    pub fn remat_storage_used_on(storage: *const StorageImpl, stream: Stream) -> bool;
    pub safe fn remat_storage_allocate(
        device: Device,
        bytes: u64,
        pinned: bool,
    ) -> *mut StorageImpl;
    pub fn remat_storage_window(
        whole: *mut StorageImpl,
        offset: u64,
        bytes: u64,
    ) -> *mut StorageImpl;
    pub fn remat_storage_copy(
        target: *mut StorageImpl,
        target_offset: u64,
        source: *mut StorageImpl,
        source_offset: u64,
        bytes: u64,
        blocking: bool,
    ) -> bool;
    pub fn remat_storage_copy_runs(
        spread: *mut StorageImpl,
        runs: &Runs,
        packed: *mut StorageImpl,
        at: u64,
        packs: bool,
    ) -> bool;
    pub fn remat_tensor_facts(tensor: *const c_void, facts: *mut TensorFacts);
    pub fn remat_watch_arm(storage: *mut StorageImpl);
    pub fn remat_watch_disarm(storage: *mut StorageImpl);

    pub safe fn remat_stream_current(device: Device, stream: &mut Stream) -> bool;
    pub safe fn remat_stream_create(device: Device, stream: &mut Stream) -> bool;
    pub safe fn remat_stream_exchange(stream: &mut Stream) -> bool;
    pub safe fn remat_event_record(stream: Stream, is_timed: bool) -> *mut Event;
    pub fn remat_event_block(event: *const Event, stream: Stream) -> bool;
    pub fn remat_event_is_done(event: *const Event) -> bool;
    pub fn remat_event_synchronize(event: *const Event);
    pub fn remat_event_seconds_between(
        start: *const Event,
        end: *const Event,
        seconds: &mut f64,
    ) -> bool;
    pub fn remat_event_release(event: *mut Event);

    pub fn remat_call_retain(call: *mut Call);
    pub fn remat_call_release(call: *mut Call);
    pub fn remat_call_input_count(call: *const Call) -> usize;
    pub fn remat_call_settings(call: *const Call) -> *const c_void;
    pub fn remat_call_replay(
        call: *const Call,
        inputs: *const Placed,
        outputs: *mut *mut StorageImpl,
        output_count: usize,
        inspector: Option<&Inspector>,
    ) -> bool;

    pub safe fn remat_set_recording(on: bool);
    pub fn remat_schema_facts(op: *const OperatorHandle, facts: *mut SchemaFacts);
    pub fn remat_argument_facts(op: *const OperatorHandle, index: usize, facts: *mut ArgumentFacts);
    pub fn remat_operator_find(
        name: *const c_char,
        overload: *const c_char,
    ) -> *const OperatorHandle;
    pub fn remat_operator_runs_on(op: *const OperatorHandle, device: Device) -> bool;
    pub safe fn remat_refused_bytes() -> u64;
    pub safe fn remat_thread_count() -> u64;
    pub safe fn remat_is_inside_parallel_loop() -> bool;
    pub safe fn remat_determinism() -> Determinism;
    pub fn remat_invocation_number(call: *const Invocation, argument: usize) -> f64;
    pub fn remat_invocation_is_parameter(call: *const Invocation, input: usize) -> bool;
    pub fn remat_invocation_requires_grad(call: *const Invocation, input: usize) -> bool;
    pub fn remat_invocation_awaits_gradient(call: *const Invocation, input: usize) -> bool;
    pub fn remat_invocation_set_retry(call: *mut Invocation, retry: Retry);
    pub fn remat_invocation_input(call: *const Invocation, input: usize, facts: *mut TensorFacts);
    pub fn remat_invocation_run(
        call: *mut Invocation,
        captured: *mut *mut Call,
        randomness: *const Randomness,
    ) -> bool;

    pub safe fn remat_install(handlers: &Handlers) -> bool;
    pub safe fn remat_follow_python();
    pub safe fn remat_python_has_saved_hooks() -> bool;
    pub safe fn remat_python_is_in_checkpoint_node() -> bool;
    pub safe fn remat_python_release() -> *mut c_void;
    pub fn remat_python_retake(state: *mut c_void);
    pub safe fn remat_grad_is_enabled() -> bool;
    pub fn remat_pass_bare_weights(
        pass: *const Pass,
        context: *mut c_void,
        visit: unsafe extern "C" fn(*mut c_void, *const StorageImpl),
    );
    pub fn remat_pass_keeps_graph(pass: *const Pass) -> bool;
    pub safe fn remat_next_sequence() -> u64;
    pub safe fn remat_current_pass() -> i64;
    pub fn remat_pass_nodes(
        pass: *const Pass,
        only_optimised: bool,
        context: *mut c_void,
        visit: unsafe extern "C" fn(*mut c_void, u64, u64),
    );
    pub safe fn remat_current_thread() -> u64;
    pub fn remat_hand_off(
        thread: u64,
        job: unsafe extern "C" fn(*mut c_void),
        context: *mut c_void,
    ) -> bool;

    pub safe fn remat_current_node(thread: &mut u64, sequence: &mut u64) -> bool;
    pub fn remat_weak_tensor(tensor: *const c_void) -> *mut WeakTensor;
    pub fn remat_weak_tensor_release(tensor: *mut WeakTensor);
    pub fn remat_weak_tensor_is_alive(tensor: *const WeakTensor) -> bool;
    pub fn remat_weak_tensor_address(tensor: *const WeakTensor) -> *const c_void;
    pub fn remat_weak_tensor_storage(tensor: *const WeakTensor) -> *mut StorageImpl;

    pub safe fn remat_meter_start() -> *mut Meter;
    pub fn remat_meter_stop();
    pub fn remat_meter_release(meter: *mut Meter);
    pub fn remat_meter_peak(meter: *const Meter) -> i64;
    pub fn remat_meter_take_recent(meter: *const Meter) -> Reading;
    pub safe fn remat_cpu_tensor_bytes() -> u64;
    pub safe fn remat_accelerator_reserved(device: Device) -> i64;
    pub fn remat_accelerators(devices: *mut Device, room: usize) -> usize;
    pub safe fn remat_accelerator_read(device: Device, reset_peak: bool) -> Reading;
    pub safe fn remat_accelerator_failed_allocations(device: Device, count: &mut u64) -> bool;
    pub safe fn remat_accelerator_room(device: Device, room: &mut u64) -> bool;
    pub safe fn remat_accelerator_time(
        device: Device,
        probe: Probe,
        kind: i8,
        size: i64,
        seconds: &mut f64,
    ) -> bool;
    pub safe fn remat_accelerator_empty_cache(device: Device);
    pub safe fn remat_accelerator_flushes(device: Device) -> u64;
    pub safe fn remat_accelerator_cached(device: Device) -> u64;
    /// How many calls in the process have a budget. The shim only reads it.
    #[link_name = "remat_budgets"]
    pub safe static BUDGETS: std::sync::atomic::AtomicUsize;
    pub safe fn remat_blocks_are_cached(device: Device) -> bool;
    pub fn remat_blocks_list(
        stream: Stream,
        list: *mut c_void,
        push: unsafe extern "C" fn(*mut c_void, Block),
    );
    pub fn remat_blocks_take(bytes: u64, may_grow: bool) -> *mut StorageImpl;
    pub fn remat_storage_is_one_block(storage: *const StorageImpl) -> bool;
    pub fn remat_storage_move(
        storage: *mut StorageImpl,
        place: *mut StorageImpl,
        stream: Stream,
    ) -> bool;
    pub safe fn remat_is_capturing() -> bool;
    pub safe fn remat_segments_can_expand(device: Device) -> bool;
    pub fn remat_segments_turn_on();
    pub fn remat_segments_switch_back();
    pub safe fn remat_gauge_read(device: Device) -> Reading;
    pub fn remat_device_name(device: Device, text: *mut u8, room: usize) -> usize;
}

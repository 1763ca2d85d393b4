//! Safe wrappers around the C++ shim. This is the only module with `unsafe`.

mod blocks;
mod custom_node;
mod device;
mod excerpt;
mod ffi;
mod fingerprint;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod heap;
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
#[path = "no_heap.rs"]
mod heap;
mod hooks;
mod host;
mod mask;
mod meter;
mod observe;
mod operator;
mod process;
mod rates;
mod segments;
mod status;
mod storage;
mod stream;
mod tensor;
mod work;

pub(crate) use blocks::{Block, Request, Spare};
pub(crate) use custom_node::{Backward, attach_backward};
pub(crate) use device::accelerators;
pub(crate) use excerpt::{Excerpt, Placed};
pub(crate) use ffi::{
    BUDGETS, Device, Reading, Stream, Tries, remat_cpu_tensor_bytes as cpu_tensor_bytes,
    remat_determinism as determinism, remat_grad_is_enabled as grad_is_enabled,
    remat_is_capturing as is_capturing, remat_is_inside_parallel_loop as is_inside_parallel_loop,
    remat_next_sequence as next_sequence, remat_python_has_saved_hooks as python_has_saved_hooks,
    remat_python_is_in_checkpoint_node as python_is_in_checkpoint_node,
    remat_refused_bytes as refused_bytes, remat_resizes as resizes,
    remat_set_recording as set_recording, remat_thread_count as thread_count,
};
pub(crate) use fingerprint::Fingerprint;
pub(crate) use heap::{Headroom, idle_bytes as idle_heap_bytes, release_idle as release_idle_heap};
pub(crate) use hooks::{Hooks, Pass, Saved, Unpacking, current_pass, install};
pub(crate) use host::{host_room, resident};
pub(crate) use mask::Mask;
pub(crate) use meter::{Meter, Metering};
pub(crate) use observe::{Node, WeakTensor};
pub(crate) use operator::{Call, Invocation, Observer, Outcome, Results, Side};
pub(crate) use process::{Thread, between_forks, forks, on_new_thread, thread_is_ending};
pub(crate) use segments::Segments;
pub(crate) use status::{Failure, OUT_OF_MEMORY, Shortage};
pub(crate) use storage::{Storage, StorageId, StorageRef, WeakStorage};
pub(crate) use stream::Event;
pub(crate) use tensor::{TensorFacts, with_storages};
pub(crate) use work::Work;

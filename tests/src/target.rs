//! The devices that the tests run on.

use std::sync::{Mutex, MutexGuard, PoisonError};

use tch::nn::VarStore;
use tch::{Cuda, Device, Kind, Tensor};

use crate::{allocators, native, sim};

/// The options of an ordinary tensor.
pub const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);

/// Where a test's tensors are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Swapping goes to disk.
    Cpu,
    /// The simulated accelerator.
    Simulated,
    /// A real GPU. `REMAT_TEST_DEVICE=cuda` puts it in the simulated one's place.
    Cuda,
}

/// Waits for this test's turn with libtorch's global state, and resets that.
///
/// The turn lasts until the test's thread ends, since its swap buffers go only then.
pub fn take_turn() {
    static TURN: Mutex<()> = Mutex::new(());
    thread_local!(static OWN: MutexGuard<'static, ()> = TURN.lock().unwrap_or_else(PoisonError::into_inner));
    OWN.with(|_| ());
    if Target::accelerator() == Target::Simulated {
        sim::reset();
    }
    Cuda::cudnn_set_benchmark(false);
    native::use_deterministic_cudnn();
    tch::set_num_threads(1);
    tch::manual_seed(0);
}

impl Target {
    /// This process's accelerator.
    pub fn accelerator() -> Self {
        match std::env::var("REMAT_TEST_DEVICE").as_deref() {
            Ok("cuda") => Self::Cuda,
            _ => Self::Simulated,
        }
    }

    /// The CPU and the accelerator.
    pub fn all() -> [Self; 2] {
        [Self::Cpu, Self::accelerator()]
    }

    /// A differentiable copy on this device.
    pub fn place(self, tensor: &Tensor) -> Tensor {
        match self {
            Self::Cpu => tensor.to_device(Device::Cpu),
            Self::Simulated => sim::to_device(tensor, 0),
            Self::Cuda => tensor.to_device(Device::Cuda(0)),
        }
    }

    /// A copy in the host memory that this device reads by itself.
    pub fn pin(self, tensor: &Tensor) -> Tensor {
        match self {
            Self::Cpu => tensor.copy(),
            Self::Simulated => {
                let mut pinned = sim::pinned_like(tensor);
                pinned.copy_(tensor);
                pinned
            }
            Self::Cuda => tensor.pin_memory(Device::Cuda(0)),
        }
    }

    /// Waits until the device has done all that it has been given.
    pub fn synchronize(self) {
        match self {
            Self::Cpu => {}
            Self::Simulated => sim::synchronize(),
            Self::Cuda => Cuda::synchronize(0),
        }
    }

    /// Moves a model's variables to this device.
    pub fn adopt(self, store: &VarStore) {
        for mut variable in store.variables().into_values() {
            variable.set_data(&self.place(&variable.detach()));
        }
    }

    /// Runs `body` in mixed precision.
    pub fn autocast<T>(self, body: impl FnOnce() -> T) -> T {
        match self {
            Self::Cpu => native::cpu_autocast(body),
            Self::Simulated => sim::autocast(body),
            Self::Cuda => tch::autocast(true, body),
        }
    }

    /// Scales a contiguous float tensor through its data pointer, as an all-reduce would.
    pub fn scale_through_pointer(self, tensor: &Tensor, factor: f32) {
        match self {
            Self::Cuda => native::scale_through_blob(tensor, factor),
            _ => sim::scale_through_pointer(tensor, factor),
        }
    }

    /// The bytes of the whole process's tensors on the device.
    pub fn allocated(self) -> i64 {
        match self {
            Self::Cpu => allocators::cpu_tensor_bytes() as i64,
            Self::Simulated => sim::memory(0).current,
            Self::Cuda => native::cuda_allocated(0),
        }
    }

    /// Whether the allocated bytes fall to `bytes`. The engine's thread drops its last task a moment
    /// after backward has returned.
    pub fn settles_at(self, bytes: i64) -> bool {
        (0..500).any(|_| {
            self.allocated() <= bytes || {
                std::thread::sleep(std::time::Duration::from_millis(10));
                false
            }
        })
    }

    /// The races and uses of freed memory that the device has seen.
    pub fn take_violations(self) -> Vec<String> {
        if self != Self::Simulated {
            return Vec::new();
        }
        sim::synchronize();
        sim::take_violations()
    }
}

//! What a profile asks of libtorch beyond memory: which node runs, and where a weight is now.

use std::ptr::NonNull;

use tch::Tensor;

use super::{Storage, Thread, ffi};

/// A node of autograd's graph.
#[derive(Clone, Copy)]
pub(crate) struct Node {
    /// The thread that made it.
    pub thread: Thread,
    /// `None` for the node that stores a weight's gradient.
    pub sequence: Option<u64>,
}

impl Node {
    /// The one that this thread is running.
    pub fn current() -> Option<Self> {
        let (mut thread, mut sequence) = (0, 0);
        ffi::remat_current_node(&mut thread, &mut sequence).then(|| Self {
            thread: Thread(thread),
            sequence: (sequence < u64::MAX).then_some(sequence),
        })
    }
}

/// Follows a tensor, also to new data, and keeps none of its memory alive.
pub(crate) struct WeakTensor(*mut ffi::WeakTensor);

// SAFETY: libtorch's reference counts are atomic.
unsafe impl Send for WeakTensor {}
// SAFETY: as for `Send`.
unsafe impl Sync for WeakTensor {}

impl WeakTensor {
    pub fn new(tensor: &Tensor) -> Self {
        // SAFETY: a tch tensor points to an `at::Tensor`.
        Self(unsafe { ffi::remat_weak_tensor(tensor.as_ptr().cast()) })
    }

    /// The same for all handles of one tensor, and for no other tensor while this lives.
    pub fn address(&self) -> usize {
        // SAFETY: `self` owns a live reference.
        unsafe { ffi::remat_weak_tensor_address(self.0) }.addr()
    }

    pub fn is_alive(&self) -> bool {
        // SAFETY: `self` owns a live reference.
        unsafe { ffi::remat_weak_tensor_is_alive(self.0) }
    }

    pub fn storage(&self) -> Option<Storage> {
        // SAFETY: `self` owns a live reference, and the shim gives away one to the storage.
        NonNull::new(unsafe { ffi::remat_weak_tensor_storage(self.0) }).map(Storage)
    }
}

impl Drop for WeakTensor {
    fn drop(&mut self) {
        // SAFETY: `self` owns the reference.
        unsafe { ffi::remat_weak_tensor_release(self.0) }
    }
}

// Device tensors: making and resizing them, and showing them to CPU kernels.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "memory.h"

namespace sim {

// Hides the CPU operators that stand in for a kernel from whatever the thread has switched on:
// autograd, autocast, or a recorder. Queued work runs on any thread, at any point in its job.
class HostScope {
  c10::InferenceMode inference_{false};
  c10::AutoGradMode gradients_{false};
  c10::impl::ForceDispatchKeyGuard keys_{
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::default_excluded_set | c10::autograd_dispatch_keyset_with_ADInplaceOrView};
};

inline bool on_device(const at::TensorBase& tensor) {
  return tensor.defined() && tensor.device().type() == kDeviceType;
}

at::TensorBase allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType type,
                        c10::DeviceIndex device);

void resize_storage(const c10::Storage& storage, size_t bytes);

// Gives `tensor` this geometry, and grows its storage if it has to.
void set_geometry(const at::TensorBase& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                  int64_t offset);

// The bytes from the first element of `tensor` to its last. Only a write asks for the mutable
// pointer, which calls the storage's materializer.
Access access_to(const at::TensorBase& tensor, bool writes);

// A CPU storage over the same memory, which does not keep `storage` alive.
c10::Storage host_alias(const c10::Storage& storage);

// A tensor over `storage` with the type and geometry of `model`.
at::TensorBase view_like(const at::TensorBase& model, c10::Storage storage);

inline at::TensorBase host_view(const at::TensorBase& tensor) {
  return view_like(tensor, host_alias(tensor.storage()));
}

}  // namespace sim

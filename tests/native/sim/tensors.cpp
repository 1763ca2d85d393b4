#include "tensors.h"

#include <ATen/EmptyTensor.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

namespace sim {

at::TensorBase allocate(c10::IntArrayRef sizes, c10::IntArrayRef strides, c10::ScalarType type,
                        c10::DeviceIndex device) {
  const c10::DeviceGuard guard(c10::Device(kDeviceType, resolve(device)));
  return at::detail::empty_strided_generic(
      sizes, strides, device_allocator(), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1), type);
}

void resize_storage(const c10::Storage& storage, size_t bytes) {
  TORCH_CHECK(storage.resizable(), "Trying to resize storage that is not resizable");
  const c10::DeviceGuard guard(storage.device());
  c10::DataPtr memory = device_allocator()->allocate(bytes);
  if (const size_t kept = std::min(bytes, storage.nbytes())) {
    device_allocator()->copy_data(memory.get(), storage.data(), kept);
  }
  storage.set_data_ptr(std::move(memory));
  storage.set_nbytes(bytes);
}

void set_geometry(const at::TensorBase& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                  int64_t offset) {
  const size_t bytes = at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), offset);
  if (bytes > tensor.storage().nbytes()) resize_storage(tensor.storage(), bytes);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
}

Access access_to(const at::TensorBase& tensor, bool writes) {
  return {writes ? tensor.mutable_data_ptr() : tensor.const_data_ptr(),
          at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize()),
          writes};
}

c10::Storage host_alias(const c10::Storage& storage) {
  c10::DataPtr memory(const_cast<void*>(storage.data()), c10::Device(c10::kCPU));
  return {c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(memory),
          c10::GetCPUAllocator(), /*resizable=*/true};
}

at::TensorBase view_like(const at::TensorBase& model, c10::Storage storage) {
  const c10::DispatchKeySet keys(storage.device_type() == kDeviceType
                                     ? c10::DispatchKey::PrivateUse1
                                     : c10::DispatchKey::CPU);
  auto view =
      at::detail::make_tensor_base<c10::TensorImpl>(std::move(storage), keys, model.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(),
                                                    model.storage_offset());
  view._set_conj(model.is_conj());
  view._set_neg(model.is_neg());
  return view;
}

}  // namespace sim

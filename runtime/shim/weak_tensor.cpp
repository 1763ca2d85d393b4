// References that do not keep a tensor alive, by which a profile finds where a weight is now.
#include "shim.h"

namespace remat {

extern "C" {

WeakTensor* remat_weak_tensor(const at::Tensor* tensor) { return new WeakTensor(tensor->getIntrusivePtr()); }
void remat_weak_tensor_release(WeakTensor* tensor) { delete tensor; }
bool remat_weak_tensor_is_alive(const WeakTensor* tensor) { return !tensor->expired(); }
const void* remat_weak_tensor_address(const WeakTensor* tensor) { return tensor->_unsafe_get_target(); }

StorageImpl* remat_weak_tensor_storage(const WeakTensor* weak) {
  const auto tensor = weak->lock();
  return tensor && facts_of(*tensor, 0).storage != nullptr ? give(tensor->unsafe_storage()) : nullptr;
}

}  // extern "C"

}  // namespace remat

#include "borrowed.h"

#include <ATen/MapAllocator.h>

namespace remat {

namespace {

// The oldest libtorch has no accessor for these.
struct Mapping : at::MapAllocator {
  static int flags_of(const at::MapAllocator& map) { return map.*&Mapping::flags_; }
};

}  // namespace

bool is_borrowed(const StorageImpl& storage) {
  StorageImpl& whole = const_cast<StorageImpl&>(whole_of(storage));
  // Both Tensor.numpy and from_numpy leave this mark.
  const bool may_have_array = is_in_python && storage.device().is_cpu() && !whole.resizable();
  const auto is_shared = [&] {
    const at::MapAllocator* map = at::MapAllocator::fromDataPtr(whole.data_ptr());
    const int flags = map == nullptr ? 0 : Mapping::flags_of(*map);
    return (flags & (at::ALLOCATOR_MAPPED_SHARED | at::ALLOCATOR_MAPPED_SHAREDMEM)) != 0;
  };
  const bool has_other_process = whole.received_cuda() || is_shared();
  return (may_have_array || has_other_process || storage.data_ptr().get_context() == nullptr) && storage.nbytes() > 0;
}

}  // namespace remat

// The watch: one call into Rust just before anyone gets a mutable pointer to a storage.
#include <ATen/MapAllocator.h>
#include <ATen/ops/empty.h>

#include "shim.h"

namespace remat {

namespace {

thread_local Mute* innermost_mute = nullptr;

// The oldest libtorch has no accessor for these.
struct Mapping : at::MapAllocator {
  static int flags_of(const at::MapAllocator& map) { return map.*&Mapping::flags_; }
};

}  // namespace

void tripped(StorageImpl* storage) {
  if (Mute::covers(storage)) return;
  handlers.before_write(storage, Mute::is_in_aten());
  storage->set_allocator(own_allocator(*storage));
}

void check_watch() {
  Unobserved unobserved;
  const at::Tensor probe = at::empty({1}, at::TensorOptions(at::kCPU));
  StorageImpl& storage = *probe.storage().unsafeGetStorageImpl();
  arm(storage);
  probe.fill_(1);
  TORCH_CHECK(!is_armed(storage), "it cannot see writes to tensors; with this libtorch, remat has to be linked into "
                                  "the program itself, not into a shared library");
}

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

Mute::Mute(const c10::OperatorHandle& op, c10::ArrayRef<TensorFacts> inputs)
    : op_(op), inputs_(inputs), outer_(std::exchange(innermost_mute, this)) {}

Mute::~Mute() {
  innermost_mute = outer_;
  for (StorageImpl* storage : tripped_) arm(*storage);
}

bool Mute::covers(StorageImpl* storage) {
  if (innermost_mute == nullptr) return false;
  for (const TensorFacts& input : innermost_mute->inputs_) {
    if (input.storage == storage && input.muted) {
      innermost_mute->tripped_.push_back(storage);
      return true;
    }
  }
  return false;
}

bool Mute::is_in_aten() { return innermost_mute != nullptr && innermost_mute->op_.schema().name().starts_with("aten::"); }

extern "C" {

void remat_watch_arm(StorageImpl* storage) {
  arm(*storage);
  note_resizes(*storage);
}

void remat_watch_disarm(StorageImpl* storage) {
  disarm(*storage);
  storage->set_allocator(own_allocator(*storage));
}

bool remat_storage_is_watched(const StorageImpl* storage) { return is_armed(*storage); }

}  // extern "C"

}  // namespace remat

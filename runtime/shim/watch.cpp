// The watch: one call into Rust just before anyone gets a mutable pointer to a storage.
#include <ATen/ops/empty.h>

#include "unstable/trap.h"

namespace remat {

namespace {

thread_local Mute* innermost_mute = nullptr;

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

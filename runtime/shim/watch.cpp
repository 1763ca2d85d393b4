// The watch: one call into Rust just before anyone gets a mutable pointer to a storage.
#include <c10/core/StorageImpl.h>

#include "shim.h"

namespace remat {

namespace {

thread_local Mute* innermost_mute = nullptr;
thread_local bool arming = false;

void tripped(StorageImpl* storage) {
  if (!arming && !Mute::covers(storage)) handlers.before_write(storage);
}

void disarm(StorageImpl& storage) {
  // The slot may hold a lazy clone's hook, which has to run rather than be cleared.
  arming = true;
  if (storage.has_materializer()) guarded([&] { storage.mutable_data(); });
  arming = false;
}

void arm(StorageImpl& storage) {
  disarm(storage);
  // This throws only if another thread has armed it meanwhile.
  guarded([&] { storage.set_materializer(&tripped); });
}

}  // namespace

bool is_watched(const StorageImpl& storage) { return storage.has_materializer(); }

bool is_borrowed(const StorageImpl& storage) { return storage.data_ptr().get_context() == nullptr && storage.nbytes() > 0; }

Mute::Mute(c10::ArrayRef<TensorFacts> inputs) : inputs_(inputs), outer_(std::exchange(innermost_mute, this)) {}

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

extern "C" {

void remat_watch_arm(StorageImpl* storage) { arm(*storage); }
void remat_watch_disarm(StorageImpl* storage) { disarm(*storage); }
bool remat_storage_is_watched(const StorageImpl* storage) { return is_watched(*storage); }

}  // extern "C"

}  // namespace remat

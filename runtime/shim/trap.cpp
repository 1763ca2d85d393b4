// Sets a storage's one hook, so that the next mutable pointer to it calls `tripped`.
#include "shim.h"

namespace remat {

namespace {

thread_local bool disarming = false;

void materialize(StorageImpl* storage) {
  if (!disarming) tripped(storage);
}

}  // namespace

bool is_armed(const StorageImpl& storage) { return storage.has_materializer(); }

void disarm(StorageImpl& storage) {
  // The slot may hold a lazy clone's hook, which has to run rather than be cleared.
  disarming = true;
  if (storage.has_materializer()) guarded([&] { storage.mutable_data(); });
  disarming = false;
}

void arm(StorageImpl& storage) {
  disarm(storage);
  // This throws only if another thread has armed it meanwhile.
  guarded([&] { storage.set_materializer(&materialize); });
}

}  // namespace remat

// Sets a storage's one hook, so that the next mutable pointer to it calls `tripped`.
#include <mutex>

#include "trap.h"

namespace remat {

namespace {

thread_local bool disarming = false;

void materialize(StorageImpl* storage) {
  if (!disarming) tripped(storage);
}

// The hook is two plain fields, and threads share weights.
std::mutex& mutex_of(const StorageImpl& storage) {
  static auto& mutexes = *new std::array<std::mutex, 61>;
  return mutexes[reinterpret_cast<uintptr_t>(&storage) % mutexes.size()];
}

void clear(StorageImpl& storage) {
  // The slot may hold a lazy clone's hook, which has to run rather than be cleared.
  disarming = true;
  if (storage.has_materializer()) guarded([&] { storage.mutable_data(); });
  disarming = false;
  storage.clear_materializer();
}

}  // namespace

bool is_armed(const StorageImpl& storage) { return storage.has_materializer(); }

void disarm(StorageImpl& storage) {
  std::lock_guard lock(mutex_of(storage));
  clear(storage);
}

void arm(StorageImpl& storage) {
  std::lock_guard lock(mutex_of(storage));
  clear(storage);
  guarded([&] { storage.set_materializer(&materialize); });
}

}  // namespace remat

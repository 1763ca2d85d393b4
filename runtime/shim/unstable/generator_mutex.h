// Two ways to hold a generator's mutex around a kernel, which takes that mutex itself.
#pragma once

#include <pthread.h>

#include <mutex>

#include "../shim.h"

namespace remat {

// A generator with a mutex of its own that advances `shared`, or none. Setting the state of a CUDA
// generator instead would make cuDNN seed its recurrent layers' dropout again.
inline at::Generator alias_of(const at::Generator& shared) {
  static std::array<std::atomic<bool>, c10::COMPILE_TIME_MAX_DEVICE_TYPES> has_none;
  std::atomic<bool>& known = has_none[static_cast<size_t>(shared.device().type())];
  at::Generator alias;
  if (!shared.device().is_cpu() && !known) known = !guarded([&] { alias = shared.graphsafe_get_state(); });
  return alias;
}

#ifdef __GLIBC__

// Holds a mutex, and lets this thread alone take it again meanwhile. A kernel takes its generator's.
class ReentrantHold {
 public:
  static constexpr bool kIsPossible = true;

  explicit ReentrantHold(std::mutex& mutex) : lock_(mutex), data_(mutex.native_handle()->__data), kind_(data_.__kind) {
    if (kind_ == PTHREAD_MUTEX_RECURSIVE) return;
    data_.__count = 1;
    data_.__kind = PTHREAD_MUTEX_RECURSIVE;
  }
  ~ReentrantHold() { data_.__kind = kind_; }

 private:
  std::lock_guard<std::mutex> lock_;
  __pthread_mutex_s& data_;
  int kind_;
};

#else

struct ReentrantHold {
  static constexpr bool kIsPossible = false;
  explicit ReentrantHold(std::mutex&) {}
};

#endif

}  // namespace remat

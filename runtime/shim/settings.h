// The state outside an operator's arguments that can change its result.
#pragma once

#include <shared_mutex>

#include "shim.h"

namespace remat {

// All that can choose a kernel, or change its rounding. Equal settings are one object, which is never freed.
struct Settings;

struct Ambient {
  c10::impl::LocalDispatchKeySet keys;
  const Settings* settings;
  at::ScalarType cpu_autocast, device_autocast;
  bool grad_mode;

  static Ambient current(c10::DeviceType device);
};

// While true, autograd saves tensors on this thread as it does without remat.
inline thread_local bool replaying = false;

// While it lives, this thread runs operators as forward did.
class Replaying {
 public:
  Replaying(const Ambient& forward, c10::DeviceType device);
  ~Replaying();

 private:
  const Ambient& forward_;
  c10::DeviceType device_;
  // A replay that has to change the process's settings runs while no other does.
  std::shared_lock<std::shared_mutex> beside_others_;
  std::unique_lock<std::shared_mutex> alone_;
  Ambient before_;
  bool was_replaying_, was_caching_;
};

}  // namespace remat

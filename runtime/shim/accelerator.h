// The accelerators, and what their allocators say.
#pragma once

#include "shim.h"

namespace remat {

// Those that are in use.
std::vector<Device> accelerators();

// Whether CUDA's allocator is the driver's own, which has no segments and counts no failures.
bool is_allocator_asynchronous();

// None if its allocator keeps no count.
std::optional<uint64_t> failed_allocations(Device device);

// The bytes in use, and the most that a `Sample` has seen since the last call.
Reading take_recent(Device device);

// Notes how much of an accelerator is in use while it lives, for take_recent.
class Sample {
 public:
  explicit Sample(c10::Device device);
  ~Sample();

 private:
  Device device_;
  // What was in use, less all that had ever been allocated.
  std::optional<int64_t> offset_;
};

}  // namespace remat

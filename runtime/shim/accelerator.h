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

// The bytes in use, and the most since the last call. The allocator's own peak is the program's to reset.
Reading take_recent(Device device);

// An allocation has been made there.
void note_level(Device device);

}  // namespace remat

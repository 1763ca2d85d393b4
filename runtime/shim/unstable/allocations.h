// Comes between an accelerator's allocator and all that allocates from it.
#pragma once

#include "../shim.h"

namespace remat {

// From now on, each allocation on this kind of device is measured for budgets, and may be tried again.
void follow_allocations(c10::DeviceType type);

// Allocates on the current device and stream, as if nothing came between.
c10::DataPtr allocate_unseen(c10::Allocator* allocator, size_t bytes);

}  // namespace remat

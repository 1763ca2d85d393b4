// Device and pinned memory. Both are host memory, with a log of which stream touched which bytes.
#pragma once

#include "../compat.h"
#include "streams.h"

namespace sim {

struct Access {
  const void* address;
  size_t bytes;
  bool writes;
};

compat::DeviceAllocator* device_allocator();
c10::Allocator* pinned_allocator();

// Whether `address` is inside a pinned block, even one that has been freed.
bool is_pinned(const void* address);

void fail_pinned_allocations(bool fail);

// Queues `work`, and reports each access that is not ordered after every one it conflicts with.
// The check is made at once, so it does not depend on the order in which the work happens to run.
void submit(c10::Stream stream, const std::string& name, const std::vector<Access>& accesses,
            const Cost& cost, std::function<void()> work);

// Returns freed blocks to the system, lets pinned allocations succeed, and resets the card.
void reset_memory();

}  // namespace sim

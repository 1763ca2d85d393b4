// The account of each device's memory: what is allocated and reserved, and when it runs out.
// The caller of each function holds the lock.
#pragma once

#include "../compat.h"
#include "streams.h"

namespace sim::card {

// One allocation's entry in the account.
using Claim = uint64_t;

// Throws `c10::OutOfMemoryError` if there is no room, even after `empty_cache` has been called.
Claim claim(c10::Stream stream, size_t bytes, void (*empty_cache)(c10::DeviceIndex));

// A block stops being allocated when it is freed, but is recycled only once no stream needs it.
void free(Claim claim);
void recycle(Claim claim);

// Gives up the segments and pages that are wholly free.
void release(c10::DeviceIndex device);

remat::DeviceStats stats(c10::DeviceIndex device);
void reset_peaks(c10::DeviceIndex device);
void reset_totals(c10::DeviceIndex device);

// The bytes that are not reserved, and the capacity.
std::pair<size_t, size_t> free_and_total(c10::DeviceIndex device);

// Gaining or losing a capacity, or a new scale, lays the live blocks out again in their order.
void set_capacity(std::optional<uint64_t> bytes);
void set_scale(uint64_t divisor);

void set_expandable(std::optional<bool> expandable);
void fail_allocation(std::optional<uint64_t> nth);
uint64_t allocations();

// Forgets the settings, counts and peaks.
void reset();

}  // namespace sim::card

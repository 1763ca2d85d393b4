// The account of each device's memory: what is allocated, and when it runs out. It has no gaps, and
// caches nothing. The caller of each function holds the lock.
#pragma once

#include "../compat.h"
#include "streams.h"

namespace sim::card {

// Throws `c10::OutOfMemoryError` if there is no room, even after `empty_cache` has been called.
void claim(c10::DeviceIndex device, size_t size, void (*empty_cache)(c10::DeviceIndex));

// A block stops being allocated when it is freed, but stays reserved until no stream needs it.
void free(c10::DeviceIndex device, size_t size);
void recycle(c10::DeviceIndex device, size_t size);

remat::DeviceStats stats(c10::DeviceIndex device);
void reset_peaks(c10::DeviceIndex device);
void reset_totals(c10::DeviceIndex device);

// The bytes that are not reserved, and the capacity.
std::pair<size_t, size_t> free_and_total(c10::DeviceIndex device);

void set_capacity(std::optional<uint64_t> bytes);
void fail_allocation(std::optional<uint64_t> nth);
uint64_t allocations();

// Forgets the settings, counts and peaks.
void reset();

}  // namespace sim::card

#include "card.h"

#include <array>

namespace sim::card {
namespace {

using compat::StatArray;
using remat::DeviceStats;

constexpr size_t kBoundless = size_t{1} << 50;

struct State {
  std::array<DeviceStats, kDeviceCount> stats;
  std::optional<uint64_t> capacity;
  std::optional<uint64_t> failing;
  uint64_t allocations = 0;
};

// Leaked, because tensors are still freed while statics are destroyed.
State& state() {
  static auto* instance = new State;
  return *instance;
}

// Only the first figure, which is the sum over both of CUDA's pools, is kept.
void add(StatArray& stat, int64_t bytes) {
  stat[0].current += bytes;
  stat[0].peak = std::max(stat[0].peak, stat[0].current);
  (bytes < 0 ? stat[0].freed : stat[0].allocated) += std::abs(bytes);
}

std::array<StatArray*, 2> byte_counts(c10::DeviceIndex device) {
  return {&state().stats[device].allocated_bytes, &state().stats[device].reserved_bytes};
}

[[noreturn]] void fail(c10::DeviceIndex device, size_t size, const char* reason) {
  ++state().stats[device].num_ooms;
  const auto [free, total] = free_and_total(device);
  C10_THROW_ERROR(OutOfMemoryError,
                  c10::str(c10::Device(kDeviceType, device), " out of memory", reason,
                           ". Tried to allocate ", size, " bytes. Of ", total, " bytes, ", free,
                           " are free."));
}

}  // namespace

void claim(c10::DeviceIndex device, size_t size, void (*empty_cache)(c10::DeviceIndex)) {
  if (state().failing == state().allocations++) fail(device, size, ", as the test asked");
  if (size > free_and_total(device).first) empty_cache(device);
  if (size > free_and_total(device).first) fail(device, size, "");
  for (StatArray* stat : byte_counts(device)) add(*stat, size);
}

void free(c10::DeviceIndex device, size_t size) {
  add(state().stats[device].allocated_bytes, -size);
}

void recycle(c10::DeviceIndex device, size_t size) {
  add(state().stats[device].reserved_bytes, -size);
}

DeviceStats stats(c10::DeviceIndex device) {
  return state().stats[device];
}

void reset_peaks(c10::DeviceIndex device) {
  for (StatArray* stat : byte_counts(device)) (*stat)[0].peak = (*stat)[0].current;
}

void reset_totals(c10::DeviceIndex device) {
  for (StatArray* stat : byte_counts(device)) (*stat)[0].allocated = (*stat)[0].freed = 0;
  state().stats[device].num_ooms = 0;
}

std::pair<size_t, size_t> free_and_total(c10::DeviceIndex device) {
  const size_t total = state().capacity.value_or(kBoundless);
  const size_t reserved = state().stats[device].reserved_bytes[0].current;
  return {total - std::min(total, reserved), total};
}

void set_capacity(std::optional<uint64_t> bytes) {
  state().capacity = bytes;
}

void fail_allocation(std::optional<uint64_t> nth) {
  state().failing = nth ? std::optional(state().allocations + *nth) : std::nullopt;
}

uint64_t allocations() {
  return state().allocations;
}

void reset() {
  state().capacity.reset();
  state().failing.reset();
  state().allocations = 0;
  for (c10::DeviceIndex device = 0; device < kDeviceCount; ++device) {
    reset_peaks(device);
    reset_totals(device);
  }
}

}  // namespace sim::card

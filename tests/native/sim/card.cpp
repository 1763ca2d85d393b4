#include "card.h"

#include <array>
#include <map>
#include <utility>

#include "pool.h"

namespace sim::card {
namespace {

using compat::StatArray;
using remat::DeviceStats;

constexpr size_t kBoundless = size_t{1} << 50;

struct Entry {
  c10::Stream stream;
  size_t bytes;
  bool freed = false;
  // With no capacity there is no pool, and a block reserves its own size.
  Pool* pool = nullptr;
  Extent extent = {};
};

struct Account {
  // By stream, and by whether the blocks are small.
  std::map<std::pair<c10::StreamId, bool>, Pool> pools;
  DeviceStats stats;
};

struct State {
  std::array<Account, kDeviceCount> accounts;
  std::map<Claim, Entry> entries;
  Claim next_claim = 0;
  std::optional<uint64_t> capacity;
  uint64_t divisor = 1;
  std::optional<bool> expandable;
  std::optional<uint64_t> failing;
  uint64_t allocations = 0;
};

// Leaked, because tensors are still freed while statics are destroyed.
State& state() {
  static auto* instance = new State;
  return *instance;
}

Account& account_of(const Entry& entry) {
  return state().accounts[entry.stream.device_index()];
}

// Only the first figure, which is the sum over both pools, is kept.
void add(StatArray& stat, int64_t bytes) {
  stat[0].current += bytes;
  stat[0].peak = std::max(stat[0].peak, stat[0].current);
  (bytes < 0 ? stat[0].freed : stat[0].allocated) += std::abs(bytes);
}

std::array<StatArray*, 3> byte_counts(DeviceStats& stats) {
  return {&stats.allocated_bytes, &stats.active_bytes, &stats.reserved_bytes};
}

bool is_expandable() {
  return state().expandable.value_or(compat::uses_expandable_segments());
}

// Finds `entry` a block, and reserves at most `room` more for it.
bool place(Entry& entry, size_t room, bool reuses = true) {
  Account& account = account_of(entry);
  if (state().capacity) {
    const Sizes sizes(state().divisor);
    const size_t size = sizes.round(entry.bytes);
    const bool small = sizes.is_small(size);
    Pool& pool = account.pools.try_emplace({entry.stream.id(), small}, sizes, small).first->second;
    const size_t before = pool.reserved();
    auto extent = reuses ? pool.reuse(size, is_expandable()) : std::nullopt;
    if (!extent) extent = pool.grow(size, is_expandable(), room);
    if (!extent) return false;
    entry.pool = &pool;
    entry.extent = *extent;
    add(account.stats.reserved_bytes, pool.reserved() - before);
  } else {
    entry.pool = nullptr;
    entry.extent = {0, Sizes().round(entry.bytes)};
    add(account.stats.reserved_bytes, entry.extent.size);
  }
  add(account.stats.active_bytes, entry.extent.size);
  if (!entry.freed) add(account.stats.allocated_bytes, entry.extent.size);
  return true;
}

void lay_out_again() {
  for (Account& account : state().accounts) {
    account.pools.clear();
    for (StatArray* stat : byte_counts(account.stats)) *stat = {};
  }
  for (auto& [claim, entry] : state().entries) place(entry, kBoundless);
}

[[noreturn]] void fail(const Entry& entry, const char* reason) {
  DeviceStats& stats = account_of(entry).stats;
  ++stats.num_ooms;
  const auto [free, total] = free_and_total(entry.stream.device_index());
  C10_THROW_ERROR(OutOfMemoryError,
                  c10::str(entry.stream.device(), " out of memory", reason, ". Tried to allocate ",
                           entry.bytes, " bytes. Of ", total, " bytes, ", free, " are free, ",
                           stats.allocated_bytes[0].current, " allocated and ",
                           stats.reserved_bytes[0].current, " reserved."));
}

}  // namespace

Claim claim(c10::Stream stream, size_t bytes, void (*empty_cache)(c10::DeviceIndex)) {
  Entry entry{stream, bytes};
  const c10::DeviceIndex device = stream.device_index();
  if (state().failing == state().allocations++) fail(entry, ", as the test asked");
  if (!place(entry, free_and_total(device).first)) {
    ++account_of(entry).stats.num_alloc_retries;
    empty_cache(device);
    // CUDA's second try asks the card only, and does not search the cache again.
    if (!place(entry, free_and_total(device).first, /*reuses=*/false)) fail(entry, "");
  }
  state().entries.emplace(state().next_claim, entry);
  return state().next_claim++;
}

void free(Claim claim) {
  Entry& entry = state().entries.at(claim);
  entry.freed = true;
  add(account_of(entry).stats.allocated_bytes, -entry.extent.size);
}

void recycle(Claim claim) {
  const Entry entry = state().entries.extract(claim).mapped();
  DeviceStats& stats = account_of(entry).stats;
  add(stats.active_bytes, -entry.extent.size);
  if (entry.pool) return entry.pool->free(entry.extent.address);
  add(stats.reserved_bytes, -entry.extent.size);
}

void release(c10::DeviceIndex device) {
  Account& account = state().accounts[device];
  for (auto& [key, pool] : account.pools) {
    const size_t before = pool.reserved();
    pool.release();
    add(account.stats.reserved_bytes, pool.reserved() - before);
  }
}

DeviceStats stats(c10::DeviceIndex device) {
  const Account& account = state().accounts[device];
  DeviceStats stats = account.stats;
  for (const auto& [key, pool] : account.pools) add(stats.inactive_split_bytes, pool.stranded());
  return stats;
}

void reset_peaks(c10::DeviceIndex device) {
  for (StatArray* stat : byte_counts(state().accounts[device].stats)) (*stat)[0].peak = (*stat)[0].current;
}

void reset_totals(c10::DeviceIndex device) {
  DeviceStats& stats = state().accounts[device].stats;
  for (StatArray* stat : byte_counts(stats)) (*stat)[0].allocated = (*stat)[0].freed = 0;
  stats.num_ooms = stats.num_alloc_retries = 0;
}

std::pair<size_t, size_t> free_and_total(c10::DeviceIndex device) {
  const size_t total = state().capacity.value_or(kBoundless);
  const size_t reserved = state().accounts[device].stats.reserved_bytes[0].current;
  return {total - std::min(total, reserved), total};
}

void set_capacity(std::optional<uint64_t> bytes) {
  if (std::exchange(state().capacity, bytes).has_value() != bytes.has_value()) lay_out_again();
}

void set_scale(uint64_t divisor) {
  TORCH_CHECK(divisor > 0, "the scale's divisor must be positive");
  if (std::exchange(state().divisor, divisor) != divisor && state().capacity) lay_out_again();
}

void set_expandable(std::optional<bool> expandable) {
  state().expandable = expandable;
}

void fail_allocation(std::optional<uint64_t> nth) {
  state().failing = nth ? std::optional(state().allocations + *nth) : std::nullopt;
}

uint64_t allocations() {
  return state().allocations;
}

void reset() {
  set_capacity(std::nullopt);
  set_scale(1);
  state().expandable.reset();
  state().failing.reset();
  state().allocations = 0;
  for (c10::DeviceIndex device = 0; device < kDeviceCount; ++device) {
    reset_peaks(device);
    reset_totals(device);
  }
}

}  // namespace sim::card

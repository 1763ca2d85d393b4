#include "accelerator.h"

#include "unstable/allocations.h"

namespace remat {

namespace {

DeviceAllocator* started_allocator(Device device) {
  auto* allocator = device_allocator(device.get().type());
  return allocator != nullptr && allocator->initialized() ? allocator : nullptr;
}

// None if its allocator has not started, or fails.
std::optional<DeviceStats> stats_of(Device device) {
  std::optional<DeviceStats> stats;
  guarded([&] {
    if (DeviceAllocator* allocator = started_allocator(device)) stats = allocator->getDeviceStats(device.index);
  });
  return stats;
}

Reading allocated_on(Device device) {
  const auto stats = stats_of(device);
  return stats ? Reading{stats->allocated_bytes[0].current, stats->allocated_bytes[0].peak} : Reading{};
}

// For each accelerator that a budget has read: the most that was in use since then.
struct RecentPeak {
  std::atomic<bool> is_wanted;
  std::atomic<int64_t> bytes;
};

RecentPeak& recent_peak(Device device) {
  static RecentPeak peaks[c10::COMPILE_TIME_MAX_DEVICE_TYPES][128];
  return peaks[static_cast<size_t>(device.get().type())][std::max<int>(device.index, 0)];
}

}  // namespace

std::vector<Device> accelerators() {
  std::vector<Device> devices;
  for (const auto type : {at::kCUDA, at::kHIP, at::kXPU, at::kPrivateUse1}) {
    if (!c10::impl::hasDeviceGuardImpl(type)) continue;
    guarded([&] {
      const c10::DeviceIndex present = c10::impl::getDeviceGuardImpl(type)->deviceCount();
      for (c10::DeviceIndex index = 0; index < present; ++index) devices.push_back(Device::of({type, index}));
    });
  }
  return devices;
}

// Asked once: the choice holds for the process, and a later list of settings need not repeat it.
bool is_allocator_asynchronous() {
  static const bool is_chosen = getAllocatorSettings().find("cudaMallocAsync") != std::string::npos;
  return is_chosen;
}

std::optional<uint64_t> failed_allocations(Device device) {
  bool is_counted = false;
  guarded([&] { is_counted = !is_allocator_asynchronous(); });
  const auto stats = is_counted ? stats_of(device) : std::nullopt;
  return stats ? std::optional<uint64_t>(stats->num_ooms) : std::nullopt;
}

Reading take_recent(Device device) {
  const int64_t now = allocated_on(device).now;
  if (!recent_peak(device).is_wanted.exchange(true)) guarded([&] { follow_allocations(device.get().type()); });
  return {now, std::max(now, recent_peak(device).bytes.exchange(now))};
}

void note_level(Device device) {
  RecentPeak& peak = recent_peak(device);
  if (peak.is_wanted) peak.bytes = std::max(peak.bytes.load(), allocated_on(device).now);
}

extern "C" {

// Returns how many it has filled in.
size_t remat_accelerators(Device* devices, size_t room) {
  const std::vector<Device> all = accelerators();
  return std::copy_n(all.begin(), std::min(all.size(), room), devices) - devices;
}

size_t remat_device_name(Device device, char* text, size_t room) { return device.get().str().copy(text, room); }

// A device that has not started yet reads zero.
Reading remat_accelerator_read(Device device, bool reset_peak) {
  const auto reset = [&] {
    if (DeviceAllocator* allocator = started_allocator(device)) allocator->resetPeakStats(device.index);
  };
  return !reset_peak || guarded(reset) ? allocated_on(device) : Reading{};
}

// The most that its allocator has taken from it since its peaks were reset.
int64_t remat_accelerator_reserved(Device device) {
  const auto stats = stats_of(device);
  return stats ? stats->reserved_bytes[0].peak : 0;
}

// What its allocator has taken from it, and is not in use.
uint64_t remat_accelerator_cached(Device device) {
  const auto stats = stats_of(device);
  return stats ? std::max<int64_t>(stats->reserved_bytes[0].current - stats->allocated_bytes[0].current, 0) : 0;
}

// How often its allocator has had to empty its cache.
uint64_t remat_accelerator_flushes(Device device) {
  const auto stats = stats_of(device);
  return stats ? stats->num_alloc_retries : 0;
}

bool remat_accelerator_failed_allocations(Device device, uint64_t* count) {
  const auto failures = failed_allocations(device);
  if (failures) *count = *failures;
  return failures.has_value();
}

// The free memory that the process may take, and its allocator's cache. False if that has not started.
bool remat_accelerator_room(Device device, uint64_t* room) {
  const auto stats = stats_of(device);
  if (!stats) return false;
  const int64_t reserved = stats->reserved_bytes[0].current, cache = reserved - stats->allocated_bytes[0].current;
  *room = INT64_MAX;
  guarded([&] {
    const auto [free, total] = started_allocator(device)->getMemoryInfo(device.index);
    const int64_t allowed = total * std::min(allowed_fraction(device.get()), 1.0);
    *room = std::clamp<int64_t>(allowed - reserved, 0, free) + cache;
  });
  return true;
}

void remat_accelerator_empty_cache(Device device) {
  guarded([&] {
    if (DeviceAllocator* allocator = started_allocator(device)) allocator->emptyCache();
  });
}

}  // extern "C"

}  // namespace remat

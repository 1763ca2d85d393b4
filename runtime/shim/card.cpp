// What a budget asks of an accelerator: its room, its cache and its rates.
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>
#include <c10/core/Event.h>

#include "shim.h"

namespace remat {

DeviceAllocator* started_allocator(Device device);

enum class Probe : uint8_t { kMatmul, kMemory, kLink };

namespace {

// On the device's own clock.
double seconds_of(c10::Device device, const std::function<void()>& work) {
  constexpr int kRepeats = 3;
  const c10::Stream stream = current_stream(device).get();
  c10::Event start(device.type(), c10::EventFlag::BACKEND_DEFAULT), end(device.type(), c10::EventFlag::BACKEND_DEFAULT);
  work();
  start.record(stream);
  for (int repeat = 0; repeat < kRepeats; ++repeat) work();
  end.record(stream);
  end.synchronize();
  return start.elapsedTime(end) / 1e3 / kRepeats;
}

}  // namespace

extern "C" {

// The free memory that the process may take, and its allocator's cache. False if that has not started.
bool remat_accelerator_room(Device device, uint64_t* room) {
  DeviceAllocator* allocator = nullptr;
  return guarded([&] {
    if ((allocator = started_allocator(device)) == nullptr) return;
    const auto stats = allocator->getDeviceStats(device.index);
    const int64_t reserved = stats.reserved_bytes[0].current, cache = reserved - stats.allocated_bytes[0].current;
    *room = INT64_MAX;
    guarded([&] {
      const auto [free, total] = allocator->getMemoryInfo(device.index);
      const int64_t allowed = total * std::min(allowed_fraction(device.get()), 1.0);
      *room = std::clamp<int64_t>(allowed - reserved, 0, free) + cache;
    });
  }) && allocator != nullptr;
}

void remat_accelerator_empty_cache(Device device) {
  guarded([&] {
    if (DeviceAllocator* allocator = started_allocator(device)) allocator->emptyCache();
  });
}

// How often its allocator has had to empty its cache.
uint64_t remat_accelerator_flushes(Device device) {
  uint64_t count = 0;
  guarded([&] {
    if (DeviceAllocator* allocator = started_allocator(device)) count = allocator->getDeviceStats(device.index).num_alloc_retries;
  });
  return count;
}

// Times a product of square matrices with this side, or a pass over or a copy of this many elements.
bool remat_accelerator_time(Device device, Probe probe, int8_t scalar_type, int64_t size, double* seconds) {
  return guarded([&] {
    Unobserved unobserved;
    const auto options = at::TensorOptions(device.get()).dtype(static_cast<at::ScalarType>(scalar_type));
    const at::Tensor data = probe == Probe::kMatmul ? at::zeros({size, size}, options) : at::zeros({size}, options);
    at::Tensor target = probe == Probe::kMatmul ? at::empty({size, size}, options)
                        : probe == Probe::kLink ? at::empty({size}, options.device(at::kCPU).pinned_memory(true))
                                                : data;
    *seconds = seconds_of(device.get(), [&] {
      probe == Probe::kMatmul ? at::mm_out(target, data, data) : probe == Probe::kLink ? target.copy_(data, true) : target.neg_();
    });
  });
}

}  // extern "C"

}  // namespace remat

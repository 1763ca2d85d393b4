// Measures tensor memory: the CPU's by wrapping its allocator, an accelerator's from its statistics.
#include "counter.h"
#include "retry.h"

namespace remat {

namespace {

[[maybe_unused]] const bool counts_from_the_start = [] {
  if (c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) FirstCounter::install();
  return true;
}();

// A program's own allocator is wrapped only once, since its next one may call the wrapper.
void start_counting() {
  static std::once_flag once;
  if (!FirstCounter::is_current()) std::call_once(once, Counter<false>::install);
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

DeviceAllocator* started_allocator(Device device) {
  auto* allocator = device_allocator(device.get().type());
  return allocator != nullptr && allocator->initialized() ? allocator : nullptr;
}

Sample::Sample(c10::Device device) : device_(Device::of(device)) {
  if (device.is_cpu() || !recent_peak(device_).is_wanted) return;
  guarded([&] {
    const auto bytes = started_allocator(device_)->getDeviceStats(device_.index).allocated_bytes[0];
    offset_ = bytes.current - bytes.allocated;
  });
}

// The allocator's own peak is the program's to reset, so this takes all that was allocated as in use at once.
Sample::~Sample() {
  if (!offset_) return;
  guarded([&] {
    const auto bytes = started_allocator(device_)->getDeviceStats(device_.index).allocated_bytes[0];
    std::atomic<int64_t>& peak = recent_peak(device_).bytes;
    peak = std::max(peak.load(), std::min(*offset_ + bytes.allocated, bytes.peak));
  });
}

extern "C" {

std::shared_ptr<Meter>* remat_meter_start() {
  start_counting();
  std::shared_ptr<Meter>& meter = per_thread<Meters>().profile;
  meter = std::make_shared<Meter>(Meter{{}, 0, meter, ++Blocks::get().epoch});
  return new std::shared_ptr<Meter>(meter);
}

void remat_meter_stop() {
  std::shared_ptr<Meter>& meter = per_thread<Meters>().profile;
  meter = meter->outer;
}

uint64_t remat_cpu_tensor_bytes() { return Blocks::get().bytes(); }
void remat_meter_release(std::shared_ptr<Meter>* meter) { delete meter; }

int64_t remat_meter_peak(const std::shared_ptr<Meter>* meter) {
  std::lock_guard lock(Blocks::get().meters_mutex);
  return (*meter)->reading.peak;
}

Reading remat_meter_take_recent(const std::shared_ptr<Meter>* meter) {
  std::lock_guard lock(Blocks::get().meters_mutex);
  const int64_t now = (*meter)->reading.now;
  return {now, std::exchange((*meter)->recent_peak, now)};
}

// Fills in the accelerators that are in use, and returns how many there are.
size_t remat_accelerators(Device* devices, size_t room) {
  size_t count = 0;
  for (const auto type : {at::kCUDA, at::kHIP, at::kXPU, at::kPrivateUse1}) {
    if (!c10::impl::hasDeviceGuardImpl(type)) continue;
    guarded([&] {
      const c10::DeviceIndex present = c10::impl::getDeviceGuardImpl(type)->deviceCount();
      for (c10::DeviceIndex index = 0; index < present && count < room; ++index) {
        devices[count++] = Device::of({type, index});
      }
    });
  }
  return count;
}

// A device that has not started yet reads zero.
Reading remat_accelerator_read(Device device, bool reset_peak) {
  Reading reading{};
  guarded([&] {
    DeviceAllocator* allocator = started_allocator(device);
    if (allocator == nullptr) return;
    if (reset_peak) allocator->resetPeakStats(device.index);
    const auto bytes = allocator->getDeviceStats(device.index).allocated_bytes[0];
    reading = {bytes.current, bytes.peak};
  });
  return reading;
}

// The most that its allocator has taken from it since its peaks were reset.
int64_t remat_accelerator_reserved(Device device) {
  int64_t bytes = 0;
  guarded([&] {
    if (auto* allocator = started_allocator(device)) bytes = allocator->getDeviceStats(device.index).reserved_bytes[0].peak;
  });
  return bytes;
}

// The bytes in use, and their peak since the last call: this thread's on the CPU, and the process's on
// an accelerator, whose allocator has started.
Reading remat_gauge_read(Device device) {
  if (device.get().is_cpu()) {
    std::shared_ptr<Meter>& meter = per_thread<Meters>().gauge;
    if (!meter) {
      start_counting();
      meter = std::make_shared<Meter>();
    }
    return remat_meter_take_recent(&meter);
  }
  const int64_t now = remat_accelerator_read(device, false).now;
  recent_peak(device).is_wanted = true;
  return {now, std::max(now, recent_peak(device).bytes.exchange(now))};
}

// False if its allocator keeps no count.
bool remat_accelerator_failed_allocations(Device device, uint64_t* count) {
  bool is_counted = false;
  guarded([&] {
    DeviceAllocator* allocator = started_allocator(device);
    static const bool is_asynchronous = getAllocatorSettings().find("cudaMallocAsync") != std::string::npos;
    if (allocator == nullptr || is_asynchronous) return;
    *count = allocator->getDeviceStats(device.index).num_ooms;
    is_counted = true;
  });
  return is_counted;
}

size_t remat_device_name(Device device, char* text, size_t room) { return device.get().str().copy(text, room); }

}  // extern "C"

}  // namespace remat

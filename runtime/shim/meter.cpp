// Measures tensor memory for profiles and budgets.
#include "accelerator.h"
#include "counter.h"

namespace remat {

namespace {

[[maybe_unused]] const bool counts_from_the_start = [] {
  if (c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator()) FirstCounter::install();
  return true;
}();

// A program's own allocator is wrapped only once, since its next one may call the wrapper.
void start_counting() {
  static std::once_flag once;
  Blocks::has_ever_metered = true;
  if (!FirstCounter::is_current()) std::call_once(once, Counter<false>::install);
}

}  // namespace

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

// The bytes in use, and their peak since the last call: this thread's on the CPU, and the process's on
// an accelerator, whose allocator has started.
Reading remat_gauge_read(Device device) {
  if (!device.get().is_cpu()) return take_recent(device);
  std::shared_ptr<Meter>& meter = per_thread<Meters>().gauge;
  if (!meter) {
    start_counting();
    meter = std::make_shared<Meter>();
  }
  return remat_meter_take_recent(&meter);
}

}  // extern "C"

}  // namespace remat

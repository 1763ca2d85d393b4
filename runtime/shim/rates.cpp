// Times the work from which a budget works out an accelerator's rates.
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/zeros.h>
#include <c10/core/Event.h>

#include "shim.h"

namespace remat {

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

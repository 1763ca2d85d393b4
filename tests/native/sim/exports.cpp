// The functions behind src/sim/. Streams and events go through the same device-independent
// interfaces as the code under test.
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "../boundary.h"
#include "backend.h"
#include "card.h"
#include "generator.h"
#include "kernels.h"
#include "tensors.h"
#include "variation.h"

using at::Tensor;

// Matches `Stream` in src/sim/stream.rs.
struct RawStream {
  int64_t id;
  int8_t device;
};

// Matches `Card` in src/sim/card.rs.
struct RawCard {
  uint64_t free, reserved, reserved_peak, failures;
};

namespace {

template <typename T>
std::optional<T> optional(const T* value) {
  return value ? std::optional(*value) : std::nullopt;
}

template <typename Body>
const char* locked(Body body) {
  auto held = sim::lock();
  return guarded(body);
}

c10::Device device_at(int8_t index) {
  return {sim::kDeviceType, sim::resolve(index)};
}

c10::Stream from_raw(RawStream stream) {
  return c10::Stream(c10::Stream::UNSAFE, device_at(stream.device), stream.id);
}

RawStream to_raw(c10::Stream stream) {
  return {stream.id(), stream.device_index()};
}

}  // namespace

extern "C" {

const char* sim_init() {
  return guarded([] {
    sim::register_backend();
    sim::register_kernels();
  });
}

const char* sim_reset() {
  return guarded([] {
    sim::reset_streams();
    sim::reset_memory();
    sim::forget_choices();
  });
}

const char* sim_synchronize() {
  return guarded([] {
    for (int8_t device = 0; device < sim::kDeviceCount; ++device) sim::finish_device(device);
  });
}

// Where libtorch leaves this device's generators out, build.rs puts this in the place of tch's function.
void __wrap_at_manual_seed(int64_t seed) {
  at::manual_seed(seed);
  if (!at::isPrivateUse1HooksRegistered()) return;
  for (c10::DeviceIndex device = 0; device < sim::kDeviceCount; ++device) {
    at::Generator generator = sim::default_generator(device);
    std::lock_guard held(generator.mutex());
    generator.set_current_seed(seed);
  }
}

const char* sim_manual_seed(uint64_t seed) {
  return guarded([&] { __wrap_at_manual_seed(seed); });
}

const char* sim_to_device(const Tensor* tensor, int8_t device, Tensor** result) {
  return guarded([&] { *result = new Tensor(tensor->to(device_at(device))); });
}

const char* sim_device_index(const Tensor* tensor, int8_t* result) {
  return guarded([&] { *result = sim::on_device(*tensor) ? tensor->device().index() : -1; });
}

const char* sim_pinned_like(const Tensor* tensor, Tensor** result) {
  return guarded([&] {
    const auto options = at::TensorOptions(tensor->dtype()).pinned_memory(true);
    *result = new Tensor(at::empty(tensor->sizes(), options));
  });
}

const char* sim_recurrent_dropout(const Tensor* input, Tensor** result) {
  return guarded([&] {
    const at::Generator generator = sim::recurrent_generator(input->device().index());
    *result = new Tensor(input->mul(input->new_empty(input->sizes()).bernoulli_(0.5, generator)));
  });
}

const char* sim_copy_non_blocking(const Tensor* target, const Tensor* source) {
  return guarded([&] { target->copy_(*source, /*non_blocking=*/true); });
}

const char* sim_scale_through_pointer(const Tensor* tensor, float factor) {
  return guarded([&] {
    TORCH_CHECK(tensor->is_contiguous(), "the tensor must be contiguous");
    const auto scale = [data = tensor->mutable_data_ptr<float>(), count = tensor->numel(), factor] {
      for (int64_t index = 0; index < count; ++index) data[index] *= factor;
    };
    if (tensor->is_cpu()) return scale();
    TORCH_CHECK(sim::on_device(*tensor), "the tensor must be on the CPU or the simulated device");
    sim::submit(sim::current_stream(tensor->device().index()), "a custom kernel",
                {sim::access_to(*tensor, true)}, {.bytes = 2.0 * tensor->nbytes()}, scale);
  });
}

const char* sim_memory(int8_t device, int64_t* current, int64_t* peak) {
  return guarded([&] {
    const auto stats = sim::device_allocator()->getDeviceStats(device);
    *current = stats.allocated_bytes[0].current;
    *peak = stats.allocated_bytes[0].peak;
  });
}

const char* sim_reset_peak(int8_t device) {
  return guarded([&] { sim::device_allocator()->resetPeakStats(device); });
}

const char* sim_card(int8_t device, RawCard* result) {
  return guarded([&] {
    compat::DeviceAllocator* allocator = sim::device_allocator();
    const auto stats = allocator->getDeviceStats(device);
    result->free = allocator->getMemoryInfo(device).first;
    result->reserved = stats.reserved_bytes[0].current;
    result->reserved_peak = stats.reserved_bytes[0].peak;
    result->failures = stats.num_ooms;
  });
}

const char* sim_set_capacity(const uint64_t* bytes) {
  return locked([&] { sim::card::set_capacity(optional(bytes)); });
}

const char* sim_fail_allocation(const uint64_t* nth) {
  return locked([&] { sim::card::fail_allocation(optional(nth)); });
}

const char* sim_allocations(uint64_t* result) {
  return locked([&] { *result = sim::card::allocations(); });
}

const char* sim_set_rates(const sim::Rates* rates) {
  return guarded([&] { sim::set_rates(optional(rates)); });
}

const char* sim_clock(double* result) {
  return guarded([&] { *result = sim::read_clock(); });
}

const char* sim_counters(sim::Counters* result) {
  return guarded([&] {
    auto held = sim::lock();
    *result = sim::counters();
  });
}

const char* sim_take_violations(void* list, void (*append)(void*, const char*)) {
  return guarded([&] {
    for (const std::string& violation : sim::take_violations()) append(list, violation.c_str());
  });
}

const char* sim_fail_pinned_allocations(bool fail) {
  return guarded([&] { sim::fail_pinned_allocations(fail); });
}

const char* sim_set_lag(sim::Role role, uint64_t steps) {
  return guarded([&] { sim::set_lag(role, steps); });
}

const char* sim_skip_waits(sim::Wait kind, const uint64_t* nth) {
  return guarded([&] { sim::skip_waits(kind, optional(nth)); });
}

const char* sim_stream_new(int8_t device, sim::Role role, RawStream* result) {
  return guarded([&] { *result = to_raw(sim::new_stream(device, role)); });
}

const char* sim_stream_current(int8_t device, RawStream* result) {
  return guarded([&] { *result = to_raw(sim::current_stream(device)); });
}

const char* sim_stream_make_current(RawStream stream) {
  return guarded(
      [&] { c10::impl::VirtualGuardImpl(sim::kDeviceType).exchangeStream(from_raw(stream)); });
}

const char* sim_stream_finish(RawStream stream) {
  return guarded([&] { sim::finish(sim::mark(from_raw(stream))); });
}

const char* sim_stream_record_use(RawStream stream, const Tensor* tensor) {
  return guarded([&] { tensor->record_stream(from_raw(stream)); });
}

const char* sim_event_record(RawStream stream, c10::Event** result) {
  return guarded([&] {
    auto event = std::make_unique<c10::Event>(sim::kDeviceType, c10::EventFlag::BACKEND_DEFAULT);
    event->record(from_raw(stream));
    *result = event.release();
  });
}

const char* sim_event_block(const c10::Event* event, RawStream stream) {
  return guarded([&] { event->block(from_raw(stream)); });
}

const char* sim_event_query(const c10::Event* event, bool* result) {
  return guarded([&] { *result = event->query(); });
}

const char* sim_event_synchronize(const c10::Event* event) {
  return guarded([&] { event->synchronize(); });
}

const char* sim_event_elapsed(const c10::Event* start, const c10::Event* end, double* result) {
  return guarded([&] { *result = start->elapsedTime(*end); });
}

const char* sim_event_free(c10::Event* event) {
  return guarded([&] { delete event; });
}

}  // extern "C"

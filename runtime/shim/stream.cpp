// Streams and events, through the interface that every accelerator implements.
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "shim.h"

namespace remat {

Stream current_stream(c10::Device device) {
  if (device.is_cpu() || device.is_meta()) return {0, Device::of(device)};
  return Stream::of(c10::impl::VirtualGuardImpl(device.type()).getStream(device));
}

extern "C" {

bool remat_stream_current(Device device, Stream* stream) {
  return guarded([&] { *stream = current_stream(device.get()); });
}

// Whether this thread's work goes into a CUDA graph. It does not start CUDA.
bool remat_is_capturing() {
  static DeviceAllocator* const allocator = [] {
    DeviceAllocator* found = nullptr;
    // A libtorch without CUDA may throw.
    guarded([&] { found = device_allocator(at::kCUDA); });
    return found;
  }();
  bool is_on = false;
  guarded([&] {
    if (allocator == nullptr || !allocator->initialized()) return;
    const auto* cuda = c10::impl::getDeviceGuardImpl(at::kCUDA);
    const c10::Stream stream = cuda->getStream(cuda->getDevice());
    // The default stream cannot be captured.
    is_on = stream.id() != 0 && is_capturing(stream);
  });
  return is_on;
}

bool remat_stream_create(Device device, Stream* stream) {
  return guarded([&] {
    *stream = Stream::of(c10::impl::VirtualGuardImpl(device.get().type()).getNewStream(device.get()));
  });
}

// Makes a stream the current one of its device, and leaves the one it replaces in its place.
bool remat_stream_exchange(Stream* stream) {
  return guarded([&] {
    *stream = Stream::of(c10::impl::VirtualGuardImpl(stream->get().device_type()).exchangeStream(stream->get()));
  });
}

// Allocators know only the start of a block, and only the blocks that are theirs.
bool remat_storage_used_on(const StorageImpl* storage, Stream stream) {
  const StorageImpl& whole = whole_of(*storage);
  return whole.allocator() == nullptr || guarded([&] {
    c10::impl::VirtualGuardImpl(stream.get().device_type()).recordDataPtrOnStream(whole.data_ptr(), stream.get());
  });
}

c10::Event* remat_event_record(Stream stream, bool is_timed) {
  const auto flag = is_timed ? c10::EventFlag::BACKEND_DEFAULT : c10::EventFlag::PYTORCH_DEFAULT;
  std::unique_ptr<c10::Event> event;
  const bool recorded = guarded([&] {
    event = std::make_unique<c10::Event>(stream.get().device_type(), flag);
    event->record(stream.get());
  });
  return recorded ? event.release() : nullptr;
}

bool remat_event_block(const c10::Event* event, Stream stream) {
  return guarded([&] { event->block(stream.get()); });
}

bool remat_event_is_done(const c10::Event* event) {
  bool done = false;
  guarded([&] { done = event->query(); });
  return done;
}

void remat_event_synchronize(const c10::Event* event) {
  guarded([&] { event->synchronize(); });
}

// Waits for both.
bool remat_event_seconds_between(const c10::Event* start, const c10::Event* end, double* seconds) {
  return guarded([&] {
    for (const c10::Event* event : {start, end}) {
      if (!event->query()) event->synchronize();
    }
    *seconds = start->elapsedTime(*end) / 1e3;
  });
}

void remat_event_release(c10::Event* event) { delete event; }

}  // extern "C"

}  // namespace remat

#include "backend.h"

#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "generator.h"
#include "memory.h"
#include "tensors.h"

namespace sim {
namespace {

// In both structs, a method without `override` is one that an older libtorch does not have.
struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const { return true; }
  bool isAvailable() const { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return kDeviceCount; }
  c10::DeviceIndex getCurrentDevice() const override { return current_device(); }
  bool isPinnedPtr(const void* address) const { return is_pinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) CONST_SINCE_2_6 override {
    return default_generator(device);
  }

  at::Generator getNewGenerator(c10::DeviceIndex device) const {
    return new_generator(device);
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }
};

// An event is a heap-allocated `Mark`, or null until it is first recorded.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kDeviceType; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDeviceCount; }
  c10::Device getDevice() const override { return {kDeviceType, current_device()}; }
  void setDevice(c10::Device device) const override { current_device() = resolve(device.index()); }

  void uncheckedSetDevice(c10::Device device) const noexcept override {
    if (device.has_index()) current_device() = device.index();
  }

  c10::Device exchangeDevice(c10::Device device) const override {
    return {kDeviceType, std::exchange(current_device(), resolve(device.index()))};
  }

  c10::Stream getStream(c10::Device device) const NOEXCEPT_BEFORE_2_7 override {
    return current_stream(device.index());
  }

  c10::Stream getDefaultStream(c10::Device device) const override {
    return default_stream(device.index());
  }

  c10::Stream getNewStream(c10::Device device, int) const override {
    return new_stream(device.index(), Role::Side);
  }

  c10::Stream getStreamFromGlobalPool(c10::Device device, bool) const override {
    return new_stream(device.index(), Role::Side);
  }

  c10::Stream exchangeStream(c10::Stream stream) const NOEXCEPT_BEFORE_2_7 override {
    return std::exchange(current_stream(stream.device_index()), stream);
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex device,
              c10::EventFlag) const override {
    TORCH_CHECK(device == -1 || device == stream.device_index(),
                "an event of one device cannot be recorded on a stream of another");
    auto held = lock();
    delete static_cast<Mark*>(std::exchange(*event, new Mark(mark(stream))));
  }

  void destroyEvent(void* event, c10::DeviceIndex) const noexcept override {
    delete static_cast<Mark*>(event);
  }

  void block(void* event, const c10::Stream& stream) const override {
    if (event) stream_wait(stream, *static_cast<Mark*>(event));
  }

  // A poll takes a step, so that a polling loop ends.
  bool queryEvent(void* event) const override {
    step();
    return !event || has_finished(*static_cast<Mark*>(event));
  }

  bool queryStream(const c10::Stream& stream) const override {
    step();
    return has_finished(mark(stream));
  }

  void synchronizeEvent(void* event) const override {
    if (event) host_wait(*static_cast<Mark*>(event));
  }

  void synchronizeStream(const c10::Stream& stream) const override { host_wait(mark(stream)); }
  void synchronizeDevice(c10::DeviceIndex device) const { host_wait_for_device(device); }

  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK(start && end, "both events must be recorded before they are timed");
    const Mark& first = *static_cast<Mark*>(start);
    const Mark& last = *static_cast<Mark*>(end);
    TORCH_CHECK(has_finished(first) && has_finished(last),
                "both events must be complete before they are timed");
    return to_seconds(last.time - first.time) * 1000;
  }

  void recordDataPtrOnStream(const c10::DataPtr& pointer,
                             const c10::Stream& stream) const override {
    device_allocator()->recordStream(pointer, stream);
  }
};

}  // namespace

void register_backend() {
  c10::register_privateuse1_backend("sim");
  c10::SetAllocator(kDeviceType, device_allocator());
  c10::impl::DeviceGuardImplRegistrar(kDeviceType, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  compat::start_simulated_device();
}

}  // namespace sim

#include "backend.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <cstring>

#include "memory.h"
#include "tensors.h"

namespace sim {
namespace {

// A seed and a count of draws, like the state of CUDA's counter-based generator.
class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(c10::DeviceIndex device)
      : GeneratorImpl(c10::Device(kDeviceType, device),
                      c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)) {}

  void set_current_seed(uint64_t seed) override { state_ = {seed, 0}; }
  uint64_t current_seed() const override { return state_.seed; }
  void set_offset(uint64_t offset) override { state_.offset = offset; }
  uint64_t get_offset() const override { return state_.offset; }

  uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return state_.seed;
  }

  void set_state(const c10::TensorImpl& state) override {
    at::detail::check_rng_state(state);
    TORCH_CHECK(state.numel() == sizeof(State), "this is not a simulated generator's state");
    std::memcpy(&state_, state.data(), sizeof(State));
  }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase state = at::detail::empty_cpu({sizeof(State)}, at::kByte);
    std::memcpy(state.mutable_data_ptr(), &state_, sizeof(State));
    return state.getIntrusivePtr();
  }

 private:
  struct State {
    uint64_t seed;
    uint64_t offset;
  };

  Generator* clone_impl() const override {
    auto* copy = new Generator(device_.index());
    copy->state_ = state_;
    return copy;
  }

  State state_ = {c10::default_rng_seed_val, 0};
};

struct Hooks final : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return kDeviceCount; }
  c10::DeviceIndex getCurrentDevice() const override { return current_device(); }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator(); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex device) const override {
    return defaults[resolve(device)];
  }

  at::Generator getNewGenerator(c10::DeviceIndex device) const override {
    return at::make_generator<Generator>(resolve(device));
  }

  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resize_storage(storage, bytes);
  }

  std::array<at::Generator, kDeviceCount> defaults = {getNewGenerator(0), getNewGenerator(1)};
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

  c10::Stream getStream(c10::Device device) const override {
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

  c10::Stream exchangeStream(c10::Stream stream) const override {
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
  void synchronizeDevice(c10::DeviceIndex device) const override { host_wait_for_device(device); }

  // Each piece of work on a stream takes a nominal microsecond.
  double elapsedTime(void* start, void* end, c10::DeviceIndex) const override {
    TORCH_CHECK(start && end, "both events must be recorded before they are timed");
    const Mark& first = *static_cast<Mark*>(start);
    const Mark& last = *static_cast<Mark*>(end);
    TORCH_CHECK(has_finished(first) && has_finished(last),
                "both events must be complete before they are timed");
    if (first.moment.stream != last.moment.stream) return 0;
    return (static_cast<double>(last.moment.tick) - static_cast<double>(first.moment.tick)) / 1000;
  }

  void recordDataPtrOnStream(const c10::DataPtr& pointer,
                             const c10::Stream& stream) const override {
    device_allocator()->recordStream(pointer, stream);
  }
};

// SplitMix64's finaliser. The CPU generator reads only the low half of a seed.
uint64_t mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

}  // namespace

void register_backend() {
  c10::register_privateuse1_backend("sim");
  c10::SetAllocator(kDeviceType, device_allocator());
  c10::impl::DeviceGuardImplRegistrar(kDeviceType, new Guard);
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  at::globalContext().lazyInitDevice(kDeviceType);
}

uint64_t draw_seed(const std::optional<at::Generator>& generator, c10::DeviceIndex device) {
  at::Generator source = generator && generator->defined()
                             ? *generator
                             : at::globalContext().defaultGenerator({kDeviceType, device});
  TORCH_CHECK(source.device().type() == kDeviceType,
              "Expected a 'sim' device type for generator but found '", source.device(), "'");
  std::lock_guard held(source.mutex());
  const uint64_t offset = source.get_offset();
  source.set_offset(offset + 1);
  return mix(mix(source.current_seed()) + offset);
}

}  // namespace sim

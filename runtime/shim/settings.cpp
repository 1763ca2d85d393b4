#include "settings.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/autocast_mode.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>

#include <cstring>
#include <forward_list>

#include "unstable/context.h"

namespace remat {

namespace {

// The processor's rounding, and whether it flushes denormals.
#if defined(__SSE__)
constexpr uint32_t kStatusBits = 0x3f;
uint32_t float_mode() { return __builtin_ia32_stmxcsr() & ~kStatusBits; }
void set_float_mode(uint32_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
uint32_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void set_float_mode(uint32_t mode) { asm volatile("msr fpcr, %0" : : "r"(uint64_t{mode})); }
#else
uint32_t float_mode() { return 0; }
void set_float_mode(uint32_t) {}
#endif

struct ThreadSettings {
  int threads = at::get_num_threads();
  uint32_t floats = float_mode();
  bool is_without_tf32 = at::NoTF32Guard::should_disable_tf32();
  bool is_in_rocm_backward = at::ROCmBackwardPassGuard::is_backward_pass();

  bool operator==(const ThreadSettings&) const = default;
};

bool has_own_autocast(c10::DeviceType device) {
  return device != c10::DeviceType::CPU && at::autocast::is_autocast_available(device);
}

}  // namespace

struct Settings {
  using Precisions = std::remove_reference_t<decltype(precisions_of(at::globalContext()))>;

  ThreadSettings thread;
  caffe2::TypeMeta default_type;
  std::string switches;
  // Sorted or not, a copy has the order of its original.
  std::vector<Precisions::value_type> precisions;

  bool describes(const ThreadSettings& own, at::Context& context) const {
    return thread == own && default_type == c10::get_default_dtype() &&
           std::memcmp(switches.data(), switches_of(context).data(), switches.size()) == 0 &&
           std::ranges::equal(precisions, precisions_of(context));
  }

  static const Settings* current() {
    static at::Context& context = at::globalContext();
    thread_local const Settings* last = nullptr;
    const ThreadSettings own;
    if (last != nullptr && last->describes(own, context)) return last;

    static auto& known = *new std::forward_list<Settings>;
    static std::mutex mutex;
    std::lock_guard lock(mutex);
    const auto found = std::ranges::find_if(known, [&](const Settings& each) { return each.describes(own, context); });
    if (found != known.end()) return last = &*found;
    const auto switches = switches_of(context);
    const Precisions& precisions = precisions_of(context);
    known.push_front({own, c10::get_default_dtype(), {switches.begin(), switches.end()}, {precisions.begin(), precisions.end()}});
    return last = &known.front();
  }

  bool shares_the_process_with(const Settings& other) const {
    return this == &other || (default_type == other.default_type && switches == other.switches && precisions == other.precisions);
  }

  // Sets only what differs.
  void replace(const Settings& present) const {
    if (this == &present) return;
    if (thread.threads != present.thread.threads) at::set_num_threads(thread.threads);
    set_float_mode(thread.floats);
    set_without_tf32(thread.is_without_tf32);
    set_in_rocm_backward(thread.is_in_rocm_backward);
    if (default_type != present.default_type) c10::set_default_dtype(default_type);
    at::Context& context = at::globalContext();
    for (size_t index = 0; index < switches.size(); ++index) {
      if (switches[index] != present.switches[index]) switches_of(context)[index] = switches[index];
    }
    if (precisions == present.precisions) return;
    for (const auto& [key, precision] : precisions) precisions_of(context)[key] = precision;
  }
};

Ambient Ambient::current(c10::DeviceType device) {
  return {
      c10::impl::tls_local_dispatch_key_set(),
      Settings::current(),
      at::autocast::get_autocast_dtype(at::kCPU),
      has_own_autocast(device) ? at::autocast::get_autocast_dtype(device) : at::ScalarType::Undefined,
      c10::GradMode::is_enabled(),
  };
}

namespace {

std::shared_mutex& replays() {
  static auto& mutex = *new std::shared_mutex;
  return mutex;
}

void replace_ambient(const Ambient& present, const Ambient& wanted, c10::DeviceType device) {
  set_dispatch_keys(wanted.keys);
  if (present.grad_mode != wanted.grad_mode) c10::GradMode::set_enabled(wanted.grad_mode);
  if (present.cpu_autocast != wanted.cpu_autocast) at::autocast::set_autocast_dtype(at::kCPU, wanted.cpu_autocast);
  if (present.device_autocast != wanted.device_autocast) at::autocast::set_autocast_dtype(device, wanted.device_autocast);
  wanted.settings->replace(*present.settings);
}

}  // namespace

Replaying::Replaying(const Ambient& forward, c10::DeviceType device)
    : forward_(forward),
      device_(device),
      beside_others_(replaying ? std::shared_lock<std::shared_mutex>() : std::shared_lock(replays())),
      before_(Ambient::current(device)),
      was_replaying_(replaying),
      was_caching_(at::autocast::is_autocast_cache_enabled()) {
  if (beside_others_ && !forward.settings->shares_the_process_with(*before_.settings)) {
    beside_others_.unlock();
    alone_ = std::unique_lock(replays());
    before_ = Ambient::current(device);
  }
  replace_ambient(before_, forward, device);
  at::autocast::set_autocast_cache_enabled(false);
  replaying = true;
}

Replaying::~Replaying() {
  replaying = was_replaying_;
  at::autocast::set_autocast_cache_enabled(was_caching_);
  guarded([&] { replace_ambient(forward_, before_, device_); });
}

}  // namespace remat

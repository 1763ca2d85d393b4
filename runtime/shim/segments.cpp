// The switch for expandable segments in CUDA's caching allocator. One thread at a time calls these.
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include "accelerator.h"

namespace remat {

namespace {

// From cuda.h.
constexpr int kVirtualMemoryManagementSupported = 102;
constexpr size_t kGiB = 1 << 30;

// The program's settings, while remat has added to them.
auto& own_settings = *new std::optional<std::string>;

// A new list of settings resets some that it leaves out. The space tells this choice from the same one of the program's.
std::string with_expandable_segments(const std::string& settings, const char* value) {
  return settings + (settings.empty() ? "" : ",") + "expandable_segments: " + value;
}

// Whether the driver has this function, and it succeeds.
template <class... Arguments>
bool call_driver(const char* name, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* const function = driver != nullptr ? dlsym(driver, name) : nullptr;
  return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

}  // namespace

extern "C" {

// The setting is the process's, so every card must have virtual memory. A segment also takes more addresses than
// its card has bytes, which a limit on the address space may refuse.
bool remat_segments_can_expand(Device device) {
  bool can = device.get().is_cuda();
  return can && guarded([&] {
    for (int index = 0; index < c10::impl::VirtualGuardImpl(at::kCUDA).deviceCount(); ++index) {
      int card = 0, is_supported = 0;
      can = can && call_driver("cuDeviceGet", &card, index) &&
            call_driver("cuDeviceGetAttribute", &is_supported, kVirtualMemoryManagementSupported, card) && is_supported;
    }
    // The small blocks and the large ones have a segment each.
    const size_t bytes = device_allocator(at::kCUDA)->getMemoryInfo(device.index).second * 9 / 4 / kGiB * kGiB;
    uint64_t address = 0;
    can = can && call_driver("cuMemAddressReserve", &address, bytes, size_t{0}, uint64_t{0}, uint64_t{0}) &&
          call_driver("cuMemAddressFree", address, bytes);
  }) && can;
}

// Does nothing if the program has made a choice.
void remat_segments_turn_on() {
  guarded([] {
    // That choice outlasts the list of settings that made it.
    if (has_expandable_segments()) return;
    const std::string given = getAllocatorSettings();
    if (given.find("expandable_segments") != given.npos || is_allocator_asynchronous()) return;
    setAllocatorSettings(with_expandable_segments(given, "True"));
    own_settings = given;
  });
}

void remat_segments_switch_back() {
  guarded([] {
    const auto before = std::exchange(own_settings, std::nullopt);
    if (!before) return;
    const std::string now = getAllocatorSettings();
    const std::string given = now == with_expandable_segments(*before, "True") ? *before : now;
    if (given.find("expandable_segments") != given.npos) return;
    setAllocatorSettings(with_expandable_segments(given, "False"));
    // Or that would read as the program's choice.
    setAllocatorSettings(given);
  });
}

}  // extern "C"

}  // namespace remat

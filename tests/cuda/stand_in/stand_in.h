// A CUDA runtime with no card behind it, to preload under the CUDA build of libtorch.
//
// An entry point declares its parameters only as far as it reads them, which C's calling convention
// allows. State is never destroyed, since libtorch still calls while the process exits.
#pragma once

#include <driver_types.h>

#include <atomic>
#include <cstdint>
#include <initializer_list>
#include <mutex>
#include <string>
#include <string_view>

namespace stand_in {

constexpr int kDevices = 2;
constexpr size_t kCardBytes = size_t{81000} << 20;

// One lock guards all state. Each entry point takes it, and what is declared below expects it held.
inline std::unique_lock<std::mutex> lock() {
  static auto& mutex = *new std::mutex;
  return std::unique_lock(mutex);
}

inline thread_local int current_device = 0;
inline thread_local cudaError_t last_error = cudaSuccess;

inline cudaError_t fail(cudaError_t error) { return last_error = error; }

// memory.cpp. `take` is false if the device has no room.
bool take(int device, size_t bytes);
void give_back(int device, size_t bytes);
// Address space that is backed only where it is touched.
void* reserve_addresses(size_t bytes);

inline std::atomic<long long> pinned_bytes = 0;

// streams.cpp. Each device has a null stream of its own.
int device_of(cudaStream_t stream);

// Events read one clock, which work moves on at about the rates of an H100, for each second.
constexpr double kFlops = 750e12, kMemoryBytes = 2.9e12, kLinkBytes = 50e9;
inline double seconds = 0;

// capture.cpp: CUDA's rules for what may be called while a graph is being captured.
namespace capture {
cudaError_t record(cudaEvent_t event, cudaStream_t stream);
cudaError_t wait(cudaStream_t stream, cudaEvent_t event);
// The host waits for, or asks about, something.
cudaError_t observe(cudaEvent_t event);
cudaError_t observe(cudaStream_t stream);
// A call that no graph can hold, such as an allocation.
cudaError_t unsafe_call();
}  // namespace capture

// trace.cpp
struct Detail {
  template <class T>
  Detail(const char* key, T value) : key(key), value((uint64_t)value) {}

  const char* key;
  uint64_t value;
};
void trace(std::string_view kind, std::string_view name, cudaStream_t stream,
           std::initializer_list<Detail> details = {});

}  // namespace stand_in

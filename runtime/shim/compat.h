// What differs between the versions of libtorch. The rest of the shim is written for the newest.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/version.h>

#define REMAT_LIBTORCH_SINCE(major, minor) (TORCH_VERSION_MAJOR * 1000 + TORCH_VERSION_MINOR >= major * 1000 + minor)

#if REMAT_LIBTORCH_SINCE(2, 10)
#include <c10/core/AllocatorConfig.h>
#endif

#if defined(REMAT_HAS_CUDA) || !REMAT_LIBTORCH_SINCE(2, 5)
#include "unstable/cuda_headers.h"
#else
#include <c10/core/CachingDeviceAllocator.h>
#endif

namespace remat {

// With deterministic algorithms on, CUDA's cumsum adds in one order.
constexpr bool kHasOrderlyScans = REMAT_LIBTORCH_SINCE(2, 6);

// Two tags are younger than the operators that have them. src/graph/table.rs names those operators.
template <class Tag = at::Tag>
bool is_tagged_reduction(const c10::OperatorHandle& op) {
  if constexpr (requires { Tag::reduction; }) return op.hasTag(Tag::reduction);
  return false;
}

template <class Tag = at::Tag>
bool is_tagged_maybe_mutating(const c10::OperatorHandle& op) {
  if constexpr (requires { Tag::maybe_aliasing_or_mutating; }) return op.hasTag(Tag::maybe_aliasing_or_mutating);
  return false;
}

#if REMAT_LIBTORCH_SINCE(2, 5)
using c10::CachingDeviceAllocator::DeviceStats;
#else
using c10::cuda::CUDACachingAllocator::DeviceStats;
#endif

#if REMAT_LIBTORCH_SINCE(2, 10)

using c10::DeviceAllocator;
using c10::CachingAllocator::getAllocatorSettings;
using c10::CachingAllocator::setAllocatorSettings;

inline bool has_expandable_segments() {
  return c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
}

inline DeviceAllocator* device_allocator(c10::DeviceType type) {
  return dynamic_cast<DeviceAllocator*>(c10::GetAllocator(type));
}

#else

// The part that remat needs of the interface which libtorch 2.10 gave to every accelerator's allocator.
struct DeviceAllocator {
  virtual bool initialized() = 0;
  virtual DeviceStats getDeviceStats(c10::DeviceIndex device) = 0;
  virtual void resetPeakStats(c10::DeviceIndex device) = 0;
  virtual void emptyCache() = 0;
  // The free bytes, and all bytes.
  virtual std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) = 0;
};

#ifdef REMAT_HAS_CUDA

namespace cuda = c10::cuda::CUDACachingAllocator;

struct CudaAllocator final : DeviceAllocator {
  bool initialized() override { return cuda::get()->initialized(); }
  DeviceStats getDeviceStats(c10::DeviceIndex device) override { return cuda::getDeviceStats(device); }
  void resetPeakStats(c10::DeviceIndex device) override { cuda::resetPeakStats(device); }
  void emptyCache() override { cuda::emptyCache(); }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    const c10::DeviceGuard current({c10::kCUDA, device});
    size_t free = 0, total = 0;
    C10_CUDA_CHECK(c10::cuda::cudaMemGetInfo(&free, &total));
    return {free, total};
  }
};

inline std::string getAllocatorSettings() { return cuda::CUDAAllocatorConfig::last_allocator_settings(); }
using cuda::setAllocatorSettings;
inline bool has_expandable_segments() { return cuda::CUDAAllocatorConfig::expandable_segments(); }

#else

inline std::string getAllocatorSettings() { return {}; }
inline void setAllocatorSettings(const std::string&) {}
inline bool has_expandable_segments() { return false; }

#endif

inline DeviceAllocator* device_allocator(c10::DeviceType type) {
#ifdef REMAT_HAS_CUDA
  static CudaAllocator cuda_allocator;
  if (type == c10::kCUDA) return &cuda_allocator;
#endif
  return dynamic_cast<DeviceAllocator*>(c10::GetAllocator(type));
}

#endif

// The share of a device that the process may reserve. libtorch tells it since 2.6, and only for CUDA.
inline double allowed_fraction(c10::Device device) {
#if defined(REMAT_HAS_CUDA) && REMAT_LIBTORCH_SINCE(2, 6)
  if (device.is_cuda()) return c10::cuda::CUDACachingAllocator::getMemoryFraction(device.index());
#endif
  return 1;
}

// Whether the work on one of CUDA's streams goes into a graph, and does not run.
template <class Stream = c10::Stream>
bool is_capturing(Stream stream) {
  if constexpr (requires { stream.is_capturing(); }) return stream.is_capturing();
  int status = 0;
#ifdef REMAT_HAS_CUDA
  C10_CUDA_CHECK(c10::cuda::call_runtime("cudaStreamIsCapturing", c10::cuda::CUDAStream(stream).stream(), &status));
#endif
  return status != 0;
}

}  // namespace remat

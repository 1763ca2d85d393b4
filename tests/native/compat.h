// What differs between the versions of libtorch, beyond what the shim's header of this name covers.
#pragma once

#include <ATen/Context.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>

#include "../../runtime/shim/compat.h"

// Mark the methods that only some versions' interfaces have, or have in this form.
#if REMAT_LIBTORCH_SINCE(2, 6)
#define CONST_SINCE_2_6 const
#else
#define CONST_SINCE_2_6
#endif

#if REMAT_LIBTORCH_SINCE(2, 7)
#define NOEXCEPT_BEFORE_2_7
#else
#define NOEXCEPT_BEFORE_2_7 noexcept
#endif

namespace compat {

using StatArray = decltype(remat::DeviceStats::allocated_bytes);

#if REMAT_LIBTORCH_SINCE(2, 10)

struct DeviceAllocator : c10::DeviceAllocator {
  virtual void emptyCache() = 0;
  void emptyCache(c10::MempoolId_t) override { emptyCache(); }
};

#else

struct DeviceAllocator : c10::Allocator, remat::DeviceAllocator {
  virtual void recordStream(const c10::DataPtr& pointer, c10::Stream stream) = 0;
  virtual void resetAccumulatedStats(c10::DeviceIndex device) = 0;
};

#endif

inline void start_simulated_device() {
#if REMAT_LIBTORCH_SINCE(2, 6)
  at::globalContext().lazyInitDevice(at::kPrivateUse1);
#else
  at::globalContext().lazyInitPrivateUse1();
#endif
}

}  // namespace compat

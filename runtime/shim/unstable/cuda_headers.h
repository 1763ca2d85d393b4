// libtorch's headers for CUDA's allocator.
#pragma once

// These compile without CUDA's toolkit, thanks to without_cuda/. That gives up only types that are in
// no call that remat makes.
#define C10_CUDA_NO_CMAKE_CONFIGURE_FILE
// As in libtorch's own build. Without it, the header denies that expandable segments are on.
#define PYTORCH_C10_DRIVER_API_SUPPORTED
#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDAException.h>
// After those, which it uses without including them.
#include <c10/cuda/CUDACachingAllocator.h>

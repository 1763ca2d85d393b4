// Stands in for libtorch's header of this name, which needs CUDA's toolkit. See cuda_headers.h.
#pragma once

#include <utility>

namespace c10::cuda {

using CaptureId_t = unsigned long long;
using MempoolId_t = std::pair<CaptureId_t, CaptureId_t>;

// Since 2.16, a default method of the allocator names these. remat never calls it.
enum class CaptureStatus : int { None };
CaptureStatus currentStreamCaptureStatusMayInitCtx();

}  // namespace c10::cuda

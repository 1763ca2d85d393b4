// Stands in for libtorch's header of this name, which needs CUDA's toolkit. See compat.h.
#pragma once

#include <c10/core/Stream.h>

using cudaStream_t = struct CUstream_st*;
enum cudaError_t : int;

namespace c10::cuda {

struct CUDAStream {
  explicit CUDAStream(Stream stream);
};

}  // namespace c10::cuda

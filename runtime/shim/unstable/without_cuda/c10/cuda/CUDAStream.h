// Stands in for libtorch's header of this name, which needs CUDA's toolkit. See cuda_headers.h.
#pragma once

#include <c10/core/Stream.h>

using cudaStream_t = struct CUstream_st*;
enum cudaError_t : int;

namespace c10::cuda {

class CUDAStream {
 public:
  explicit CUDAStream(Stream stream) : stream_(stream) {}
  cudaStream_t stream() const;

 private:
  Stream stream_;
};

}  // namespace c10::cuda

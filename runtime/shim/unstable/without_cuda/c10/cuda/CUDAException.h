// Stands in for libtorch's header of this name, which needs CUDA's toolkit. See cuda_headers.h.
#pragma once

#include <c10/util/Exception.h>
#include <dlfcn.h>

#define C10_CUDA_CHECK(call) TORCH_CHECK((call) == 0, #call " has failed")

namespace c10::cuda {

// libtorch has loaded CUDA's runtime, whose file has a different name in each distribution.
template <class... Arguments>
int call_runtime(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name));
  TORCH_CHECK(function != nullptr, "CUDA's runtime is not loaded");
  return function(arguments...);
}

inline int cudaMemGetInfo(size_t* free, size_t* total) { return call_runtime("cudaMemGetInfo", free, total); }

}  // namespace c10::cuda

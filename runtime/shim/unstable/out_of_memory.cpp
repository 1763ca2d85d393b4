#include "out_of_memory.h"

#include <cerrno>

#include "../accelerator.h"

namespace remat {

namespace {

// How messages begin where the type says nothing. Further on, a message may quote the program's own text.
constexpr std::string_view kFailedAllocations[] = {
    "CUDA error: out of memory",
    "CUDA driver error: out of memory",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED",
    "CUDA error: CUSPARSE_STATUS_ALLOC_FAILED",
    "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
    "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED",
    "cuFFT error: CUFFT_ALLOC_FAILED",
    "cusolver error: CUSOLVER_STATUS_ALLOC_FAILED",
    "HIP error: out of memory",
    "MPS backend out of memory",
    // From an operator that is written in Python.
    "OutOfMemoryError: ",
};

// The accelerators' failed allocations that this thread's errors have accounted for.
thread_local uint64_t explained_failures = 0;

uint64_t failures_on_accelerators() {
  uint64_t count = 0;
  for (const Device device : accelerators()) count += failed_allocations(device).value_or(0);
  return count;
}

// cuDNN's kernels catch a failure to allocate a workspace, and say this if no other engine works.
bool has_no_engine(std::string_view text) {
  return text.starts_with("GET was unable to find an engine") || text.starts_with("FIND was unable to find an engine");
}

}  // namespace

std::string_view message_of(const std::exception& error) {
  const auto* own = dynamic_cast<const c10::Error*>(&error);
  return own != nullptr ? own->what_without_backtrace() : error.what();
}

bool has_run_out(const std::exception& error) {
  const bool system_has_refused = errno == ENOMEM;
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) || dynamic_cast<const std::bad_alloc*>(&error)) return true;
  const std::string_view text = message_of(error);
  if (text.starts_with("[enforce fail at alloc_cpu.cpp")) return text.find("DefaultCPUAllocator: ") != text.npos;
  // oneDNN says the same if it may not map its kernel's code as executable.
  if (text == "could not create a primitive") return system_has_refused;
  if (has_no_engine(text)) return failures_on_accelerators() != explained_failures;
  return std::ranges::any_of(kFailedAllocations, [&](std::string_view start) { return text.starts_with(start); });
}

void note_explained(const std::exception& error) {
  if (has_no_engine(message_of(error))) explained_failures = failures_on_accelerators();
}

}  // namespace remat

// Kernels are traced by name, and do nothing.
#include <unordered_map>
#include <utility>

#include "stand_in.h"

namespace stand_in {
namespace {

// The start of libtorch's PhiloxCudaState: where in a generator's sequence a kernel draws.
struct Philox {
  uint64_t seed, offset;
};

// Random kernels, and which of their arguments that is.
constexpr std::pair<std::string_view, int> kRandom[] = {{"fused_dropout_kernel", 5},
                                                        {"distribution_elementwise_grid_stride_kernel", 1}};

// The stream between `<<<` and `>>>`.
thread_local cudaStream_t configured_stream;

// libtorch registers its kernels while it loads, which can be before this library's constructors run.
auto& names() {
  static auto& names = *new std::unordered_map<const void*, const char*>;
  return names;
}

// What a thread of an elementwise kernel reads and writes.
constexpr double kBytesOfThread = 64;

double count(dim3 size) { return 1.0 * size.x * size.y * size.z; }

int launch(const void* kernel, dim3 grid, dim3 block, void** arguments, cudaStream_t stream) {
  auto held = lock();
  seconds += count(grid) * count(block) * kBytesOfThread / kMemoryBytes;
  const auto found = names().find(kernel);
  const std::string_view name = found != names().end() ? found->second : "unknown";
  for (const auto& [part, position] : kRandom) {
    if (name.find(part) == name.npos) continue;
    const auto* philox = static_cast<const Philox*>(arguments[position]);
    trace("draw", name, stream, {{"seed", philox->seed}, {"offset", philox->offset}});
    return 0;
  }
  trace("kernel", name, stream);
  return 0;
}

}  // namespace

extern "C" {

void* __cudaRegisterFatBinary(void* binary) { return binary; }
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void*, const void* kernel, const char*, const char* name) {
  auto held = lock();
  names()[kernel] = name;
}

int __cudaGetKernel(const void** kernel, const void* function) { return *kernel = function, 0; }
int __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) { return configured_stream = stream, 0; }
int __cudaPopCallConfiguration(dim3*, dim3*, size_t*, cudaStream_t* stream) { return *stream = configured_stream, 0; }

int __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t, cudaStream_t stream) {
  return launch(kernel, grid, block, arguments, stream);
}

int cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, size_t, cudaStream_t stream) {
  return launch(kernel, grid, block, arguments, stream);
}

int cudaLaunchKernelExC(const cudaLaunchConfig_t* configuration, const void* kernel, void** arguments) {
  return launch(kernel, configuration->gridDim, configuration->blockDim, arguments, configuration->stream);
}

int cudaFuncGetAttributes(cudaFuncAttributes* attributes) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  return 0;
}

int cudaFuncSetAttribute() { return 0; }
int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks) { return *blocks = 4, 0; }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks) { return *blocks = 4, 0; }

}  // extern "C"

}  // namespace stand_in

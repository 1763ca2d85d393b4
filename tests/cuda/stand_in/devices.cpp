// The devices, which describe themselves as an H100 does, and the driver's way in.
#include <cuda.h>
#include <dlfcn.h>

#include <cstring>
#include <utility>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr int kMajor = 9, kProcessors = 132, kSharedBytes = 227 << 10;

CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

extern "C" {

int cudaGetDeviceCount(int* count) { return *count = kDevices, 0; }
int cudaGetDevice(int* device) { return *device = current_device, 0; }
int cudaSetDevice(int device) { return current_device = device, 0; }
int cudaDriverGetVersion(int* version) { return *version = CUDA_VERSION, 0; }
int cudaDeviceCanAccessPeer(int* can) { return *can = 0, 0; }
int cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
int cudaPeekAtLastError() { return last_error; }

int cudaGetDeviceProperties(cudaDeviceProp* properties) {
  cudaDeviceProp& it = *properties = {};
  std::strcpy(it.name, "Stand-in");
  it.major = kMajor;
  it.totalGlobalMem = kCardBytes;
  it.multiProcessorCount = kProcessors;
  it.warpSize = 32;
  it.maxThreadsPerBlock = it.maxThreadsDim[0] = it.maxThreadsDim[1] = 1024;
  it.maxThreadsDim[2] = 64;
  it.maxGridSize[0] = INT32_MAX;
  it.maxGridSize[1] = it.maxGridSize[2] = 65535;
  it.maxThreadsPerMultiProcessor = 2048;
  it.maxBlocksPerMultiProcessor = 32;
  it.regsPerBlock = it.regsPerMultiprocessor = 65536;
  it.sharedMemPerBlock = 48 << 10;
  it.sharedMemPerBlockOptin = it.sharedMemPerMultiprocessor = kSharedBytes;
  it.l2CacheSize = 50 << 20;
  it.unifiedAddressing = 1;
  return 0;
}

int cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute) {
  switch (attribute) {
    case cudaDevAttrMultiProcessorCount: return *value = kProcessors, 0;
    case cudaDevAttrComputeCapabilityMajor: return *value = kMajor, 0;
    case cudaDevAttrComputeCapabilityMinor: return *value = 0, 0;
    case cudaDevAttrMaxGridDimX: return *value = INT32_MAX, 0;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin:
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return *value = kSharedBytes, 0;
    default: return *value = 1, 0;
  }
}

// libtorch asks for many more of the driver's functions than it calls.
int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                     cudaDriverEntryPointQueryResult* status) {
  Dl_info self;
  dladdr(reinterpret_cast<void*>(&unsupported), &self);
  *function = dlsym(dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD), name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(&unsupported);
  if (status != nullptr) *status = cudaDriverEntryPointSuccess;
  return 0;
}

CUresult cuDeviceGet(CUdevice* device, int index) { return *device = index, CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* is_active) {
  return *flags = 0, *is_active = 1, CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  static char contexts[kDevices];
  return *context = reinterpret_cast<CUcontext>(&contexts[current_device]), CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "operation not supported";
  return CUDA_SUCCESS;
}

// NVML, which libtorch asks who else uses the card when memory runs out.
int nvmlInit_v2() { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2() { return 0; }
int nvmlDeviceGetNvLinkRemoteDeviceType() { return 0; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return 0; }
int nvmlSystemGetCudaDriverVersion_v2() { return 0; }
int nvmlDeviceGetComputeRunningProcesses(void*, unsigned* count) { return *count = 0, 0; }

int nvmlDeviceGetGpuFabricInfoV() {
  constexpr int kNotSupported = 3;
  return kNotSupported;
}

}  // extern "C"

}  // namespace stand_in

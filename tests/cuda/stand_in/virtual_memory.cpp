// The driver's virtual memory management, which is behind expandable segments. Some cards lack it.
#include <cuda.h>
#include <sys/mman.h>

#include <atomic>

#include "stand_in.h"

namespace stand_in {
namespace {

struct Pages {
  int device;
  size_t bytes;
};

std::atomic<bool> is_supported = true;

}  // namespace

extern "C" {

void stand_in_remove_virtual_memory() { is_supported = false; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED && is_supported;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr, unsigned long long) {
  if (!is_supported) return CUDA_ERROR_NOT_SUPPORTED;
  *address = reinterpret_cast<CUdeviceptr>(reserve_addresses(bytes));
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
  munmap(reinterpret_cast<void*>(address), bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long) {
  auto held = lock();
  if (!take(properties->location.id, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  *handle = reinterpret_cast<uintptr_t>(new Pages{properties->location.id, bytes});
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  auto held = lock();
  const auto* pages = reinterpret_cast<Pages*>(handle);
  give_back(pages->device, pages->bytes);
  delete pages;
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long) { return CUDA_SUCCESS; }
CUresult cuMemUnmap(CUdeviceptr, size_t) { return CUDA_SUCCESS; }
CUresult cuMemSetAccess(CUdeviceptr, size_t, const CUmemAccessDesc*, size_t) { return CUDA_SUCCESS; }

}  // extern "C"

}  // namespace stand_in

// cuBLAS and cuBLASLt. Each product is traced with the settings that would choose its kernel.
#include "stand_in.h"

namespace stand_in {
namespace {

// A handle takes memory from the driver, where libtorch's cache is of no use to it.
constexpr size_t kHandleBytes = 32 << 20;
// From cublas_api.h and cublasLt.h.
constexpr int kAllocationFailed = 3, kCompute32F = 68, kReductionSchemeMask = 3;

struct Handle {
  int device;
  cudaStream_t stream = nullptr;
  int math_mode = 0, pointer_mode = 0;
};

// A descriptor of cuBLASLt's: a product's compute type, or a preference's ways to reduce.
struct Setting {
  uint32_t value;
};

int multiply(const char* name, const Handle* handle, const void* a, const void* b, int compute_type, double terms) {
  auto held = lock();
  seconds += 2 * terms / kFlops;
  trace("gemm", name, handle->stream, {{"a", a}, {"b", b}, {"math_mode", handle->math_mode}, {"compute_type", compute_type}});
  return 0;
}

int launch(const char* name, const Handle* handle) {
  auto held = lock();
  trace("kernel", name, handle->stream);
  return 0;
}

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** handle) {
  auto held = lock();
  if (!take(current_device, kHandleBytes)) return kAllocationFailed;
  return *handle = new Handle{current_device}, 0;
}

int cublasDestroy_v2(const Handle* handle) {
  auto held = lock();
  give_back(handle->device, kHandleBytes);
  delete handle;
  return 0;
}

int cublasSetStream_v2(Handle* handle, cudaStream_t stream) { return handle->stream = stream, 0; }
int cublasSetMathMode(Handle* handle, int mode) { return handle->math_mode = mode, 0; }
int cublasGetMathMode(const Handle* handle, int* mode) { return *mode = handle->math_mode, 0; }
int cublasSetPointerMode_v2(Handle* handle, int mode) { return handle->pointer_mode = mode, 0; }
int cublasGetPointerMode_v2(const Handle* handle, int* mode) { return *mode = handle->pointer_mode, 0; }
int cublasSetWorkspace_v2() { return 0; }

int cublasSgemmEx(const Handle* handle, int, int, int m, int n, int k, const void*, const void* a, int, int, const void* b) {
  return multiply("cublasSgemmEx", handle, a, b, kCompute32F, 1.0 * m * n * k);
}

int cublasGemmEx(const Handle* handle, int, int, int m, int n, int k, const void*, const void* a, int, int, const void* b,
                 int, int, const void*, void*, int, int, int compute_type) {
  return multiply("cublasGemmEx", handle, a, b, compute_type, 1.0 * m * n * k);
}

int cublasGemmStridedBatchedEx(const Handle* handle, int, int, int m, int n, int k, const void*, const void* a, int, int,
                               long long, const void* b, int, int, long long, const void*, void*, int, int, long long,
                               int batch, int compute_type) {
  return multiply("cublasGemmStridedBatchedEx", handle, a, b, compute_type, 1.0 * m * n * k * batch);
}

int cublasSgemv_v2(const Handle* handle) { return launch("cublasSgemv", handle); }
int cublasSdot_v2(const Handle* handle) { return launch("cublasSdot", handle); }
int cublasDotEx(const Handle* handle) { return launch("cublasDotEx", handle); }

int cublasLtMatmulDescCreate(Setting** product, uint32_t compute_type) { return *product = new Setting{compute_type}, 0; }
int cublasLtMatmulDescSetAttribute() { return 0; }
int cublasLtMatmulDescDestroy(const Setting* product) { return delete product, 0; }
int cublasLtMatmulPreferenceCreate(Setting** preference) { return *preference = new Setting{UINT32_MAX}, 0; }
int cublasLtMatmulPreferenceDestroy(const Setting* preference) { return delete preference, 0; }

int cublasLtMatmulPreferenceSetAttribute(Setting* preference, int attribute, const uint32_t* value) {
  if (attribute == kReductionSchemeMask) preference->value = *value;
  return 0;
}

// The algorithm, with which a result begins, is just the preference that it was chosen under.
int cublasLtMatmulAlgoGetHeuristic(void*, void*, void*, void*, void*, void*, const Setting* preference, int,
                                   Setting* algorithm, int* found) {
  return *algorithm = *preference, *found = 1, 0;
}

int cublasLtMatmul(void*, const Setting* product, const void*, const void* a, void*, const void* b, void*, const void*,
                   const void*, void*, void*, void*, const Setting* algorithm, void*, size_t, cudaStream_t stream) {
  auto held = lock();
  trace("gemm", "cublasLtMatmul", stream, {{"a", a}, {"b", b}, {"compute_type", product->value}, {"reductions", algorithm->value}});
  return 0;
}

}  // extern "C"

}  // namespace stand_in

// The functions behind src/native.rs: parts of libtorch that tch does not expose.
#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <atomic>

#include "boundary.h"
#include "compat.h"

using at::Tensor;

namespace {

std::atomic<uint64_t> counted_calls{0};

Tensor call_counted_double(const Tensor& input) {
  torch::jit::Stack stack{input};
  c10::Dispatcher::singleton()
      .findSchemaOrThrow("remat_tests::counted_double", "")
      .callBoxed(stack);
  return stack.back().toTensor();
}

struct CountedDouble : torch::autograd::Function<CountedDouble> {
  static Tensor forward(torch::autograd::AutogradContext*, const Tensor& input) {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    return call_counted_double(input);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext*,
                                                 torch::autograd::variable_list gradients) {
    return {gradients[0].mul(2)};
  }
};

void counted_double_kernel(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  ++counted_calls;
  stack->back() = stack->back().toTensor().mul(2);
}

void counted_double_autograd(const c10::OperatorHandle&, torch::jit::Stack* stack) {
  stack->back() = CountedDouble::apply(stack->back().toTensor());
}

// Libraries are leaked, because destroying one removes what it registered.
bool register_counted_double() {
  auto* library =
      new torch::Library(torch::Library::DEF, "remat_tests", std::nullopt, __FILE__, __LINE__);
  library->def("counted_double(Tensor input) -> Tensor");
  library->impl("counted_double", c10::DispatchKey::CompositeExplicitAutograd,
                torch::CppFunction::makeFromBoxedFunction<counted_double_kernel>());
  library->impl("counted_double", c10::DispatchKey::Autograd,
                torch::CppFunction::makeFromBoxedFunction<counted_double_autograd>());
  return true;
}

void in_lower_precision(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard cast_once(c10::DispatchKey::AutocastPrivateUse1);
  const at::ScalarType type = at::autocast::get_autocast_dtype(at::kPrivateUse1);
  for (auto each = stack->end() - op.schema().arguments().size(); each != stack->end(); ++each) {
    if (!each->isTensor()) continue;
    *each = at::autocast::cached_cast(type, each->toTensor(), at::kPrivateUse1);
  }
  op.callBoxed(stack);
}

void refuse(const c10::OperatorHandle& op, torch::jit::Stack*) {
  TORCH_CHECK(false, op.schema().name(), " has reached the fallback for fake tensors");
}

// libtorch leaves the autocast rules of a `PrivateUse1` device to its backend.
bool register_simulated_autocast() {
  const auto library = [](const char* space) {
    return new torch::Library(torch::Library::IMPL, space, c10::DispatchKey::AutocastPrivateUse1,
                              __FILE__, __LINE__);
  };
  library("_")->fallback(torch::CppFunction::makeFallthrough());
  auto* aten = library("aten");
  for (const char* name : {"linear", "matmul", "mm", "addmm", "bmm", "baddbmm", "conv1d", "conv2d",
                           "conv3d", "convolution", "scaled_dot_product_attention"}) {
    aten->impl(name, torch::CppFunction::makeFromBoxedFunction<in_lower_precision>());
  }
  return true;
}

}  // namespace

struct AutocastScope {
  at::DeviceType device;
  bool was_enabled;
  at::ScalarType previous_type;
};

extern "C" {

const char* native_autocast_enter(bool simulated, AutocastScope** result) {
  return guarded([&] {
    [[maybe_unused]] static const bool registered = register_simulated_autocast();
    const at::DeviceType device = simulated ? at::kPrivateUse1 : at::kCPU;
    *result = new AutocastScope{device, at::autocast::is_autocast_enabled(device),
                                at::autocast::get_autocast_dtype(device)};
    at::autocast::set_autocast_enabled(device, true);
    at::autocast::set_autocast_dtype(device, at::kBFloat16);
    at::autocast::increment_nesting();
  });
}

const char* native_autocast_leave(AutocastScope* entered) {
  return guarded([&] {
    const std::unique_ptr<AutocastScope> scope(entered);
    if (at::autocast::decrement_nesting() == 0) at::autocast::clear_cache();
    at::autocast::set_autocast_enabled(scope->device, scope->was_enabled);
    at::autocast::set_autocast_dtype(scope->device, scope->previous_type);
  });
}

const char* native_counted_double(const Tensor* input, Tensor** result) {
  return guarded([&] {
    [[maybe_unused]] static const bool registered = register_counted_double();
    *result = new Tensor(call_counted_double(*input));
  });
}

const char* native_counted_calls(uint64_t* result) {
  return guarded([&] { *result = counted_calls; });
}

const char* native_set_determinism(bool cudnn, bool algorithms, bool only_warns) {
  return guarded([&] {
    at::globalContext().setDeterministicCuDNN(cudnn);
    at::globalContext().setDeterministicAlgorithms(algorithms, only_warns);
  });
}

const char* native_copy_beside(const Tensor* input, const Tensor* beside, Tensor** result) {
  return guarded([&] { *result = new Tensor(input->to(beside->device(), input->scalar_type(), true, true)); });
}

const char* native_training_rrelu(const Tensor* input, Tensor** result) {
  return guarded([&] { *result = new Tensor(at::rrelu(*input, 0.125, 0.333, true)); });
}

const char* native_lazy_clone(const Tensor* input, Tensor** result) {
  return guarded([&] { *result = new Tensor(input->_lazy_clone()); });
}

uint32_t native_libtorch_minor_version() { return TORCH_VERSION_MINOR; }

const char* native_take_fake_key() {
  return guarded([] {
    auto* library = new torch::Library(torch::Library::IMPL, "_", c10::DispatchKey::Fake, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<refuse>());
  });
}

const char* native_generator_new(const Tensor* beside, uint64_t seed, at::Generator** result) {
  return guarded([&] {
    const c10::Device device = beside->device();
    at::Generator generator = at::globalContext().defaultGenerator(device).clone();
    generator.set_current_seed(seed);
    *result = new at::Generator(std::move(generator));
  });
}

const char* native_generator_free(at::Generator* generator) {
  return guarded([&] { delete generator; });
}

const char* native_randn(const at::Generator* generator, const int64_t* sizes, size_t rank,
                         Tensor** result) {
  return guarded([&] {
    const at::TensorOptions options(generator->device());
    *result = new Tensor(at::randn(at::IntArrayRef(sizes, rank), *generator, options));
  });
}

const char* native_bernoulli(const at::Generator* generator, const Tensor* probabilities,
                             Tensor** result) {
  return guarded([&] { *result = new Tensor(at::bernoulli(*probabilities, *generator)); });
}

}  // extern "C"

// For a real GPU. None of this needs CUDA's headers.

namespace {

// Null until CUDA has started.
remat::DeviceAllocator* cuda_allocator() {
  if (!c10::impl::hasDeviceGuardImpl(at::kCUDA)) return nullptr;
  auto* allocator = remat::device_allocator(at::kCUDA);
  return allocator != nullptr && allocator->initialized() ? allocator : nullptr;
}

}  // namespace

extern "C" {

const char* native_cuda_allocated(int8_t device, int64_t* result) {
  return guarded([&] {
    *result = 0;
    remat::DeviceAllocator* allocator = cuda_allocator();
    if (allocator == nullptr) return;
    // Each thread and stream keeps one from its first product on, which would read as a leak.
    void* const clear_workspaces = dlsym(RTLD_DEFAULT, "_ZN2at4cuda21clearCublasWorkspacesEv");
    TORCH_CHECK(clear_workspaces != nullptr, "this libtorch has no at::cuda::clearCublasWorkspaces");
    reinterpret_cast<void (*)()>(clear_workspaces)();
    *result = allocator->getDeviceStats(device).allocated_bytes[0].current;
  });
}

const char* native_reserved_peak(int8_t device, uint64_t* result) {
  return guarded([&] {
    remat::DeviceAllocator* allocator = cuda_allocator();
    *result = allocator == nullptr ? 0 : allocator->getDeviceStats(device).reserved_bytes[0].peak;
  });
}

const char* native_reset_reserved(int8_t device) {
  return guarded([&] {
    remat::DeviceAllocator* allocator = cuda_allocator();
    if (allocator == nullptr) return;
    allocator->emptyCache();
    allocator->resetPeakStats(device);
  });
}

#if defined(REMAT_HAS_CUDA) && !REMAT_LIBTORCH_SINCE(2, 10)
// The allocator keeps accounts even for a device that is not there. This is their last field.
const char* native_cuda_max_split_size(int64_t* result) {
  return guarded([&] {
    remat::DeviceAllocator& allocator = *remat::device_allocator(at::kCUDA);
    TORCH_CHECK(!allocator.initialized() && dlsym(RTLD_DEFAULT, "cudaMemGetInfo") != nullptr);
    remat::cuda::init(1);
    TORCH_CHECK(allocator.initialized() && remat::cuda::name() == "native");
    allocator.resetPeakStats(0);
    *result = allocator.getDeviceStats(0).max_split_size;
  });
}
#endif

const char* native_cuda_autocast_enter(AutocastScope** result) {
  return guarded([&] {
    *result = new AutocastScope{at::kCUDA, at::autocast::is_autocast_enabled(at::kCUDA),
                                at::autocast::get_autocast_dtype(at::kCUDA)};
    at::autocast::set_autocast_enabled(at::kCUDA, true);
    at::autocast::set_autocast_dtype(at::kCUDA, at::kBFloat16);
    at::autocast::increment_nesting();
  });
}

}  // extern "C"

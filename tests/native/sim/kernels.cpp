#include "kernels.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/cat.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/strides.h>
#include <torch/library.h>

#include "launch.h"
#include "tensors.h"

// Every kernel here is boxed, because each unboxed signature costs seconds of compile time.
namespace sim {
namespace {

using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;

template <HostKernel kernel>
void deferred(const OperatorHandle& op, Stack* stack) {
  launch(op, *stack, kernel);
}

template <IValue (*kernel)(const Stack&)>
void immediate(const OperatorHandle& op, Stack* stack) {
  IValue result = kernel(torch::jit::pop(*stack, op.schema().arguments().size()));
  if (!op.schema().returns().empty()) stack->push_back(std::move(result));
}

// For kernels that touch no data themselves, and so are right for any device.
template <c10::DispatchKey key>
void shared_with(const OperatorHandle& op, Stack* stack) {
  // Sparse tensors are made on the current device, and CPU kernels never set it.
  c10::OptionalDeviceGuard guard;
  for (const IValue& each : torch::jit::last(*stack, op.schema().arguments().size())) {
    if (each.isTensor() && on_device(each.toTensor())) guard.reset_device(each.toTensor().device());
    if (each.isDevice() && each.toDevice().is_privateuseone()) guard.reset_device(each.toDevice());
  }
  op.callBoxedForDispatchKey(key, *stack);
}

Tensor tensor_or_undefined(const IValue& value) {
  return value.isNone() ? Tensor() : value.toTensor();
}

c10::ScalarType type_or_default(const IValue& type) {
  return c10::dtype_or_default(type.toOptional<c10::ScalarType>());
}

c10::DeviceIndex index_or_current(const IValue& device) {
  return device.isNone() ? -1 : device.toDevice().index();
}

c10::DimVector strides_for(c10::IntArrayRef sizes, const IValue& format) {
  return c10::DimVector(
      at::detail::empty_meta(sizes, at::kByte, format.toOptional<c10::MemoryFormat>()).strides());
}

IValue empty(const Stack& arguments) {
  const auto sizes = arguments[0].toDimVector();
  return Tensor(allocate(sizes, strides_for(sizes, arguments[5]), type_or_default(arguments[1]),
                         index_or_current(arguments[3])));
}

IValue empty_strided(const Stack& arguments) {
  return Tensor(allocate(arguments[0].toDimVector(), arguments[1].toDimVector(),
                         type_or_default(arguments[2]), index_or_current(arguments[4])));
}

IValue zero_tensor(const Stack& arguments) {
  const auto sizes = arguments[0].toDimVector();
  return Tensor(allocate(sizes, c10::contiguous_strides(sizes), type_or_default(arguments[1]),
                         index_or_current(arguments[3])))
      .zero_();
}

IValue resize(const Stack& arguments) {
  const Tensor& self = arguments[0].toTensor();
  const auto sizes = arguments[1].toDimVector();
  if (self.sizes() != c10::IntArrayRef(sizes) || !arguments[2].isNone()) {
    set_geometry(self, sizes, strides_for(sizes, arguments[2]), self.storage_offset());
  }
  return self;
}

IValue set_storage(const Stack& arguments) {
  const Tensor& self = arguments[0].toTensor();
  c10::Storage storage = arguments[1].toStorage();
  TORCH_CHECK(storage.device() == self.device(), "a tensor on ", self.device(),
              " cannot take a storage on ", storage.device());
  const auto sizes = arguments[3].toDimVector();
  const auto strides = arguments[4].toDimVector();
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(std::move(storage));
  set_geometry(self, sizes, strides.empty() ? c10::contiguous_strides(sizes) : strides,
               arguments[2].toInt());
  return self;
}

IValue set_empty(const Stack& arguments) {
  const Tensor& self = arguments[0].toTensor();
  const at::TensorBase nothing = allocate({0}, {1}, self.scalar_type(), self.device().index());
  self.unsafeGetTensorImpl()->set_storage_keep_dtype(nothing.storage());
  set_geometry(self, {0}, {1}, 0);
  return self;
}

IValue copy(const Stack& arguments) {
  const Tensor& target = arguments[0].toTensor();
  const Tensor& source = arguments[1].toTensor();
  if (source._is_zerotensor()) return target.zero_();
  if (!target.is_same(source)) launch_copy(target, source, arguments[2].toBool());
  return target;
}

IValue record_stream(const Stack& arguments) {
  device_allocator()->recordStream(arguments[0].toTensor().storage().data_ptr(),
                                   arguments[1].toStream());
  return {};
}

// Lets `set_data` move a variable between the CPU and this device, as it can with CUDA.
IValue both_dense(const Stack& arguments) {
  return arguments[0].toTensor().layout() == at::kStrided &&
         arguments[1].toTensor().layout() == at::kStrided;
}

Stack dropped(const Tensor& input, double kept, c10::ScalarType mask_type, const at::Generator& random) {
  const Tensor mask =
      input.new_empty(input.sizes(), input.options().dtype(at::kBool)).bernoulli_(kept, random);
  return {input.mul(mask).mul_(kept == 0 ? 0 : 1 / kept), mask.to(mask_type)};
}

// The CPU's kernel would draw from the CPU's default generator.
void dropout(const OperatorHandle&, Stack& stack, const at::Generator& random) {
  const bool training = stack[2].isNone() || stack[2].toBool();
  stack = dropped(stack[0].toTensor(), training ? 1 - stack[1].toDouble() : 1, at::kBool, random);
}

// On CUDA this is the same kernel, but it takes a generator and the share that is kept.
void fused_dropout(const OperatorHandle&, Stack& stack, const at::Generator& random) {
  stack = dropped(stack[0].toTensor(), stack[1].toDouble(), at::kByte, random);
}

// An operator that draws and has no form that takes a generator. There is no backward for it here.
void attention(const OperatorHandle&, Stack& stack, const at::Generator& random) {
  const Tensor scores = stack[0].toTensor().matmul(stack[1].toTensor().mT());
  const Stack weights = dropped(scores.softmax(-1), 1 - stack[5].toDouble(), at::kBool, random);
  const auto unused = [&] { return scores.new_zeros({}, at::kLong); };
  stack = {weights[0].toTensor().matmul(stack[2].toTensor()), scores.logsumexp(-1), unused(), unused()};
}

// libtorch assumes that every accelerator has the fused recurrent cells below. The CPU has none.

Tensor with_bias(const IValue& gates, const IValue& bias) {
  const Tensor term = tensor_or_undefined(bias);
  return term.defined() ? gates.toTensor().add(term) : gates.toTensor();
}

Tensor one_minus(const Tensor& tensor) {
  return tensor.neg().add_(1);
}

Tensor through_sigmoid(const Tensor& gradient, const Tensor& output) {
  return gradient.mul(output).mul_(one_minus(output));
}

Tensor through_tanh(const Tensor& gradient, const Tensor& output) {
  return gradient.mul(one_minus(output.square()));
}

void lstm_cell(const OperatorHandle&, Stack& stack, const at::Generator&) {
  const auto gates = with_bias(stack[0], stack[3]).add(with_bias(stack[1], stack[4])).chunk(4, 1);
  const Tensor input = gates[0].sigmoid(), forget = gates[1].sigmoid();
  const Tensor candidate = gates[2].tanh(), output = gates[3].sigmoid();
  const Tensor cell = forget.mul(stack[2].toTensor()).add_(input.mul(candidate));
  stack = {output.mul(cell.tanh()), cell, at::cat({input, forget, candidate, output}, 1)};
}

void lstm_cell_backward(const OperatorHandle&, Stack& stack, const at::Generator&) {
  const Tensor previous = stack[2].toTensor(), squashed = stack[3].toTensor().tanh();
  const auto or_zeros = [&](const IValue& value) {
    const Tensor gradient = tensor_or_undefined(value);
    return gradient.defined() ? gradient : previous.new_zeros(previous.sizes());
  };
  const auto gates = stack[4].toTensor().chunk(4, 1);
  const Tensor &input = gates[0], &forget = gates[1], &candidate = gates[2], &output = gates[3];
  const Tensor to_hidden = or_zeros(stack[0]);
  const Tensor to_cell = through_tanh(to_hidden.mul(output), squashed).add_(or_zeros(stack[1]));
  const Tensor to_gates = at::cat({through_sigmoid(to_cell.mul(candidate), input),
                                   through_sigmoid(to_cell.mul(previous), forget),
                                   through_tanh(to_cell.mul(input), candidate),
                                   through_sigmoid(to_hidden.mul(squashed), output)},
                                  1);
  stack = {to_gates, to_cell.mul(forget), stack[5].toBool() ? to_gates.sum(0) : Tensor()};
}

void gru_cell(const OperatorHandle&, Stack& stack, const at::Generator&) {
  const auto input = with_bias(stack[0], stack[3]).chunk(3, 1);
  const auto hidden = with_bias(stack[1], stack[4]).chunk(3, 1);
  const Tensor previous = stack[2].toTensor();
  const Tensor reset = input[0].add(hidden[0]).sigmoid();
  const Tensor update = input[1].add(hidden[1]).sigmoid();
  const Tensor candidate = input[2].add(reset.mul(hidden[2])).tanh();
  stack = {previous.sub(candidate).mul_(update).add_(candidate),
           at::cat({reset, update, candidate, previous, hidden[2]}, 1)};
}

void gru_cell_backward(const OperatorHandle&, Stack& stack, const at::Generator&) {
  const Tensor gradient = stack[0].toTensor();
  const auto saved = stack[1].toTensor().chunk(5, 1);
  const Tensor &reset = saved[0], &update = saved[1], &candidate = saved[2], &previous = saved[3];
  const Tensor to_candidate = through_tanh(gradient.mul(one_minus(update)), candidate);
  const Tensor to_reset = through_sigmoid(to_candidate.mul(saved[4]), reset);
  const Tensor to_update = through_sigmoid(gradient.mul(previous.sub(candidate)), update);
  const Tensor to_input = at::cat({to_reset, to_update, to_candidate}, 1);
  const Tensor to_hidden = at::cat({to_reset, to_update, to_candidate.mul(reset)}, 1);
  const bool has_bias = stack[2].toBool();
  stack = {to_input, to_hidden, gradient.mul(update), has_bias ? to_input.sum(0) : Tensor(),
           has_bias ? to_hidden.sum(0) : Tensor()};
}

template <c10::KernelFunction::BoxedKernelFunction* kernel>
void add(torch::Library& library, const char* name) {
  library.impl(name, torch::CppFunction::makeFromBoxedFunction<kernel>());
}

// Leaked, because destroying a library removes its kernels.
torch::Library& new_library(c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
}

// Gives `key` every kernel of `host` that it still lacks. A backend fallback would lose to
// composite kernels, which split some operators that CUDA runs whole, such as layer norm.
void add_remaining(torch::Library& library, c10::DispatchKey key, c10::DispatchKey host) {
  auto& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (op && name.name.starts_with("aten::") && op->hasKernelForDispatchKey(host) &&
        !op->hasKernelForDispatchKey(key)) {
      add<deferred<cpu_kernel>>(library, c10::toString(name).c_str());
    }
  }
}

void register_dense_kernels() {
  torch::Library& library = new_library(c10::DispatchKey::PrivateUse1);
  add<immediate<empty>>(library, "empty.memory_format");
  add<immediate<empty_strided>>(library, "empty_strided");
  add<immediate<zero_tensor>>(library, "_efficientzerotensor");
  add<immediate<resize>>(library, "resize_");
  add<immediate<set_storage>>(library, "set_.source_Storage_storage_offset");
  add<immediate<set_empty>>(library, "set_");
  add<immediate<copy>>(library, "copy_");
  add<immediate<record_stream>>(library, "record_stream");
  add<immediate<both_dense>>(library, "_has_compatible_shallow_copy_type");
  add<deferred<dropout>>(library, "native_dropout");
  add<deferred<fused_dropout>>(library, "_fused_dropout");
  add<deferred<attention>>(library, "_scaled_dot_product_efficient_attention");
  add<deferred<lstm_cell>>(library, "_thnn_fused_lstm_cell");
  add<deferred<lstm_cell_backward>>(library, "_thnn_fused_lstm_cell_backward_impl");
  add<deferred<gru_cell>>(library, "_thnn_fused_gru_cell");
  add<deferred<gru_cell_backward>>(library, "_thnn_fused_gru_cell_backward");
  for (const char* name :
       {"as_strided", "view", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
        "is_set_to", "set_.source_Storage", "set_.source_Tensor"}) {
    add<shared_with<c10::DispatchKey::CPU>>(library, name);
  }
  // These choose an implementation by device, and know none for this one.
  for (const char* name : {"convolution", "_convolution", "convolution_backward"}) {
    add<deferred<cpu_kernel>>(library, name);
  }
  add_remaining(library, c10::DispatchKey::PrivateUse1, c10::DispatchKey::CPU);
}

void register_sparse_kernels() {
  torch::Library& library = new_library(c10::DispatchKey::SparsePrivateUse1);
  for (const char* name :
       {"_sparse_coo_tensor_with_dims", "_sparse_coo_tensor_with_dims_and_tensors", "_indices",
        "_values", "indices", "values", "sparse_dim", "dense_dim", "_nnz", "is_coalesced",
        "_coalesced_", "empty.memory_format", "empty_like", "clone", "copy_",
        "copy_sparse_to_sparse_", "sparse_resize_", "sparse_resize_and_clear_",
        "resize_as_sparse_", "zero_"}) {
    add<shared_with<c10::DispatchKey::SparseCPU>>(library, name);
  }
  add_remaining(library, c10::DispatchKey::SparsePrivateUse1, c10::DispatchKey::SparseCPU);
}

// An older libtorch leaves it to the backend to let operators with no gradient formula pass.
void register_autograd_fallback() {
  constexpr auto key = c10::DispatchKey::AutogradPrivateUse1;
  if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(key)) return;
  (new torch::Library(torch::Library::IMPL, "_", key, __FILE__, __LINE__))
      ->fallback(torch::CppFunction::makeFallthrough());
}

}  // namespace

void register_kernels() {
  register_autograd_fallback();
  register_dense_kernels();
  register_sparse_kernels();
}

}  // namespace sim

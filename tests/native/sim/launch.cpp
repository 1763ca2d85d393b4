#include "launch.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Parallel.h>
#include <ATen/SparseTensorImpl.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <cstring>

#include "costs.h"
#include "generator.h"
#include "tensors.h"
#include "variation.h"

namespace sim {
namespace {

using at::Tensor;
using c10::IValue;
using c10::OperatorHandle;

using TensorMap = c10::function_ref<Tensor(const Tensor&)>;

bool is_sparse(const IValue& value) {
  return value.isTensor() && value.toTensor().is_sparse();
}

Tensor map_sparse(const Tensor& tensor, TensorMap map) {
  const auto& parts = *static_cast<const at::SparseTensorImpl*>(tensor.unsafeGetTensorImpl());
  const Tensor indices = map(parts.indices());
  const Tensor values = map(parts.values());
  if (values.is_same(parts.values())) return tensor;

  const HostScope scope;
  const c10::OptionalDeviceGuard guard(values.device());
  const c10::DispatchKeySet keys(on_device(values) ? c10::DispatchKey::SparsePrivateUse1
                                                   : c10::DispatchKey::SparseCPU);
  auto mapped = c10::make_intrusive<at::SparseTensorImpl>(keys, tensor.dtype());
  mapped->raw_resize_(parts.sparse_dim(), parts.dense_dim(), tensor.sizes());
  mapped->set_indices_and_values_unsafe(indices, values);
  mapped->set_coalesced(parts.coalesced());
  return Tensor(std::move(mapped));
}

// Applies `map` to each dense tensor in `value`. A sparse tensor is its indices and its values.
IValue map_tensors(const IValue& value, TensorMap map) {
  if (is_sparse(value)) return map_sparse(value.toTensor(), map);
  if (value.isTensor()) return value.toTensor().defined() ? map(value.toTensor()) : Tensor();
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList mapped(value.toList().elementType());
  for (const IValue& element : value.toListRef()) mapped.push_back(map_tensors(element, map));
  return mapped;
}

std::vector<Tensor> tensors_in(c10::ArrayRef<IValue> values) {
  std::vector<Tensor> found;
  for (const IValue& value : values) {
    map_tensors(value, [&](const Tensor& tensor) { return found.emplace_back(tensor); });
  }
  return found;
}

// CPU stand-ins for the device tensors of one call, which alias each other as the originals do.
class Mirror {
 public:
  enum Contents { Zeros, Snapshot, Live };

  Mirror(const Stack& arguments, Contents contents) : contents_(contents) {
    const HostScope scope;
    for (const IValue& argument : arguments) {
      stack.push_back(argument.isDevice()
                          ? IValue(c10::Device(c10::kCPU))
                          : map_tensors(argument, [&](const Tensor& each) { return add(each); }));
    }
  }

  Tensor stand_in(const Tensor& original) const {
    for (const Pair& pair : pairs_) {
      if (pair.original.is_same(original)) return pair.stand_in;
    }
    return {};
  }

  // The device tensor that `result` stands for, if it is an argument or a view of one.
  Tensor original(const Tensor& result) const {
    for (const Pair& pair : pairs_) {
      if (pair.stand_in.is_same(result)) return pair.original;
    }
    for (const Pair& pair : pairs_) {
      if (pair.stand_in.is_alias_of(result)) return view_like(result, pair.original.storage());
    }
    return {};
  }

  Stack stack;

 private:
  struct Pair {
    Tensor original;
    Tensor stand_in;
  };

  Tensor add(const Tensor& tensor) {
    if (!on_device(tensor)) return by_value(tensor);
    if (Tensor known = stand_in(tensor); known.defined()) return known;
    pairs_.push_back({tensor, view_like(tensor, storage_for(tensor.storage()))});
    return pairs_.back().stand_in;
  }

  // A CPU argument is read when the kernel is issued, and may change before it runs.
  static Tensor by_value(const Tensor& tensor) {
    Tensor copy = Tensor(host_view(tensor)).clone();
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      copy.unsafeGetTensorImpl()->set_wrapped_number(true);
    }
    return copy;
  }

  c10::Storage storage_for(const c10::Storage& storage) const {
    for (const Pair& pair : pairs_) {
      if (pair.original.storage().is_alias_of(storage)) return pair.stand_in.storage();
    }
    if (contents_ == Live) return host_alias(storage);
    const size_t bytes = storage.nbytes();
    c10::Storage copy(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator(), true);
    if (bytes == 0) return copy;
    if (contents_ == Zeros) {
      std::memset(copy.mutable_data(), 0, bytes);
    } else {
      auto held = lock();
      std::memcpy(copy.mutable_data(), storage.data(), bytes);
    }
    return copy;
  }

  Contents contents_;
  std::vector<Pair> pairs_;
};

bool writes_argument(const c10::FunctionSchema& schema, size_t index, const Stack& arguments) {
  const c10::Argument& argument = schema.arguments()[index];
  if (argument.alias_info() && argument.alias_info()->isWrite()) return true;
  // These two update their running statistics without saying so in their schemas.
  if (!argument.name().starts_with("running_")) return false;
  return schema.name() == "aten::batch_norm_update_stats" ||
         (schema.name() == "aten::native_batch_norm" &&
          arguments[*schema.argumentIndexWithName("training")].toBool());
}

// Whether the host needs the data to go on, which on CUDA costs a synchronisation.
bool reads_back(const OperatorHandle& op, const Stack& arguments) {
  if (op.schema().name() == "aten::index") {
    return std::ranges::any_of(tensors_in(arguments[1]), [](const Tensor& index) {
      return index.scalar_type() == at::kBool || index.scalar_type() == at::kByte;
    });
  }
  if (op.schema().name() == "aten::_to_sparse") return true;
  return op.hasTag(at::Tag::dynamic_output_shape) || op.hasTag(at::Tag::data_dependent_output);
}

// Like CUDA's kernels, these take scalars, indices and lengths from the CPU, and nothing else.
c10::DeviceIndex common_device(const OperatorHandle& op, const Stack& arguments) {
  const std::vector<Tensor> tensors = tensors_in(arguments);
  const auto first = std::ranges::find_if(tensors, on_device);
  if (first == tensors.end()) {
    const auto named = std::ranges::find_if(arguments, &IValue::isDevice);
    return resolve(named == arguments.end() ? -1 : named->toDevice().index());
  }
  for (const Tensor& tensor : tensors) {
    const auto type = tensor.scalar_type();
    const bool by_value = tensor.is_cpu() && (tensor.dim() == 0 || type == at::kLong ||
                                              type == at::kInt || type == at::kBool);
    TORCH_CHECK(by_value || tensor.device() == first->device(),
                "Expected all tensors to be on the same device, but ", op.schema().name(), " got ",
                first->device(), " and ", tensor.device());
  }
  return first->device().index();
}

std::optional<uint64_t> seed_for(const OperatorHandle& op, const Stack& arguments,
                                 c10::DeviceIndex device) {
  if (const auto index = op.schema().argumentIndexWithName("generator")) {
    return draw_seed(arguments[*index].toOptional<at::Generator>(), device);
  }
  if (!op.hasTag(at::Tag::nondeterministic_seeded)) return std::nullopt;
  // CUDA's dropout draws nothing where the outcome is certain.
  const bool is_certain = op.schema().name() == "aten::native_dropout" &&
                          (arguments[1].toDouble() == 1 || arguments[2].toOptional<bool>() == false);
  return is_certain ? 0 : draw_seed(std::nullopt, device);
}

// A kernel bound to its random numbers and its order, so that a rehearsal gives the same.
struct Call {
  void operator()(Stack& stack) const {
    const HostScope scope;
    // Any thread that waits may run it, and the bits depend on the number of threads.
    at::internal::lazy_init_num_threads();
    variation.reorder(stack);
    kernel(op, stack, seed ? at::detail::createCPUGenerator(*seed) : at::Generator());
    variation.round(stack);
  }

  OperatorHandle op;
  HostKernel kernel;
  std::optional<uint64_t> seed;
  Variation variation;
};

Mirror rehearse(const Call& call, const Stack& arguments, c10::Stream stream, bool needs_data) {
  if (!needs_data) {
    try {
      Mirror zeros(arguments, Mirror::Zeros);
      call(zeros.stack);
      return zeros;
    } catch (const std::exception&) {
      // If the zeros were not to blame, the real data raises the error again.
    }
  }
  hurry(mark(stream).moment);
  Mirror snapshot(arguments, Mirror::Snapshot);
  call(snapshot.stack);
  return snapshot;
}

void deliver(const Tensor& result, const Tensor& target) {
  TORCH_CHECK(result.sizes() == target.sizes(), "a result's shape depends on the data");
  if (result.strides() != target.strides() || result.is_conj() || result.is_neg()) {
    target.copy_(result);
  } else if (result.const_data_ptr() != target.const_data_ptr()) {
    // `copy_` would refuse a result that is expanded.
    std::memcpy(target.mutable_data_ptr(), result.const_data_ptr(), access_to(result, false).bytes);
  }
}

// The part of a launch that is queued. It holds CPU views only, and so keeps no storage alive.
struct Job {
  void operator()() {
    const HostScope scope;
    call(stack);
    const std::vector<Tensor> results = tensors_in(stack);
    for (const auto& [index, target] : new_results) deliver(results.at(index), target);
    for (const auto& [argument, target] : written) deliver(argument, target);
  }

  Call call;
  Stack stack = {};
  std::vector<std::pair<size_t, Tensor>> new_results = {};
  // A kernel may point an `out=` argument at other memory rather than fill it.
  std::vector<std::pair<Tensor, Tensor>> written = {};
};

}  // namespace

void cpu_kernel(const OperatorHandle& op, Stack& stack, const at::Generator& random) {
  if (const auto index = op.schema().argumentIndexWithName("generator")) stack[*index] = random;
  op.callBoxed(stack);
}

void launch(const OperatorHandle& op, Stack& stack, HostKernel kernel) {
  const c10::FunctionSchema& schema = op.schema();
  const Stack arguments = torch::jit::pop(stack, schema.arguments().size());
  const c10::DeviceIndex device = common_device(op, arguments);
  const c10::Stream stream = current_stream(device);
  const bool synchronizes = reads_back(op, arguments);
  Job job{{op, kernel, seed_for(op, arguments, device), Variation::of(op, arguments)}};
  const bool needs_data = synchronizes || std::ranges::any_of(arguments, is_sparse);
  const Mirror rehearsal = rehearse(job.call, arguments, stream, needs_data);

  // Writes come first: resizing a storage, or taking its mutable pointer, can move it.
  std::vector<Access> accesses;
  std::vector<Tensor> written;
  Cost cost{.flops = flops_of(schema, arguments, rehearsal.stack)};
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (!writes_argument(schema, index, arguments)) continue;
    TORCH_CHECK(!is_sparse(arguments[index]), "the simulated device cannot run ", schema.name(),
                " in place on a sparse tensor");
    for (const Tensor& tensor : tensors_in(arguments[index])) {
      TORCH_CHECK(on_device(tensor), schema.name(), " cannot write to a CPU tensor from a device");
      const Tensor after = rehearsal.stand_in(tensor);
      if (after.sizes() != tensor.sizes() || after.strides() != tensor.strides()) {
        set_geometry(tensor, after.sizes(), after.strides(), tensor.storage_offset());
      }
      accesses.push_back(access_to(written.emplace_back(tensor), true));
      if (!only_writes(schema, index)) cost.bytes += bytes_of(tensor);
    }
  }
  for (const Tensor& tensor : tensors_in(arguments)) {
    if (on_device(tensor)) accesses.push_back(access_to(tensor, false));
    cost.bytes += bytes_of(tensor);
  }

  size_t position = 0;
  for (const IValue& value : rehearsal.stack) {
    stack.push_back(map_tensors(value, [&](const Tensor& model) {
      const size_t index = position++;
      TORCH_CHECK(model.layout() == at::kStrided, "the simulated device lacks this layout");
      if (Tensor argument = rehearsal.original(model); argument.defined()) return argument;
      Tensor result = allocate(model.sizes(), model.strides(), model.scalar_type(), device);
      accesses.push_back(access_to(result, true));
      cost.bytes += bytes_of(result);
      job.new_results.emplace_back(index, host_view(result));
      return result;
    }));
  }

  Mirror live(arguments, Mirror::Live);
  for (const Tensor& each : written) job.written.emplace_back(live.stand_in(each), host_view(each));
  job.stack = std::move(live.stack);

  auto held = lock();
  ++counters().kernels;
  submit(stream, schema.name(), accesses, cost, std::move(job));
  if (synchronizes) {
    ++counters().host_synchronizations;
    finish(mark(stream));
  }
}

void launch_copy(const Tensor& target, const Tensor& source, bool non_blocking) {
  const Access write = access_to(target, true);
  const Access read = access_to(source, false);
  const HostScope scope;
  const Tensor to = host_view(target);
  Tensor from = Tensor(host_view(source)).expand(to.sizes());
  if (write.bytes == 0) return;

  const bool reads_pageable = source.is_cpu() && !is_pinned(read.address);
  const bool writes_pageable = target.is_cpu() && !is_pinned(write.address);
  std::vector<Access> accesses;
  if (!reads_pageable) accesses.push_back(read);
  if (!writes_pageable) accesses.push_back(write);
  // CUDA stages pageable memory before the call returns.
  if (reads_pageable) from = from.clone();

  const bool within_devices = on_device(source) && on_device(target);
  const c10::Stream stream = current_stream((on_device(source) ? source : target).device().index());
  const c10::Stream peer = within_devices ? current_stream(target.device().index()) : stream;
  Cost cost{.bytes = bytes_of(source) + bytes_of(target)};
  cost.over_link = source.device() != target.device();
  if (cost.over_link && within_devices) cost.bytes = bytes_of(target);

  auto held = lock();
  ++(within_devices    ? counters().device_to_device
     : target.is_cpu() ? counters().device_to_host
                       : counters().host_to_device);
  // Between two devices, CUDA's `copy_` orders their current streams both ways.
  if (peer != stream) order_after(stream, mark(peer));
  submit(stream, "aten::copy_", accesses, cost, [to, from] {
    const HostScope scope;
    to.copy_(from);
  });
  if (peer != stream) order_after(peer, mark(stream));
  if (!within_devices && (!non_blocking || writes_pageable)) {
    ++counters().host_synchronizations;
    finish(mark(stream));
  }
}

}  // namespace sim

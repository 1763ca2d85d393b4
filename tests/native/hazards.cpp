// The functions behind src/hazards.rs: what other people's code does behind autograd's back.
#include <ATen/Context.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/autograd/custom_function.h>

#include "boundary.h"

using at::Tensor;

namespace {

// With a version counter of its own, which no saved tensor shares.
Tensor over(c10::Storage storage, caffe2::TypeMeta type) {
  const c10::DispatchKeySet keys(c10::computeDispatchKey(type.toScalarType(), at::kStrided, storage.device()));
  return at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, type);
}

Tensor all_bytes(const c10::Storage& storage) {
  Tensor bytes = over(storage, caffe2::TypeMeta::Make<uint8_t>());
  bytes.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(storage.nbytes())});
  return bytes;
}

// As the CPU and CUDA resize a storage that is empty before or after.
void resize(const c10::Storage& storage, size_t bytes) {
  const c10::DeviceGuard guard(storage.device());
  storage.set_data_ptr_noswap(bytes == 0 ? c10::DataPtr(nullptr, storage.device()) : storage.allocator()->allocate(bytes));
  storage.set_nbytes(bytes);
}

void refill(const c10::Storage& storage, const Tensor& bytes) {
  resize(storage, bytes.numel());
  all_bytes(storage).copy_(bytes);
}

struct Cube : torch::autograd::Function<Cube> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& input, bool is_versioned) {
    context->save_for_backward({input});
    context->saved_data["is_versioned"] = is_versioned;
    return input.pow(3);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 torch::autograd::variable_list gradients) {
    const Tensor saved = context->get_saved_variables()[0];
    const Tensor target = context->saved_data["is_versioned"].toBool() ? saved.detach() : saved.data();
    return {gradients[0].mul(target.pow_(2).mul(3)), Tensor()};
  }
};

}  // namespace

extern "C" {

const char* hazard_hidden_alias(const Tensor* tensor, Tensor** result) {
  return guarded([&] {
    const c10::Storage& whole = tensor->storage();
    c10::DataPtr memory(const_cast<void*>(whole.data()), new c10::Storage(whole),
                        [](void* owner) { delete static_cast<c10::Storage*>(owner); }, whole.device());
    const Tensor alias = over({c10::Storage::use_byte_size_t(), whole.nbytes(), std::move(memory)}, tensor->dtype());
    alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor->sizes(), tensor->strides(), tensor->storage_offset());
    *result = new Tensor(alias);
  });
}

const char* hazard_free(const Tensor* tensor, Tensor** contents) {
  return guarded([&] {
    TORCH_CHECK(tensor->storage().resizable(), "this storage cannot be freed");
    *contents = new Tensor(all_bytes(tensor->storage()).clone());
    resize(tensor->storage(), 0);
  });
}

const char* hazard_refill(const Tensor* tensor, const Tensor* contents) {
  return guarded([&] { refill(tensor->storage(), *contents); });
}

const char* hazard_gather_for(const Tensor* output, const Tensor* input, const Tensor* weight, const Tensor* contents) {
  return guarded([&] {
    const c10::Storage storage = weight->storage();
    output->register_hook([storage, contents = *contents](const Tensor&) { refill(storage, contents); });
    input->register_hook([storage](const Tensor&) { resize(storage, 0); });
  });
}

const char* hazard_cube(const Tensor* input, bool is_versioned, Tensor** result) {
  return guarded([&] { *result = new Tensor(Cube::apply(*input, is_versioned)); });
}

const char* hazard_set(uint8_t setting, bool is_changed) {
  return guarded([&] {
    at::Context& context = at::globalContext();
    if (setting == 0) context.setFlushDenormal(is_changed);
    if (setting == 1) context.setUserEnabledMkldnn(!is_changed);
    if (setting == 2) context.setUserEnabledNNPACK(!is_changed);
    if (setting == 3) context.setFloat32MatmulPrecision(is_changed ? "medium" : "highest");
  });
}

}  // extern "C"

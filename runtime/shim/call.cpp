// Captures an operator call and runs it again.
#include "call.h"

#include <c10/util/hash.h>

namespace remat {

namespace {

// The part of a storage that is held begins at a multiple of this, so a view of an input moves by one.
constexpr int64_t kAlignment = 256;

uint64_t hash_geometry(c10::ArrayRef<c10::IValue> results) {
  size_t hash = 0;
  auto add = [&](int64_t number) { hash = c10::hash_combine(hash, static_cast<size_t>(number)); };
  for (const c10::IValue& result : results) {
    for_each_tensor(result, [&](const at::Tensor& tensor, int32_t) {
      if (!is_usual(*tensor.unsafeGetTensorImpl())) return;
      for (int64_t size : tensor.sizes()) add(size);
      for (int64_t stride : tensor.strides()) add(stride);
      add(tensor.storage_offset() * tensor.itemsize() % kAlignment);
      add(static_cast<int64_t>(tensor.scalar_type()));
    });
  }
  return hash;
}

// Puts a tensor in an argument's place. A list is copied first, since the caller shares it.
void place(c10::IValue& argument, int32_t element, bool first_of_list, at::Tensor tensor) {
  if (element < 0) {
    argument = std::move(tensor);
    return;
  }
  if (first_of_list) argument = argument.toList().copy();
  argument.toList().set(element, std::move(tensor));
}

}  // namespace

Call::Call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::ArrayRef<c10::IValue> arguments,
           c10::Device device)
    : op_(op), keys_(keys), device_(device.type()), ambient_(Ambient::current(device_)) {
  // Some kernels choose their algorithm, or make a workspace, by whether an input requires a gradient.
  const bool may_ask = !op.hasTag(at::Tag::pointwise);
  arguments_.reserve(arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    const bool is_tensor = arguments[index].isTensor() && is_operand(arguments[index].toTensor());
    c10::IValue& kept = is_tensor ? arguments_.emplace_back() : arguments_.emplace_back(arguments[index]);
    const size_t first = inputs_.size();
    for_each_tensor(arguments[index], [&](const at::Tensor& tensor, int32_t element) {
      if (!is_tensor) place(kept, element, inputs_.size() == first, at::Tensor());
      const c10::TensorImpl& whole = *tensor.unsafeGetTensorImpl();
      const bool requires_grad = may_ask && tensor.requires_grad();
      if (!has_parts(whole)) {
        inputs_.emplace_back(whole, index, requires_grad, element);
        return;
      }
      for_each_part(whole, [&](const at::Tensor& part) {
        inputs_.emplace_back(*part.unsafeGetTensorImpl(), index, requires_grad, element).is_part = true;
      });
      inputs_.back().assembly = std::make_unique<Assembly>(whole);
    });
  }
}

void Call::note_results(c10::ArrayRef<c10::IValue> results, std::unique_ptr<Draw> draw) {
  result_geometry_ = hash_geometry(results);
  draw_ = std::move(draw);
}

void Call::replay(const Placed* inputs, std::span<StorageImpl*> outputs, const Inspector* inspector) const {
  torch::jit::Stack stack;
  // Room for a generator, or for more results than arguments.
  stack.reserve(arguments_.size() + 2);
  stack.assign(arguments_.begin(), arguments_.end());
  std::vector<at::Tensor> parts;
  c10::SmallVector<at::Tensor, 4> inspected;
  int last_argument = -1;
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Input& input = inputs_[index];
    at::Tensor tensor = input.geometry.over(
        inputs[index].storage != nullptr
            ? share(inputs[index].storage)
            : c10::Storage(c10::Storage::use_byte_size_t(), 0, c10::DataPtr(nullptr, input.geometry.device)),
        inputs[index].shift);
    if (inspector != nullptr) inspected.push_back(tensor);
    if (input.is_part) {
      parts.push_back(std::move(tensor));
      if (!input.assembly) continue;
      tensor = input.assembly->of(std::exchange(parts, {}));
    }
    if (input.requires_grad) tensor.unsafeGetTensorImpl()->set_requires_grad(true);
    const bool first_of_list = std::exchange(last_argument, input.argument) != input.argument;
    place(stack[input.argument], input.element, first_of_list, std::move(tensor));
  }

  {
    const Replaying as_in_forward(ambient_, device_);
    draw_ ? draw_->replay(op_, keys_, stack) : op_.redispatchBoxed(keys_, &stack);
  }

  TORCH_CHECK(hash_geometry(stack) == result_geometry_, "its result has another shape or layout than in forward");
  const auto show = [&](bool is_result, size_t index, const at::Tensor& tensor) {
    const TensorFacts facts = facts_of(*tensor.unsafeGetTensorImpl(), 0);
    inspector->visit(inspector->context, is_result, index, &facts);
  };
  for (size_t index = 0; index < inspected.size(); ++index) show(false, index, inspected[index]);
  size_t next = 0;
  for (const c10::IValue& result : stack) {
    for_each_tensor(result, [&](const at::Tensor& tensor, int32_t) {
      if (inspector != nullptr) show(true, next, tensor);
      if (next < outputs.size()) outputs[next] = tensor.has_storage() ? give(tensor.storage()) : nullptr;
      ++next;
    });
  }
}

extern "C" {

void remat_call_retain(Call* call) { c10::raw::intrusive_ptr::incref(call); }
void remat_call_release(Call* call) { c10::raw::intrusive_ptr::decref(call); }
size_t remat_call_input_count(const Call* call) { return call->input_count(); }
const Settings* remat_call_settings(const Call* call) { return call->settings(); }

bool remat_call_replay(const Call* call, const Placed* inputs, StorageImpl** outputs, size_t output_count,
                       const Inspector* inspector) {
  return guarded([&] { call->replay(inputs, {outputs, output_count}, inspector); });
}

}  // extern "C"

}  // namespace remat

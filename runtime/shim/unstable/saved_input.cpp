#include "saved_input.h"

#include <ATen/core/VariableHooksInterface.h>

#include <mutex>

#include "graft.h"

namespace remat {

namespace {

using VariableHooks = at::impl::VariableHooksInterface;
Graft<VariableHooks>* variable_hooks = nullptr;
thread_local const c10::TensorImpl* last_asked_about = nullptr;

bool is_leaf(const VariableHooks* hooks, const at::TensorBase& tensor) {
  last_asked_about = tensor.unsafeGetTensorImpl();
  return variable_hooks->original(&VariableHooks::is_leaf)(hooks, tensor);
}

}  // namespace

// Those whose tensors' addresses have one remainder.
struct SavedInput::List {
  std::mutex mutex;
  SavedInput* first = nullptr;

  static List& of(const c10::TensorImpl* tensor) {
    static auto& lists = *new std::array<List, 251>;
    return lists[reinterpret_cast<uintptr_t>(tensor) % lists.size()];
  }
};

void SavedInput::install() {
  VariableHooks& hooks = *at::impl::GetVariableHooks();
  variable_hooks = new Graft<VariableHooks>(hooks);
  variable_hooks->replace(&VariableHooks::set_data, &set_data);
  variable_hooks->replace(&VariableHooks::is_leaf, &is_leaf);
  variable_hooks->put_on(hooks);
}

const c10::TensorImpl& SavedInput::next() {
  TORCH_CHECK(last_asked_about != nullptr, "remat cannot tell which tensor autograd is saving");
  return *std::exchange(last_asked_about, nullptr);
}

SavedInput::SavedInput(const at::Tensor& tensor) : tensor_(tensor.getIntrusivePtr()) {
  List& list = List::of(tensor_._unsafe_get_target());
  std::lock_guard lock(list.mutex);
  next_ = std::exchange(list.first, this);
  if (next_ != nullptr) next_->previous_ = this;
}

SavedInput::~SavedInput() {
  List& list = List::of(tensor_._unsafe_get_target());
  std::lock_guard lock(list.mutex);
  (previous_ != nullptr ? previous_->next_ : list.first) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
}

void SavedInput::set_data(const VariableHooks* hooks, const at::TensorBase& tensor, const at::TensorBase& data) {
  variable_hooks->original(&VariableHooks::set_data)(hooks, tensor, data);
  // A tensor's second reference can need the GIL, so that one is taken before the lock.
  const at::TensorBase second = tensor;
  List& list = List::of(tensor.unsafeGetTensorImpl());
  std::lock_guard lock(list.mutex);
  for (SavedInput* each = list.first; each != nullptr; each = each->next_) {
    if (each->tensor_._unsafe_get_target() == tensor.unsafeGetTensorImpl()) each->owned_ = second;
  }
}

}  // namespace remat

// An operator's input that autograd has saved.
//
// Autograd would own the tensor itself, and so backward would see the data that set_data gives it later.
// That would keep its storage too. So this owns it only once set_data has been called.
#pragma once

#include "../shim.h"

namespace remat {

class SavedInput {
 public:
  // Has set_data look for saved inputs from now on.
  static void install();

  // While autograd asks for hooks: the tensor that they are for. It does not say, but has just asked
  // whether that is a leaf.
  static const c10::TensorImpl& next();

  explicit SavedInput(const at::Tensor& tensor);
  SavedInput(const SavedInput&) = delete;
  ~SavedInput();

  // Null once it is gone.
  auto lock() const { return tensor_.lock(); }

 private:
  struct List;
  static void set_data(const at::impl::VariableHooksInterface* hooks, const at::TensorBase& tensor, const at::TensorBase& data);

  WeakTensor tensor_;
  at::TensorBase owned_;
  SavedInput *previous_ = nullptr, *next_ = nullptr;
};

}  // namespace remat

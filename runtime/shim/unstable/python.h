// What the shim needs inside a Python process. It links to nothing of Python's.
#pragma once

#include <torch/csrc/autograd/engine.h>

#include "../shim.h"

namespace remat {

using SavedHooks = std::unique_ptr<torch::autograd::SavedVariableHooks>;

bool is_python_engine(const torch::autograd::Engine& engine);

// Throws unless the functions below can answer.
void check_python();

// Whether an autograd.Function is saving a tensor. `in_saving` is the address in libtorch that hooks return to.
bool is_saved_by_function(const void* in_saving);

// Whether its Python object is more than its data: it has a gradient or attributes of its own, or is of a subclass.
// This thread has the GIL.
bool has_identity(const c10::TensorImpl& tensor);
bool has_gil();

// Python's own hooks, for a tensor that a region saves.
SavedHooks without_early_stop(SavedHooks hooks);

}  // namespace remat

// What the shim needs inside a Python process. It links to nothing of Python's.
#pragma once

#include <torch/csrc/autograd/engine.h>

#include "shim.h"

namespace remat {

using SavedHooks = std::unique_ptr<torch::autograd::SavedVariableHooks>;

bool is_python_engine(const torch::autograd::Engine& engine);

// Python's own hooks, for a tensor that a region saves.
SavedHooks without_early_stop(SavedHooks hooks);

}  // namespace remat

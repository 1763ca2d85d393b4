// The autograd engine, changed only to hand Rust the saved tensors and the ends of each backward.
#pragma once

#include "../shim.h"

namespace remat {

// Throws if the program has put in an engine of its own.
void check_engine();
void install_engine();

// Whether it is a trainable weight or a view of one.
bool is_parameter(const at::Tensor& tensor);

}  // namespace remat

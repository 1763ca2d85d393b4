// The dispatch key that the recorder sits on.
#pragma once

#include <c10/core/DispatchKey.h>

namespace remat {

// Lies below autocast and autograd, so the recorder sees the operators that really run.
c10::DispatchKey record_key();

// From now on, that key leads to `record`.
void install_recorder();

}  // namespace remat

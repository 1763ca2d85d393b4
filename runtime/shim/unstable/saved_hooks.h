// The hooks through which a tensor that autograd saves reaches Rust, and comes back.
#pragma once

#include "python.h"

namespace remat {

// `given` are the program's own hooks. Those may count or change what is saved, so they always get it.
// `caller` is the address in libtorch that has asked for hooks.
SavedHooks choose_hooks(SavedHooks given, const void* caller);

}  // namespace remat

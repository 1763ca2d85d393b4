// Tells the memory that can change with no call to the watch.
#pragma once

#include "../shim.h"

namespace remat {

// Whether a pointer from outside libtorch, a numpy array or another process may write to it.
bool is_borrowed(const StorageImpl& storage);

}  // namespace remat

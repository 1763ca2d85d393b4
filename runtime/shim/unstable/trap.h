// A call just before anyone gets a mutable pointer to a storage. The build picks one of two implementations.
#pragma once

#include "../shim.h"

namespace remat {

// The next mutable pointer to an armed storage calls `tripped`, and then disarms it.
void arm(StorageImpl& storage);
void disarm(StorageImpl& storage);
bool is_armed(const StorageImpl& storage);

// The watch defines it.
void tripped(StorageImpl* storage);

}  // namespace remat

// Lets Rust make way in the cache of CUDA's allocator, before that asks the driver for more.
#pragma once

#include "../shim.h"

namespace remat {

// A block for a large request on the current stream. If the cache has none, Rust is told, and this returns none.
c10::DataPtr cached_cuda_block(c10::Device device, size_t bytes);

}  // namespace remat

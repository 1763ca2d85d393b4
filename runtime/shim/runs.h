// Parts of a storage, as tensors that never set off its watch.
#pragma once

#include "shim.h"

namespace remat {

at::Tensor bytes_of(StorageImpl* storage, size_t offset, size_t bytes);

// One dimension of a part of a storage.
struct Stride {
  uint64_t count, bytes;
};
REMAT_LAYOUT(Stride, 16, bytes, 8);

// Runs of bytes at regular distances.
struct Runs {
  uint64_t start, run;
  const Stride* first_stride;
  size_t rank;

  c10::ArrayRef<Stride> strides() const { return {first_stride, rank}; }

  uint64_t span() const {
    uint64_t bytes = run;
    for (const Stride& stride : strides()) bytes += (stride.count - 1) * stride.bytes;
    return bytes;
  }

  // As the widest integers that they, and the offset `beside`, are aligned for.
  at::Tensor words_of(StorageImpl* storage, uint64_t beside) const;
};
REMAT_LAYOUT(Runs, 32, rank, 24);

}  // namespace remat

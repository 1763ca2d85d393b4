// The flags of libtorch's CPU allocator. No header declares these two.
#pragma once

#include <c10/util/numa.h>

C10_DECLARE_bool(caffe2_cpu_allocator_do_zero_fill);
C10_DECLARE_bool(caffe2_cpu_allocator_do_junk_fill);

namespace remat {

// Whether the program has asked that allocator to fill its blocks, or to move them to a NUMA node.
inline bool has_cpu_allocator_flags() {
  return FLAGS_caffe2_cpu_allocator_do_zero_fill || FLAGS_caffe2_cpu_allocator_do_junk_fill || FLAGS_caffe2_cpu_numa_enabled;
}

}  // namespace remat

// Tries an operator or an allocation again after it has run out of memory, once a budget has made room.
#pragma once

#include <c10/util/FunctionRef.h>

#include "call.h"

namespace remat {

// What a failed try may have changed, besides the stack. Rust works it out from the schema.
struct Retry {
  // One bit for each argument that it writes to.
  uint64_t written;
  // Their contents are put back too, and not only their shapes.
  bool writes_early;
  bool is_allowed;
  bool is_random;
};
REMAT_LAYOUT(Retry, 16, is_random, 10);

// The operator's arguments begin at `base`.
void run_with_retries(Retry retry, torch::jit::Stack& stack, size_t base, c10::Device device,
                      c10::function_ref<void()> run);

// For work that cannot run again as a whole, such as another library's operator, only the allocation does.
c10::DataPtr allocate_with_retries(c10::Device device, size_t bytes, c10::function_ref<c10::DataPtr()> allocate);

}  // namespace remat

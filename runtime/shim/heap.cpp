// libtorch's CPU allocator, changed only to ask Rust's tensor heap first.
#include <c10/core/CPUAllocator.h>
#include <c10/core/alignment.h>
#include <c10/core/impl/alloc_cpu.h>

#include "counter.h"
#include "unstable/cpu_flags.h"

namespace remat {

// Its twin is in src/sys/heap/mod.rs. Neither function unwinds.
struct Heap {
  // Null leaves the block to libtorch, unless it is refused.
  void* (*allocate)(size_t bytes, size_t alignment, bool* is_refused);
  // False for a block that is not the heap's.
  bool (*free)(void* address);
};
static_assert(sizeof(Heap) == 2 * sizeof(void*));

namespace {

class HeapAllocator final : public c10::Allocator {
 public:
  static inline Heap heap;

  c10::DataPtr allocate(size_t bytes) override {
    bool is_refused = false;
    void* address = has_cpu_allocator_flags() ? nullptr : heap.allocate(bytes, c10::gAlignment, &is_refused);
    TORCH_CHECK_WITH(OutOfMemoryError, !is_refused, "can't allocate memory: ", bytes, " bytes would fill the address space");
    // So when memory runs out, the error and the profiler's report of it are libtorch's own.
    if (address == nullptr) return c10::GetDefaultCPUAllocator()->allocate(bytes);
    c10::DataPtr block(address, address, &release, c10::Device(at::kCPU));
    c10::profiledCPUMemoryReporter().New(address, bytes);
    return block;
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  // oneDNN frees through whichever allocator is current, also the blocks that libtorch's has made.
  static void release(void* address) {
    if (address == nullptr) return;
    // Before the free, after which another thread may be given the same address.
    c10::profiledCPUMemoryReporter().Delete(address);
    if (!heap.free(address)) c10::free_cpu(address);
  }
};

}  // namespace

extern "C" {

bool remat_cpu_allocator_is_default() { return FirstCounter::is_current(); }

void remat_heap_install(Heap heap) {
  HeapAllocator::heap = heap;
  // Never freed: tensors may outlive static destructors.
  FirstCounter::inner = new HeapAllocator;
}

}  // extern "C"

}  // namespace remat

// The functions behind src/allocators.rs: libtorch's CPU allocator, as other libraries see it.
#include <c10/core/CPUAllocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <atomic>

#include "boundary.h"

namespace {

// A program's own allocator, which takes its memory from libtorch's default one.
struct Own final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    ++calls;
    return c10::GetDefaultCPUAllocator()->allocate(bytes);
  }
  c10::DeleterFnPtr raw_deleter() const override { return replaced->raw_deleter(); }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  c10::Allocator* replaced = nullptr;
  std::atomic<uint64_t> calls{0};
};

Own& own = *new Own;

struct Reports {
  int64_t allocated, freed, refused;
};

struct Profiler final : c10::MemoryReportingInfoBase {
  void reportMemoryUsage(void*, int64_t bytes, size_t, size_t, c10::Device) override {
    (bytes > 0 ? reports.allocated : reports.freed) += std::abs(bytes);
  }
  void reportOutOfMemory(int64_t bytes, size_t, size_t, c10::Device) override { reports.refused += bytes; }
  bool memoryProfilingEnabled() const override { return true; }

  Reports reports{};
};

}  // namespace

extern "C" {

void native_own_allocator_set() {
  own.replaced = c10::GetCPUAllocator();
  c10::SetCPUAllocator(&own);
}

void native_default_allocator_set() {
  own.replaced = c10::GetCPUAllocator();
  c10::SetCPUAllocator(c10::GetDefaultCPUAllocator());
}

void native_own_allocator_unset() { c10::SetCPUAllocator(own.replaced); }
uint64_t native_own_allocator_calls() { return own.calls; }

const char* native_raw_allocate(size_t bytes, void** result) {
  return guarded([&] { *result = c10::GetCPUAllocator()->raw_allocate(bytes); });
}

void native_raw_free(void* block) { c10::GetCPUAllocator()->raw_deallocate(block); }

Reports native_profiler_reports(void (*body)()) {
  const auto profiler = std::make_shared<Profiler>();
  const c10::DebugInfoGuard guard(c10::DebugInfoKind::PROFILER_STATE, profiler);
  body();
  return profiler->reports;
}

}  // extern "C"

// Notices that a watched storage has been given new memory, which takes no mutable pointer.
//
// FSDP frees each weight by resizing its storage to nothing, and later grows and refills it. The address is
// often the same again, so only the allocator can tell. A watched storage gets one that notes its blocks.
#include <c10/util/flat_hash_map.h>

#include <mutex>

#include "shim.h"

namespace remat {

namespace {

class Resizes {
 public:
  static Resizes& get() {
    static auto* resizes = new Resizes;
    return *resizes;
  }

  void note(const void* address) {
    std::lock_guard lock(mutex_);
    if (times_.size() >= kMostAddresses) {
      times_.clear();
      forgotten_ = count;
    }
    times_[address] = ++count;
  }

  void move(const void* from, const void* to) {
    if (count == 0) return;
    std::lock_guard lock(mutex_);
    const auto found = times_.find(from);
    const uint64_t time = found != times_.end() ? found->second : forgotten_;
    times_[to] = time;
  }

  bool has_since(const void* address, uint64_t time) {
    if (count <= time) return false;
    std::lock_guard lock(mutex_);
    const auto found = times_.find(address);
    return (found != times_.end() ? found->second : forgotten_) > time;
  }

  static inline std::atomic<uint64_t> count{0};

 private:
  static constexpr size_t kMostAddresses = 1 << 18;

  std::mutex mutex_;
  ska::flat_hash_map<const void*, uint64_t> times_;
  uint64_t forgotten_ = 0;
};

// There is one for each allocator. None is ever freed, since libtorch copies a storage's allocator to others.
struct NotingAllocator final : c10::Allocator {
  static inline std::atomic<NotingAllocator*> newest{nullptr};

  c10::Allocator* inner;
  NotingAllocator* older;

  // The one that is `allocator`, or that lies over it.
  static NotingAllocator* find(const c10::Allocator* allocator) {
    NotingAllocator* each = newest;
    while (each != nullptr && each != allocator && each->inner != allocator) each = each->older;
    return each;
  }

  explicit NotingAllocator(c10::Allocator* inner) : inner(inner), older(newest) {
    while (!newest.compare_exchange_weak(older, this)) {}
  }

  c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr block = inner->allocate(bytes);
    Resizes::get().note(block.get());
    return block;
  }

  bool is_simple_data_ptr(const c10::DataPtr& block) const override { return inner->is_simple_data_ptr(block); }
  c10::DeleterFnPtr raw_deleter() const override { return inner->raw_deleter(); }
  void copy_data(void* target, const void* source, size_t bytes) const override { inner->copy_data(target, source, bytes); }
};

}  // namespace

void note_resizes(StorageImpl& storage) {
  if (!storage.resizable()) return;
  NotingAllocator* known = NotingAllocator::find(storage.allocator());
  storage.set_allocator(known != nullptr ? known : new NotingAllocator(storage.allocator()));
}

void note_move(const void* from, const void* to) { Resizes::get().move(from, to); }

c10::Allocator* own_allocator(const StorageImpl& storage) {
  const NotingAllocator* known = NotingAllocator::find(storage.allocator());
  return known != nullptr ? known->inner : const_cast<c10::Allocator*>(storage.allocator());
}

extern "C" {

uint64_t remat_resizes() { return Resizes::count; }

// `time` is what remat_resizes gave while the storage was watched, as it has been since.
bool remat_storage_is_resized_since(const StorageImpl* storage, uint64_t time) {
  return Resizes::get().has_since(storage->data_ptr().get(), time);
}

}  // extern "C"

}  // namespace remat

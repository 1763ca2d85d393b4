// Also shows Rust that allocator's blocks, and moves a storage from one to another.
#include "cuda_blocks.h"

#include <c10/util/ScopeExit.h>

#include "allocations.h"

namespace remat {

struct Block {
  uint64_t address, bytes;
  bool is_free;
  // Neighbours in one segment become one block when both are free.
  bool begins_segment;
  bool is_expandable;
};
REMAT_LAYOUT(Block, 24, is_expandable, 18);

#ifdef REMAT_HAS_CUDA

namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

// Smaller blocks have segments of their own.
constexpr size_t kLargestSmallBlock = 1 << 20;

thread_local bool wants_only_cached = false;

// The allocator runs this on a miss, having changed nothing yet. It holds its lock and does not tell the size,
// so the work is done once this has been caught.
struct Miss final : c10::FreeMemoryCallback {
  struct Thrown {};
  bool Execute() override { return wants_only_cached ? throw Thrown{} : false; }
};

// The registry is read with no lock, so it is joined as the program loads. Two copies of remat must differ in name.
[[maybe_unused]] const bool is_registered = [] {
  const std::string name = c10::str("remat ", static_cast<const void*>(&kLargestSmallBlock));
  c10::FreeCudaMemoryCallbacksRegistry()->Register(name, [] { return std::make_unique<Miss>(); });
  return true;
}();

bool is_native() {
  static const bool is_native = caching::get()->name() == "native";
  return is_native;
}

c10::DataPtr from_cache(size_t bytes) {
  try {
    wants_only_cached = true;
    const auto reset = c10::make_scope_exit([] { wants_only_cached = false; });
    return allocate_unseen(caching::get(), bytes);
  } catch (const Miss::Thrown&) {
    return {};
  }
}

cudaStream_t handle_of(Stream stream) { return c10::cuda::CUDAStream(stream.get()).stream(); }

template <class Allocator>
auto segments_of(Allocator& allocator) {
  if constexpr (requires { allocator.snapshot({0, 0}, false); }) {
    return allocator.snapshot({0, 0}, /*include_traces=*/false).segments;
  } else {
    return allocator.snapshot().segments;
  }
}

}  // namespace

c10::DataPtr cached_cuda_block(c10::Device device, size_t bytes) {
  if (bytes <= kLargestSmallBlock || !is_native()) return {};
  const Stream stream = current_stream(device);
  if (const auto placed = c10::intrusive_ptr<StorageImpl>::reclaim(handlers.place(stream, bytes))) {
    return std::move(placed->_mutable_data_ptr_no_checks());
  }
  c10::DataPtr block = from_cache(bytes);
  if (!block) handlers.before_growth(stream, bytes);
  return block;
}

extern "C" {

// Those that large requests on this stream are served from, by rising address.
void remat_blocks_list(Stream stream, void* list, void (*push)(void*, Block)) {
  guarded([&] {
    for (const auto& segment : segments_of(*caching::get())) {
      const bool is_private = segment.owner_private_pool_id != decltype(segment.owner_private_pool_id){};
      if (segment.device != stream.device.index || segment.stream != handle_of(stream) || !segment.is_large || is_private) continue;
      uint64_t address = segment.address;
      for (const auto& block : segment.blocks) {
        push(list, {address, block.size, !block.active, address == segment.address, segment.is_expandable});
        address += block.size;
      }
    }
  });
}

// On the current device and stream.
StorageImpl* remat_blocks_take(uint64_t bytes, bool may_grow) {
  StorageImpl* storage = nullptr;
  guarded([&] {
    c10::DataPtr block = may_grow ? allocate_unseen(caching::get(), bytes) : from_cache(bytes);
    if (block) storage = give(c10::Storage(c10::Storage::use_byte_size_t(), bytes, std::move(block)));
  });
  return storage;
}

bool remat_blocks_are_cached(Device device) { return device.get().is_cuda() && is_native(); }

// Not if its memory is shared with a lazy clone or another process, or is somebody else's.
bool remat_storage_is_one_block(const StorageImpl* storage) {
  const c10::DataPtr& block = storage->data_ptr();
  return block.device().is_cuda() && block.get() == block.get_context() && block.get_deleter() == caching::get()->raw_deleter();
}

// Queues a copy of its contents to `place`, and exchanges the two blocks. No watch sees that.
bool remat_storage_move(StorageImpl* storage, StorageImpl* place, Stream stream) {
  return guarded([&] {
    const void* const from = storage->data();
    const int device = stream.device.index;
    const int status = caching::get()->memcpyAsync(place->mutable_data(), device, from, device, storage->nbytes(), handle_of(stream), true);
    TORCH_CHECK(status == 0, "a copy within a device has failed");
    note_move(from, place->data());
    std::swap(storage->_mutable_data_ptr_no_checks(), place->_mutable_data_ptr_no_checks());
  });
}

}  // extern "C"

#else

c10::DataPtr cached_cuda_block(c10::Device, size_t) { return {}; }

extern "C" {

void remat_blocks_list(Stream, void*, void (*)(void*, Block)) {}
StorageImpl* remat_blocks_take(uint64_t, bool) { return nullptr; }
bool remat_blocks_are_cached(Device) { return false; }
bool remat_storage_is_one_block(const StorageImpl*) { return false; }
bool remat_storage_move(StorageImpl*, StorageImpl*, Stream) { return false; }

}  // extern "C"

#endif

}  // namespace remat

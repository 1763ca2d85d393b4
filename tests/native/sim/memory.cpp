#include "memory.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <new>
#include <unordered_map>
#include <unordered_set>

#include "card.h"

namespace sim {
namespace {

using remat::DeviceStats;

// CUDA's caching allocator rounds and aligns to the same figure.
constexpr size_t kGranule = 512;
// All ones is a NaN in every floating-point type.
constexpr int kPoison = 0xFF;

struct Use {
  size_t begin;
  size_t end;
  bool writes;
  Moment moment;
  std::string name;
};

struct Block {
  Block(size_t size, std::optional<c10::Stream> owner)
      : data(static_cast<char*>(::operator new(size, std::align_val_t(kGranule)))),
        size(size),
        owner(owner) {
    poison();
  }
  Block(const Block&) = delete;
  ~Block() { ::operator delete(data, std::align_val_t(kGranule)); }

  void poison() { std::memset(data, kPoison, size); }

  char* const data;
  const size_t size;
  // The stream that allocated the block. Pinned blocks have none.
  const std::optional<c10::Stream> owner;
  bool live = true;
  std::vector<Use> uses;
  std::unordered_set<c10::Stream> recorded_streams;
};

// Queued work shares its blocks, so that a race gives wrong numbers and never a crash.
using BlockPtr = std::shared_ptr<Block>;

// A freed block that cannot be reused until the streams recorded on it have caught up.
struct Parked {
  BlockPtr block;
  std::vector<Mark> marks;
};

struct State {
  std::map<const char*, BlockPtr> blocks;
  std::unordered_map<c10::Stream, std::map<size_t, std::vector<BlockPtr>>> reusable;
  std::vector<Parked> parked;
  bool pinned_allocations_fail = false;
};

// Leaked, because tensors are still freed while statics are destroyed.
State& state() {
  static auto* instance = new State;
  return *instance;
}

BlockPtr find_block(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  const auto after = state().blocks.upper_bound(byte);
  if (after == state().blocks.begin()) return nullptr;
  const BlockPtr& block = std::prev(after)->second;
  return byte < block->data + block->size ? block : nullptr;
}

BlockPtr new_block(size_t size, std::optional<c10::Stream> owner) {
  auto block = std::make_shared<Block>(size, owner);
  state().blocks.emplace(block->data, block);
  return block;
}

std::string describe(const Use& use) {
  return c10::str(use.name, use.writes ? " writing" : " reading", " bytes ", use.begin, "..",
                  use.end, " on ", sim::describe(use.moment.stream));
}

void log_use(Block& block, Use use, const Clock& clock) {
  const auto race = std::ranges::find_if(block.uses, [&](const Use& earlier) {
    return (use.writes || earlier.writes) && use.begin < earlier.end && earlier.begin < use.end &&
           !clock.covers(earlier.moment);
  });
  if (race != block.uses.end()) {
    report(c10::str("race on ", block.owner ? "device" : "pinned", " memory: ", describe(use),
                    " is not ordered after ", describe(*race)));
  }
  // Whatever would race with a use that is dropped here races with the new one too.
  std::erase_if(block.uses, [&](const Use& earlier) {
    const bool inside = use.begin <= earlier.begin && earlier.end <= use.end;
    const bool superseded = use.writes || (!earlier.writes && clock.covers(earlier.moment));
    return (inside && superseded) || host_clock().covers(earlier.moment);
  });
  block.uses.push_back(std::move(use));
}

void recycle(const BlockPtr& block) {
  card::recycle(block->owner->device_index(), block->size);
  const Mark fill = enqueue(*block->owner, [block] { block->poison(); });
  log_use(*block, {0, block->size, true, fill.moment, "free"}, fill.clock);
  state().reusable[*block->owner][block->size].push_back(block);
}

void recycle_parked() {
  std::erase_if(state().parked, [](const Parked& parked) {
    if (!std::ranges::all_of(parked.marks, has_finished)) return false;
    recycle(parked.block);
    return true;
  });
}

void empty_cache(c10::DeviceIndex device) {
  host_wait_for_device(device);
  recycle_parked();
}

void free_device(void* address) {
  auto held = lock();
  const BlockPtr block = find_block(address);
  block->live = false;
  card::free(block->owner->device_index(), block->size);
  if (block->recorded_streams.empty()) return recycle(block);
  Parked parked{block, {}};
  for (c10::Stream stream : block->recorded_streams) parked.marks.push_back(mark(stream));
  block->recorded_streams.clear();
  state().parked.push_back(std::move(parked));
}

void free_pinned(void* address) {
  use_thread_state();
  auto held = lock();
  const BlockPtr block = find_block(address);
  const auto race = std::ranges::find_if(
      block->uses, [](const Use& use) { return !host_clock().covers(use.moment); });
  if (race != block->uses.end()) {
    report("race on pinned memory: free is not ordered after " + describe(*race));
  }
  block->live = false;
  block->poison();
  counters().pinned_bytes -= block->size;
}

struct DeviceAllocator final : compat::DeviceAllocator {
  c10::DataPtr allocate(size_t bytes) override {
    const c10::Stream stream = current_stream(current_device());
    if (bytes == 0) return {nullptr, stream.device()};
    const size_t size = (bytes + kGranule - 1) / kGranule * kGranule;

    auto held = lock();
    recycle_parked();
    card::claim(stream.device_index(), size, empty_cache);
    auto& candidates = state().reusable[stream][size];
    if (candidates.empty()) candidates.push_back(new_block(size, stream));
    const BlockPtr block = std::move(candidates.back());
    candidates.pop_back();
    block->live = true;
    // A caller cannot tell a new block from one that earlier work on the stream still uses, so
    // another stream must wait in both cases.
    const Mark now = mark(stream);
    log_use(*block, {0, size, true, now.moment, "allocation"}, now.clock);
    return {block->data, block->data, free_device, stream.device()};
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    submit(current_stream(current_device()), "copy",
           {{source, bytes, false}, {target, bytes, true}}, {.bytes = 2.0 * bytes},
           [=] { std::memcpy(target, source, bytes); });
  }

  void recordStream(const c10::DataPtr& pointer, c10::Stream stream) override {
    if (pointer.get() == nullptr) return;
    auto held = lock();
    const BlockPtr block = find_block(pointer.get());
    // The worse of CUDA's two allocators: one rejects an inner pointer, the other ignores an alias.
    TORCH_CHECK(block && block->data == pointer.get(), "recordStream: the pointer is not that of a block");
    if (pointer.get_deleter() != free_device) return;
    if (stream != block->owner) block->recorded_streams.insert(stream);
  }

  void emptyCache() override {
    auto held = lock();
    for (c10::DeviceIndex device = 0; device < kDeviceCount; ++device) empty_cache(device);
  }

  DeviceStats getDeviceStats(c10::DeviceIndex device) override {
    auto held = lock();
    return card::stats(resolve(device));
  }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex device) override {
    auto held = lock();
    return card::free_and_total(resolve(device));
  }

  void resetAccumulatedStats(c10::DeviceIndex device) override {
    auto held = lock();
    card::reset_totals(resolve(device));
  }

  void resetPeakStats(c10::DeviceIndex device) override {
    auto held = lock();
    card::reset_peaks(resolve(device));
  }

  bool initialized() override { return true; }
};

struct PinnedAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::Device(c10::kCPU)};
    auto held = lock();
    TORCH_CHECK(!state().pinned_allocations_fail, "out of pinned memory: cannot allocate ", bytes,
                " bytes");
    renew_thread_state();
    const BlockPtr block = new_block(bytes, std::nullopt);
    ++counters().pinned_allocations;
    counters().pinned_bytes += bytes;
    return {block->data, block->data, free_pinned, c10::Device(c10::kCPU)};
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
};

}  // namespace

compat::DeviceAllocator* device_allocator() {
  static auto* instance = new DeviceAllocator;
  return instance;
}

c10::Allocator* pinned_allocator() {
  static auto* instance = new PinnedAllocator;
  return instance;
}

bool is_pinned(const void* address) {
  auto held = lock();
  const BlockPtr block = find_block(address);
  return block && !block->owner;
}

void fail_pinned_allocations(bool fail) {
  auto held = lock();
  state().pinned_allocations_fail = fail;
}

void submit(c10::Stream stream, const std::string& name, const std::vector<Access>& accesses,
            const Cost& cost, std::function<void()> work) {
  auto held = lock();
  std::vector<BlockPtr> blocks;
  for (const Access& access : accesses) {
    const BlockPtr block = blocks.emplace_back(find_block(access.address));
    if (access.bytes == 0) continue;
    const char* end = static_cast<const char*>(access.address) + access.bytes;
    if (!block || end > block->data + block->size) {
      return report(name + " reaches outside every block, on " + describe(stream));
    }
    if (!block->live) report(name + " uses a freed block, on " + describe(stream));
  }

  spend(stream, cost);
  const Mark place = enqueue(stream, [blocks, work = std::move(work)] { work(); });
  for (size_t index = 0; index < accesses.size(); ++index) {
    const auto& [address, bytes, writes] = accesses[index];
    if (bytes == 0) continue;
    const size_t begin = static_cast<const char*>(address) - blocks[index]->data;
    log_use(*blocks[index], {begin, begin + bytes, writes, place.moment, name}, place.clock);
  }
  step();
}

void reset_memory() {
  auto held = lock();
  for (const auto& [block, marks] : state().parked) {
    card::recycle(block->owner->device_index(), block->size);
  }
  state().parked.clear();
  state().reusable.clear();
  std::erase_if(state().blocks, [](const auto& entry) { return !entry.second->live; });
  state().pinned_allocations_fail = false;
  card::reset();
}

}  // namespace sim

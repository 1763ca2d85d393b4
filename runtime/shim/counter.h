// Counts the CPU's tensor memory, by wrapping its allocator.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/util/flat_hash_map.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>

#include "retry.h"

namespace remat {

// Counts the bytes that one thread allocates, until they are freed on any thread.
struct Meter {
  Reading reading{};
  // The peak since it was last asked for.
  int64_t recent_peak = 0;
  std::shared_ptr<Meter> outer;
  // Blocks of an earlier epoch were there before it, and count against it when its thread frees them.
  uint64_t epoch = 0;

  void count(int64_t bytes) {
    reading.now += bytes;
    reading.peak = std::max(reading.peak, reading.now);
    recent_peak = std::max(recent_peak, reading.now);
  }
};

struct Meters {
  // That of the innermost profile.
  std::shared_ptr<Meter> profile;
  // The one that budgets read. Once a thread has it, it never stops.
  std::shared_ptr<Meter> gauge;
};

// oneDNN needs pointer == context, so what is known about a block is kept beside it, not in it.
class Blocks {
 public:
  static Blocks& get() {
    // Never freed: tensors may outlive static destructors.
    static auto* blocks = new Blocks;
    return *blocks;
  }

  // False if it is known already, since one counter lies under another.
  bool add(void* address, size_t bytes, c10::DeleterFnPtr deleter, bool is_first) {
    Seat& seat = seat_of(address);
    if (seat.address.load(std::memory_order_relaxed) == address) return false;
    if (is_first && !has_ever_metered && is_seater() && seat.address.load(std::memory_order_acquire) == nullptr) {
      seat.address.store(address, std::memory_order_relaxed);
      seat.bytes.store(bytes, std::memory_order_relaxed);
      seat.epoch = epoch, seat.deleter = deleter;
      return true;
    }
    const Meters& meters = per_thread<Meters>();
    {
      Shard& shard = shard_of(address);
      std::lock_guard lock(shard.mutex);
      if (!shard.blocks.emplace(address, Block{bytes, deleter, epoch, meters}).second) return false;
      shard.bytes += bytes;
    }
    count(meters, static_cast<int64_t>(bytes));
    return true;
  }

  // Returns its deleter, or null if it is not known.
  c10::DeleterFnPtr remove(void* address) {
    Block block;
    if (Seat& seat = seat_of(address); seat.address.load(std::memory_order_relaxed) == address) {
      block = {seat.bytes.load(std::memory_order_relaxed), seat.deleter, seat.epoch};
      seat.bytes.store(0, std::memory_order_relaxed);
      seat.address.store(nullptr, std::memory_order_release);
      if (!has_ever_metered) return block.deleter;
    } else {
      Shard& shard = shard_of(address);
      std::lock_guard lock(shard.mutex);
      const auto found = shard.blocks.find(address);
      if (found == shard.blocks.end()) return nullptr;
      block = std::move(found->second);
      shard.blocks.erase(found);
      shard.bytes -= block.bytes;
    }
    const auto bytes = static_cast<int64_t>(block.bytes);
    count(block.meters, -bytes);
    for (Meter* meter = per_thread<Meters>().profile.get(); meter && block.epoch < meter->epoch; meter = meter->outer.get()) {
      std::lock_guard lock(meters_mutex);
      meter->count(-bytes);
    }
    return block.deleter;
  }

  uint64_t bytes() {
    uint64_t sum = 0;
    for (const Seat& seat : seats_) sum += seat.bytes.load(std::memory_order_relaxed);
    for (Shard& shard : shards_) {
      std::lock_guard lock(shard.mutex);
      sum += shard.bytes;
    }
    return sum;
  }

  // Guards the counts of every meter.
  std::mutex meters_mutex;
  std::atomic<uint64_t> epoch{0};
  static inline thread_local bool has_ever_metered = false;

 private:
  struct Block {
    size_t bytes;
    c10::DeleterFnPtr deleter;
    uint64_t epoch;
    Meters meters;
  };

  // One thread, the first to allocate, puts a block here if it has no meter and the seat is free. That takes no lock.
  struct Seat {
    std::atomic<void*> address;
    std::atomic<size_t> bytes;
    uint64_t epoch;
    c10::DeleterFnPtr deleter;
  };

  // Threads that allocate at once rarely meet in one.
  struct alignas(64) Shard {
    std::mutex mutex;
    ska::flat_hash_map<void*, Block> blocks;
    uint64_t bytes = 0;
  };

  // A child must not inherit a lock from a thread that it does not have.
  Blocks() {
    const auto after = [] { get().each_mutex(&std::mutex::unlock); };
    pthread_atfork([] { get().each_mutex(&std::mutex::lock); }, after, after);
  }

  template <class Action>
  void each_mutex(Action action) {
    for (Shard& shard : shards_) (shard.mutex.*action)();
    (meters_mutex.*action)();
  }

  bool is_seater() {
    thread_local const bool is_first = !has_seater_.exchange(true);
    return is_first;
  }

  // By other bits than those of the map's own hash.
  Shard& shard_of(void* address) {
    return shards_[reinterpret_cast<uintptr_t>(address) * uint64_t{0xff51afd7ed558ccd} >> 60];
  }

  // Neighbours get neighbouring seats, which the processor fetches ahead.
  Seat& seat_of(void* address) {
    const auto bits = reinterpret_cast<uintptr_t>(address);
    return seats_[((bits >> 6) + (bits >> 19)) % seats_.size()];
  }

  void count(const Meters& meters, int64_t bytes) {
    if (!meters.profile && !meters.gauge) return;
    std::lock_guard lock(meters_mutex);
    for (Meter* meter = meters.profile.get(); meter != nullptr; meter = meter->outer.get()) meter->count(bytes);
    if (meters.gauge) meters.gauge->count(bytes);
  }

  std::atomic<bool> has_seater_ = false;
  std::array<Shard, 16> shards_;
  std::array<Seat, 8192> seats_{};
};

// The first takes the place of libtorch's allocator as the program loads, so that a profile knows the
// tensors from before it. The second lies over an allocator that the program has set, once a meter needs it.
template <bool kIsFirst>
class Counter final : public c10::Allocator {
 public:
  static Counter& get() {
    static auto* counter = new Counter;
    return *counter;
  }

  static bool is_current() { return c10::GetCPUAllocator() == &get(); }

  static void install() {
    inner = c10::GetCPUAllocator();
    Blocks::get();
    // The lowest priority that takes effect, so that a later allocator can still replace this one.
    for (int priority = 0; priority < 256 && !is_current(); ++priority) {
      c10::SetCPUAllocator(&get(), static_cast<uint8_t>(priority));
    }
  }

  c10::DataPtr allocate(size_t bytes) override {
    const auto once = [&] { return inner.load()->allocate(bytes); };
    c10::DataPtr block = remat_budgets == 0 ? once() : allocate_with_retries(at::kCPU, bytes, once);
    void* address = block.get();
    if (address == nullptr || address != block.get_context()) return block;
    if (!Blocks::get().add(address, bytes, block.get_deleter(), kIsFirst)) return block;
    block.release_context();
    return {address, address, &release, block.device()};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

  static inline std::atomic<c10::Allocator*> inner{nullptr};

 private:
  static void release(void* address) {
    const c10::DeleterFnPtr deleter = Blocks::get().remove(address);
    (deleter != nullptr ? deleter : inner.load()->raw_deleter())(address);
  }
};

using FirstCounter = Counter<true>;

}  // namespace remat

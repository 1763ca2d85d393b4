// Device memory is address space that is counted, and that no kernel touches.
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "stand_in.h"

namespace stand_in {
namespace {

constexpr size_t kPage = 2 << 20;
constexpr int kHost = -1;
// This much of each copy is really made, so that shapes, seeds, scalars and a test's marks arrive.
constexpr size_t kReallyCopied = 4096;

struct Card {
  // What other processes have left to this one.
  size_t room = kCardBytes;
  size_t used = 0;
  // What cudaMallocAsync has given out.
  size_t pooled = 0, pooled_peak = 0;
};

struct Block {
  size_t bytes;
  int device;
  bool is_pooled;
};

Card cards[kDevices];
size_t copied_on_device = 0;
auto& blocks = *new std::map<const char*, Block>;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

cudaError_t allocate(void** address, Block block) {
  if (block.device != kHost && !take(block.device, block.bytes)) return fail(cudaErrorMemoryAllocation);
  *address = reserve_addresses(block.bytes);
  blocks[static_cast<char*>(*address)] = block;
  if (block.device == kHost) pinned_bytes += block.bytes;
  if (block.is_pooled) {
    Card& card = cards[block.device];
    card.pooled_peak = std::max(card.pooled_peak, card.pooled += block.bytes);
  }
  return cudaSuccess;
}

cudaError_t release(void* address) {
  const auto entry = blocks.extract(static_cast<char*>(address));
  if (entry.empty()) return address == nullptr ? cudaSuccess : fail(cudaErrorInvalidValue);
  const Block& block = entry.mapped();
  if (block.device != kHost) give_back(block.device, block.bytes);
  if (block.device == kHost) pinned_bytes -= block.bytes;
  if (block.is_pooled) cards[block.device].pooled -= block.bytes;
  munmap(address, block.bytes);
  return cudaSuccess;
}

cudaError_t copy(const char* name, void* target, const void* source, size_t bytes, cudaStream_t stream) {
  trace("copy", name, stream, {{"target", target}, {"source", source}, {"bytes", bytes}});
  std::memmove(target, source, std::min(bytes, kReallyCopied));
  return cudaSuccess;
}

const char* direction(cudaMemcpyKind kind) {
  return kind == cudaMemcpyHostToDevice ? "to device" : kind == cudaMemcpyDeviceToHost ? "to host" : "on device";
}

}  // namespace

bool take(int device, size_t bytes) {
  Card& card = cards[device];
  if (card.used + bytes > card.room) return false;
  card.used += bytes;
  return true;
}

void give_back(int device, size_t bytes) { cards[device].used -= bytes; }

void* reserve_addresses(size_t bytes) {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  auto* start = static_cast<char*>(mmap(nullptr, bytes + kPage, PROT_READ | PROT_WRITE, kFlags, -1, 0));
  auto* aligned = reinterpret_cast<char*>(round_up(reinterpret_cast<uintptr_t>(start), kPage));
  if (aligned > start) munmap(start, aligned - start);
  return aligned;
}

extern "C" {

void stand_in_leave_free(int device, size_t bytes) {
  auto held = lock();
  cards[device].room = std::min(cards[device].used + bytes, kCardBytes);
}

size_t stand_in_used(int device) {
  auto held = lock();
  return cards[device].used;
}

size_t stand_in_copied_on_device() {
  auto held = lock();
  return copied_on_device;
}

int cudaMemGetInfo(size_t* free, size_t* total) {
  auto held = lock();
  const Card& card = cards[current_device];
  *free = card.room - card.used;
  *total = kCardBytes;
  return 0;
}

int cudaMalloc(void** address, size_t bytes) {
  auto held = lock();
  if (const cudaError_t error = capture::unsafe_call()) return error;
  return allocate(address, {round_up(bytes, kPage), current_device, false});
}

int cudaHostAlloc(void** address, size_t bytes) {
  auto held = lock();
  if (const cudaError_t error = capture::unsafe_call()) return error;
  return allocate(address, {bytes, kHost, false});
}

int cudaFree(void* address) {
  auto held = lock();
  if (const cudaError_t error = capture::unsafe_call()) return error;
  return release(address);
}

int cudaFreeHost(void* address) { return cudaFree(address); }

int cudaPointerGetAttributes(cudaPointerAttributes* attributes, const char* address) {
  auto held = lock();
  *attributes = {};
  const auto after = blocks.upper_bound(address);
  if (after == blocks.begin()) return 0;
  const auto& [start, block] = *std::prev(after);
  if (address >= start + block.bytes) return 0;
  attributes->type = block.device == kHost ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  attributes->device = std::max(block.device, 0);
  return 0;
}

int cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  auto held = lock();
  if (kind == cudaMemcpyDeviceToDevice) copied_on_device += bytes;
  seconds += kind == cudaMemcpyDeviceToDevice ? 2 * bytes / kMemoryBytes : bytes / kLinkBytes;
  return copy(direction(kind), target, source, bytes, stream);
}

int cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(target, source, bytes, kind, nullptr);
}

int cudaMemcpyPeerAsync(void* target, int, const void* source, int, size_t bytes, cudaStream_t stream) {
  auto held = lock();
  return copy("to peer", target, source, bytes, stream);
}

int cudaMemsetAsync(void* target, int, size_t bytes, cudaStream_t stream) {
  auto held = lock();
  trace("kernel", "memset", stream, {{"target", target}, {"bytes", bytes}});
  return 0;
}

int cudaMemset(void* target, int value, size_t bytes) { return cudaMemsetAsync(target, value, bytes, nullptr); }

// The pool behind `backend:cudaMallocAsync`. It caches nothing, so it has reserved what it uses.
int cudaMallocAsync(void** address, size_t bytes, cudaStream_t stream) {
  auto held = lock();
  return allocate(address, {bytes, device_of(stream), true});
}

int cudaFreeAsync(void* address) {
  auto held = lock();
  return release(address);
}

int cudaDeviceGetDefaultMemPool(Card** pool, int device) { return *pool = &cards[device], 0; }
int cudaMemPoolTrimTo() { return 0; }
int cudaMemPoolSetAccess() { return 0; }

int cudaMemPoolGetAttribute(const Card* pool, cudaMemPoolAttr attribute, uint64_t* value) {
  auto held = lock();
  const bool is_peak = attribute == cudaMemPoolAttrUsedMemHigh || attribute == cudaMemPoolAttrReservedMemHigh;
  return *value = is_peak ? pool->pooled_peak : pool->pooled, 0;
}

int cudaMemPoolSetAttribute(Card* pool, cudaMemPoolAttr attribute) {
  auto held = lock();
  if (attribute == cudaMemPoolAttrUsedMemHigh) pool->pooled_peak = pool->pooled;
  return 0;
}

int cudaDeviceGetGraphMemAttribute(int, cudaGraphMemAttributeType, uint64_t* value) { return *value = 0, 0; }
int cudaDeviceSetGraphMemAttribute() { return 0; }

}  // extern "C"

}  // namespace stand_in

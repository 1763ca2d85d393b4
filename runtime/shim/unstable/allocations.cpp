#include "allocations.h"

#include <mutex>

#include "../accelerator.h"
#include "../retry.h"
#include "cuda_blocks.h"
#include "graft.h"

namespace remat {

namespace {

using c10::Allocator;

// An allocator's own class may add any number of methods. CUDA's has about sixty.
constexpr size_t kMostMethods = 160;

struct Followed {
  c10::DeviceType type;
  Graft<Allocator> graft;
  const Followed* older;
};

std::atomic<const Followed*> newest = nullptr;

const Followed* find(const Allocator* allocator) {
  const Followed* each = newest;
  while (each != nullptr && !each->graft.is_on(*allocator)) each = each->older;
  return each;
}

c10::DataPtr allocate(Allocator* allocator, size_t bytes) {
  if (remat_budgets == 0) return allocate_unseen(allocator, bytes);
  const c10::Device device = c10::impl::getDeviceGuardImpl(find(allocator)->type)->getDevice();
  c10::DataPtr block = device.is_cuda() ? cached_cuda_block(device, bytes) : c10::DataPtr();
  if (!block) block = allocate_with_retries(device, bytes, [&] { return allocate_unseen(allocator, bytes); });
  note_level(Device::of(device));
  return block;
}

}  // namespace

void follow_allocations(c10::DeviceType type) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  Allocator* const allocator = c10::GetAllocator(type);
  if (allocator == nullptr || find(allocator) != nullptr) return;
  auto* followed = new Followed{type, Graft<Allocator>(*allocator, kMostMethods), newest};
  followed->graft.replace(&Allocator::allocate, &allocate);
  newest = followed;
  followed->graft.put_on(*allocator);
}

c10::DataPtr allocate_unseen(Allocator* allocator, size_t bytes) {
  return find(allocator)->graft.original(&Allocator::allocate)(allocator, bytes);
}

}  // namespace remat

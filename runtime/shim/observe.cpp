// What a profile asks beyond memory: which node runs, when a stream got somewhere, and where a weight is now.
#include <c10/core/Event.h>
#include <torch/csrc/autograd/function.h>

#include "shim.h"

namespace remat {

extern "C" {

bool remat_current_node(uint64_t* thread, uint64_t* sequence) {
  const auto node = torch::autograd::get_current_node();
  if (!node) return false;
  *thread = node->thread_id();
  *sequence = node->sequence_nr();
  return true;
}

c10::Event* remat_event_record_timed(Stream stream) {
  std::unique_ptr<c10::Event> event;
  const bool recorded = guarded([&] {
    event = std::make_unique<c10::Event>(stream.get().device_type(), c10::EventFlag::BACKEND_DEFAULT);
    event->record(stream.get());
  });
  return recorded ? event.release() : nullptr;
}

// Waits for both.
bool remat_event_seconds_between(const c10::Event* start, const c10::Event* end, double* seconds) {
  return guarded([&] {
    for (const c10::Event* event : {start, end}) {
      if (!event->query()) event->synchronize();
    }
    *seconds = start->elapsedTime(*end) / 1e3;
  });
}

WeakTensor* remat_weak_tensor(const at::Tensor* tensor) { return new WeakTensor(tensor->getIntrusivePtr()); }
void remat_weak_tensor_release(WeakTensor* tensor) { delete tensor; }
bool remat_weak_tensor_is_alive(const WeakTensor* tensor) { return !tensor->expired(); }
const void* remat_weak_tensor_address(const WeakTensor* tensor) { return tensor->_unsafe_get_target(); }

StorageImpl* remat_weak_tensor_storage(const WeakTensor* weak) {
  const auto tensor = weak->lock();
  return tensor && facts_of(*tensor, 0).storage != nullptr ? give(tensor->unsafe_storage()) : nullptr;
}

}  // extern "C"

}  // namespace remat

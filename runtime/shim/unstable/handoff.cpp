// Runs a job on a thread that is waiting in backward. Some kernels are chosen anew on each thread.
//
// That thread serves the queue of backward's CPU nodes. It discards a task whose backward is gone,
// so a handoff is such a task, with a tensor that runs the job when it is freed. libtorch does not
// export the queue's `push`.
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/graph_task.h>

#include <condition_variable>
#include <unordered_map>

#include "handoff.h"

namespace remat {

namespace {

using torch::autograd::GraphTask;
using torch::autograd::NodeTask;
using torch::autograd::ReadyQueue;

struct QueueParts {
  std::mutex& mutex;
  std::vector<NodeTask>& heap;
  std::condition_variable& not_empty;
};
QueueParts parts_of(ReadyQueue& queue);

template <class Heap>
std::vector<NodeTask>& items_of(Heap& heap) {
  struct Open : Heap {
    using Heap::c;
  };
  return heap.*&Open::c;
}

// An explicit instantiation may name private members.
template <auto Mutex, auto Heap, auto NotEmpty>
struct QueueMembers {
  friend QueueParts parts_of(ReadyQueue& queue) { return {queue.*Mutex, items_of(queue.*Heap), queue.*NotEmpty}; }
};
template struct QueueMembers<&ReadyQueue::mutex_, &ReadyQueue::heap_, &ReadyQueue::not_empty_>;

void push_first(ReadyQueue& queue, NodeTask task) {
  const QueueParts parts = parts_of(queue);
  const std::lock_guard lock(parts.mutex);
  parts.heap.push_back(std::move(task));
  // The queue's own order puts a task with no node first too.
  std::push_heap(parts.heap.begin(), parts.heap.end(), [](const NodeTask&, const NodeTask&) { return true; });
  parts.not_empty.notify_one();
}

struct Handoff {
  enum { Queued, Running, Done, Abandoned } state = Queued;
  void (*job)(void*);
  void* context;
};

// The threads that are waiting in backward. The mutex guards each handoff's state too.
struct Waiters {
  std::mutex mutex;
  std::condition_variable changed;
  std::unordered_map<uint64_t, GraphTask*> tasks;

  static Waiters& get() {
    // Never freed: other threads may go on while the main one ends.
    static auto* waiters = new Waiters;
    return *waiters;
  }
};

void run_and_free(void* carried) {
  const std::unique_ptr<std::shared_ptr<Handoff>> owner(static_cast<std::shared_ptr<Handoff>*>(carried));
  Handoff& handoff = **owner;
  Waiters& waiters = Waiters::get();
  std::unique_lock lock(waiters.mutex);
  if (handoff.state == Handoff::Abandoned) return;
  handoff.state = Handoff::Running;
  lock.unlock();
  handoff.job(handoff.context);
  lock.lock();
  handoff.state = Handoff::Done;
  waiters.changed.notify_all();
}

NodeTask task_for(const std::shared_ptr<Handoff>& handoff) {
  c10::DataPtr carried(nullptr, new std::shared_ptr(handoff), &run_and_free, at::kCPU);
  c10::Storage storage(c10::Storage::use_byte_size_t(), 0, std::move(carried));
  torch::autograd::variable_list inputs{at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), caffe2::TypeMeta::Make<uint8_t>())};
  return NodeTask({}, nullptr, torch::autograd::InputBuffer(std::move(inputs)));
}

}  // namespace

TakesHandoffs::TakesHandoffs(GraphTask& task) {
  Waiters& waiters = Waiters::get();
  std::lock_guard lock(waiters.mutex);
  outer_ = std::exchange(waiters.tasks[current_thread()], &task);
}

TakesHandoffs::~TakesHandoffs() {
  Waiters& waiters = Waiters::get();
  std::lock_guard lock(waiters.mutex);
  if (outer_ != nullptr) {
    waiters.tasks[current_thread()] = outer_;
  } else {
    waiters.tasks.erase(current_thread());
  }
  waiters.changed.notify_all();
}

// Returns false, with the job not run, unless `thread` is in backward long enough to begin it.
extern "C" bool remat_hand_off(uint64_t thread, void (*job)(void*), void* context) {
  Waiters& waiters = Waiters::get();
  const auto handoff = std::make_shared<Handoff>(Handoff{Handoff::Queued, job, context});
  std::unique_lock lock(waiters.mutex);
  const auto found = waiters.tasks.find(thread);
  if (found == waiters.tasks.end()) return false;
  push_first(*found->second->cpu_ready_queue_, task_for(handoff));
  waiters.changed.wait(lock, [&] { return handoff->state == Handoff::Done || !waiters.tasks.contains(thread); });
  return std::exchange(handoff->state, Handoff::Abandoned) == Handoff::Done;
}

}  // namespace remat

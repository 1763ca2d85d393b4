#include "engine.h"

#include <c10/util/FunctionRef.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

#include "graft.h"
#include "handoff.h"
#include "python.h"
#include "saved_hooks.h"
#include "saved_input.h"

namespace remat {

namespace autograd = torch::autograd;

struct Pass {
  const autograd::GraphTask& task;
};

namespace {

using NodePointer = decltype(autograd::Edge::function);
using Future = c10::intrusive_ptr<at::ivalue::Future>;
using Task = std::shared_ptr<autograd::GraphTask>;

Future run_pass(const Task& task, c10::function_ref<Future()> run) {
  const Pass pass{*task};
  handlers.pass_begins(task->id_, &pass);
  Future result;
  try {
    const TakesHandoffs waiter(*task);
    result = run();
  } catch (...) {
    handlers.pass_ends(task->id_);
    throw;
  }
  if (handlers.pass_ends(task->id_)) return result;
  // A wrong replay may well be the cause of the other error.
  if (result->hasError()) last_error() += "\nBackward has also failed with: " + result->tryRetrieveErrorMessage();
  throw_last_error();
}

class Engine final : public autograd::Engine {
 public:
  static autograd::Engine& get() {
    // Never freed: other threads may go on while the main one ends.
    static auto* engine = new Engine;
    return *engine;
  }

  SavedHooks get_default_saved_variable_hooks() override { return choose_hooks(nullptr, nullptr); }

  Future execute_with_graph_task(const Task& task, NodePointer root, autograd::InputBuffer&& inputs) override {
    // Device threads start once in a process, for whichever engine runs first. So only one ever runs.
    return run_pass(task, [&] { return get_base_engine().execute_with_graph_task(task, std::move(root), std::move(inputs)); });
  }
};

// Python's backward goes straight to its own engine, whichever is the default. So that engine gets the
// same two overrides, and stays as it is in all else.
class PythonEngine {
 public:
  static void adopt(autograd::Engine& engine) {
    static const bool is_ready = [&] {
      graft = new Graft<autograd::Engine>(engine);
      graft->replace(kHooks, &hooks);
      graft->replace(kExecute, &execute);
      return is_in_python = true;
    }();
    if (is_ready && !graft->is_on(engine)) graft->put_on(engine);
  }

 private:
  static constexpr auto kHooks = &autograd::Engine::get_default_saved_variable_hooks;
  static constexpr auto kExecute = &autograd::Engine::execute_with_graph_task;
  static inline Graft<autograd::Engine>* graft = nullptr;

  static SavedHooks hooks(autograd::Engine* self) {
    return choose_hooks(graft->original(kHooks)(self), __builtin_return_address(0));
  }

  static Future execute(autograd::Engine* self, const Task& task, NodePointer root, autograd::InputBuffer&& inputs) {
    return run_pass(task, [&] { return graft->original(kExecute)(self, task, std::move(root), std::move(inputs)); });
  }
};

}  // namespace

bool is_parameter(const at::Tensor& tensor) {
  const auto* meta = autograd::impl::get_autograd_meta(tensor);
  if (meta == nullptr) return false;
  return meta->requires_grad_ || (tensor.is_view() && is_parameter(at::Tensor(tensor._base())));
}

void check_engine() {
  const autograd::Engine& present = autograd::Engine::get_default_engine();
  TORCH_CHECK(is_python_engine(present) || &present == &autograd::Engine::get_base_engine(),
              "another autograd engine is installed");
  if (is_python_engine(present)) check_python();
}

void install_engine() {
  SavedInput::install();
  if (!is_python_engine(autograd::Engine::get_default_engine())) autograd::set_default_engine_stub(&Engine::get);
}

extern "C" {

// Python makes its engine anew in a forked child, and a Rust program may import torch at any time.
void remat_follow_python() {
  autograd::Engine& present = autograd::Engine::get_default_engine();
  if (is_python_engine(present)) PythonEngine::adopt(present);
}

bool remat_grad_is_enabled() { return c10::GradMode::is_enabled(); }
bool remat_pass_keeps_graph(const Pass* pass) { return pass->task.keep_graph_; }
uint64_t remat_next_sequence() { return at::sequence_number::peek(); }
uint64_t remat_current_thread() { return current_thread(); }
int64_t remat_current_pass() { return autograd::get_current_graph_task_id(); }

bool remat_current_node(uint64_t* thread, uint64_t* sequence) {
  const auto node = torch::autograd::get_current_node();
  if (!node) return false;
  *thread = node->thread_id();
  *sequence = node->sequence_nr();
  return true;
}

// Shows `visit` the storage of each weight that this backward reaches, and that has no gradient.
void remat_pass_bare_weights(const Pass* pass, void* context, void (*visit)(void*, const StorageImpl*)) {
  for (const autograd::Node* node : pass->task.nodes_in_graph_) {
    const auto* leaf = node->sequence_nr() == UINT64_MAX ? dynamic_cast<const autograd::AccumulateGrad*>(node) : nullptr;
    if (leaf != nullptr && leaf->variable.has_storage() && !leaf->variable.grad().defined()) {
      visit(context, leaf->variable.storage().unsafeGetStorageImpl());
    }
  }
}

// Shows `visit` the thread and the sequence number of each node that this backward may run, or only of
// those that TorchScript's optimiser has made. No header has their type.
void remat_pass_nodes(const Pass* pass, bool only_optimised, void* context, void (*visit)(void*, uint64_t, uint64_t)) {
  for (const autograd::Node* node : pass->task.nodes_in_graph_) {
    if (only_optimised && std::strstr(typeid(*node).name(), "DifferentiableGraphBackward") == nullptr) continue;
    visit(context, node->thread_id(), node->sequence_nr());
  }
}

}  // extern "C"

}  // namespace remat

// The autograd engine, changed only to hand Rust the saved tensors and the ends of each backward.
#include <ATen/SavedTensorHooks.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/FunctionRef.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

#include "call.h"
#include "errand.h"
#include "graft.h"
#include "python.h"
#include "saved_input.h"

namespace remat {

namespace autograd = torch::autograd;

void install_recorder();

struct Saved {
  TensorFacts facts;
  Stream stream;
  // The sequence number of the node that saves it.
  uint64_t sequence;
  bool is_parameter;
  // Its backward may reach past this view.
  bool may_read_storage;
};
REMAT_LAYOUT(Saved, 88, may_read_storage, 81);

struct Pass {
  const autograd::GraphTask& task;
};

bool is_parameter(const at::Tensor& tensor) {
  const auto* meta = autograd::impl::get_autograd_meta(tensor);
  if (meta == nullptr) return false;
  return meta->requires_grad_ || (tensor.is_view() && is_parameter(at::Tensor(tensor._base())));
}

namespace {

// libtorch's own formulas only read what was saved. A fused kernel may write its gradient over it.
bool may_write_to_saved() {
  const auto node = autograd::get_current_node();
  return !node || !std::string_view(typeid(*node).name()).starts_with("N5torch8autograd9generated");
}

// Gives back what autograd's own saving would. That includes its check for changes in place, which
// hooks turn off, and following an input whose data is replaced by set_data.
class Hooks final : public autograd::SavedVariableHooks {
 public:
  explicit Hooks(bool may_read_storage) : may_read_storage_(may_read_storage) {}

  ~Hooks() override {
    if (pack_ != nullptr) handlers.release(pack_);
  }

  void call_pack_hook(const at::Tensor& tensor) override {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    const uint64_t sequence = std::max<uint64_t>(at::sequence_number::peek(), 1) - 1;
    const Saved saved{facts_of(impl, 0), current_stream(impl.device()), sequence, is_parameter(tensor), may_read_storage_};
    counter_ = impl.version_counter();
    version_ = counter_.current_version();
    const autograd::Node* origin = autograd::impl::grad_fn_unsafe(tensor);
    // Autograd follows an operator's inputs, but takes a snapshot of its outputs.
    if (origin == nullptr || origin->sequence_nr() != sequence) input_.emplace(tensor);
    if (saved.facts.storage == nullptr) {
      unusual_ = tensor.tensor_data();
    } else {
      geometry_.emplace(impl);
    }
    pack_ = handlers.pack(&saved);
    if (pack_ == nullptr) throw_last_error();
  }

  at::Tensor call_unpack_hook() override {
    const bool changed = counter_.current_version() != version_;
    const auto input = changed || !input_ ? decltype(input_->lock())() : input_->lock();
    if (input && (!geometry_ || !input->has_storage() || Geometry(*input) != *geometry_)) {
      return at::Tensor(input).tensor_data();
    }
    if (!changed && !geometry_) return unusual_;
    StorageImpl* present = input ? input->unsafe_storage().unsafeGetStorageImpl() : nullptr;
    const auto [storage, shift] = handlers.unpack(pack_, changed, present, may_write_to_saved());
    if (storage == nullptr) {
      if (const auto node = autograd::get_current_node()) last_error() += " (needed by " + node->name() + ")";
      throw_last_error();
    }
    c10::Storage owned(c10::intrusive_ptr<StorageImpl>::reclaim(storage));
    // Autograd hands this on as it is, and a custom function then has the very tensor that it saved.
    if (storage == present && !input->requires_grad()) return at::Tensor(input);
    at::Tensor tensor = geometry_->over(std::move(owned), shift);
    if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->set_version_counter(counter_);
    return tensor;
  }

 private:
  bool may_read_storage_;
  void* pack_ = nullptr;
  std::optional<Geometry> geometry_;
  at::Tensor unusual_;
  std::optional<SavedInput> input_;
  c10::VariableVersion counter_{c10::VariableVersion::DISABLED};
  uint32_t version_ = 0;
};

using NodePointer = decltype(autograd::Edge::function);
using Future = c10::intrusive_ptr<at::ivalue::Future>;
using Task = std::shared_ptr<autograd::GraphTask>;

// `given` are the program's own hooks. Those may count or change what is saved, so they always get it.
SavedHooks choose_hooks(SavedHooks given, const void* caller) {
  if (replaying) return nullptr;
  // A compiler traces with fake tensors, and what it sees saved ends up in its graph.
  if (c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE)) return given;
  if (!handlers.wants_saved()) return given;
  if (given) return without_early_stop(std::move(given));
  // torch.func turns hooks off.
  if (is_in_python && !at::SavedTensorDefaultHooks::is_enabled()) return nullptr;
  if (!has_gil()) return std::make_unique<Hooks>(false);
  // A hook can give backward only a new tensor, which lacks the saved one's gradient and attributes.
  const c10::TensorImpl& tensor = SavedInput::next();
  if (has_identity(tensor) && is_saved_by_function(caller)) return nullptr;
  const bool is_part = is_usual(tensor) && tensor.numel() * tensor.itemsize() < tensor.unsafe_storage().nbytes();
  return std::make_unique<Hooks>(is_part && is_saved_by_function(caller));
}

Future run_pass(const Task& task, c10::function_ref<Future()> run) {
  const Pass pass{*task};
  handlers.pass_begins(task->id_, &pass);
  Future result;
  try {
    const TakesErrands waiter(*task);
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

// A storage has one hook, so a process has room for one copy of remat. The dispatcher is what they share.
void claim_process() {
  auto& dispatcher = c10::Dispatcher::singleton();
  const c10::FunctionSchema claim("remat::claim", "", {}, {});
  const auto other = dispatcher.findSchema(claim.operator_name());
  TORCH_CHECK(!other, "another copy of remat is at work, in ", other->debug(), "; link all code that has regions into one library");
  Dl_info library;
  const bool is_named = dladdr(reinterpret_cast<void*>(&claim_process), &library) != 0;
  // Never freed: that would undo it.
  new auto(dispatcher.registerDef(claim, is_named ? library.dli_fname : "another library"));
}

}  // namespace

extern "C" {

bool remat_install(const Handlers* given) {
  return guarded([&] {
    const autograd::Engine& present = autograd::Engine::get_default_engine();
    handlers = *given;
    check_watch();
    claim_process();
    TORCH_CHECK(is_python_engine(present) || &present == &autograd::Engine::get_base_engine(),
                "another autograd engine is installed");
    install_recorder();
    SavedInput::install();
    if (!is_python_engine(present)) autograd::set_default_engine_stub(&Engine::get);
  });
}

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

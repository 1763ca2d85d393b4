#include "python.h"

#include <ATen/SavedTensorHooks.h>
#include <dlfcn.h>
#include <execinfo.h>

#include <cstring>

namespace remat {

namespace {

// Functions of the interpreter, found by name. Its objects are opaque here.
struct Interpreter {
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }

  void* (*own_state)() = find<void*()>("PyGILState_GetThisThreadState");
  // It has had the first name since 3.13.
  void* (*running_state)() = find<void*()>("PyThreadState_GetUnchecked") ?: find<void*()>("_PyThreadState_UncheckedGet");
  void* (*release)() = find<void*()>("PyEval_SaveThread");
  void (*retake)(void*) = find<void(void*)>("PyEval_RestoreThread");
  int (*ensure)() = find<int()>("PyGILState_Ensure");
  void (*undo_ensure)(int) = find<void(int)>("PyGILState_Release");
  void* (*pending_error)() = find<void*()>("PyErr_Occurred");
  void (*clear_error)() = find<void()>("PyErr_Clear");
  const char* (*name_of_error)(void*) = find<const char*(void*)>("PyExceptionClass_Name");
  void* (*type_of)(void*) = find<void*(void*)>("PyObject_Type");
  void* (*attributes_of)(void*, void*) = find<void*(void*, void*)>("PyObject_GenericGetDict");
  int (*next_item)(void*, ssize_t*, void**, void**) = find<int(void*, ssize_t*, void**, void**)>("PyDict_Next");
  const char* (*text_of)(void*) = find<const char*(void*)>("PyUnicode_AsUTF8");
  void (*let_go)(void*) = find<void(void*)>("Py_DecRef");
  // A variable of libtorch_python's, and so near that library's end.
  // Python loads that library privately, and the one that remat is in need not link to it.
  void** tensor_class = static_cast<void**>(dlsym(dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD), "THPVariableClass"));

  // Null outside Python.
  static const Interpreter* get() {
    if (!is_in_python) return nullptr;
    static const Interpreter interpreter;
    return interpreter.own_state != nullptr && interpreter.running_state != nullptr ? &interpreter : nullptr;
  }
};

// The start of libtorch's python_error, whose header needs Python's.
struct PythonError : std::exception {
  // Null while the exception is still pending in the interpreter.
  void* type;
};

// If so, Python forgets it.
bool take_early_stop(const std::exception& error) {
  const Interpreter* python = Interpreter::get();
  if (python == nullptr || std::strcmp(typeid(error).name(), "12python_error") != 0) return false;
  const int lock = python->ensure();
  void* type = reinterpret_cast<const PythonError&>(error).type ?: python->pending_error();
  const bool is_stop = type != nullptr && std::strcmp(python->name_of_error(type), "_StopRecomputationError") == 0;
  if (is_stop) python->clear_error();
  python->undo_ensure(lock);
  return is_stop;
}

// PyTorch's checkpoint ends its second run by raising an exception as the last tensor is saved, which
// tch would turn into a panic. The function can just as well run to its end.
class Unstopped final : public torch::autograd::SavedVariableHooks {
 public:
  explicit Unstopped(SavedHooks inner) : inner_(std::move(inner)) {}

  void call_pack_hook(const at::Tensor& tensor) override {
    try {
      inner_->call_pack_hook(tensor);
    } catch (const std::exception& error) {
      if (!take_early_stop(error)) throw;
      inner_.reset();
    }
  }

  at::Tensor call_unpack_hook() override {
    TORCH_CHECK(inner_, "remat: this function runs backward inside PyTorch's checkpoint, which needs early_stop=False");
    return inner_->call_unpack_hook();
  }

 private:
  SavedHooks inner_;
};

}  // namespace

bool is_python_engine(const torch::autograd::Engine& engine) {
  return std::strcmp(typeid(engine).name(), "N5torch8autograd6python12PythonEngineE") == 0;
}

void check_python() {
  TORCH_CHECK(Interpreter().tensor_class != nullptr, "it cannot find libtorch_python, and so cannot tell what Python's own functions save");
}

bool has_gil() {
  const Interpreter* python = Interpreter::get();
  void* own = python != nullptr ? python->own_state() : nullptr;
  return own != nullptr && own == python->running_state();
}

// Nothing but the stack tells: libtorch's own operators save from within libtorch_cpu.
bool is_saved_by_function(const void* in_saving) {
  void* const end = Interpreter::get()->tensor_class;
  static void* const start = [&] {
    Dl_info library;
    return end != nullptr && dladdr(end, &library) != 0 ? library.dli_fbase : end;
  }();
  std::array<void*, 8> frames{};
  backtrace(frames.data(), frames.size());
  const auto saving = std::ranges::find(frames, in_saving);
  return std::any_of(saving, saving + std::min<ptrdiff_t>(3, frames.end() - saving),
                     [&](void* frame) { return start <= frame && frame < end; });
}

bool has_identity(const c10::TensorImpl& tensor) {
  const auto* meta = static_cast<const torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  if (meta != nullptr && (meta->requires_grad_ || meta->retains_grad_)) return true;
#if REMAT_LIBTORCH_SINCE(2, 13)
  const Interpreter& python = *Interpreter::get();
  void* object = tensor.pyobj_slot()->load_pyobj();
  if (object == nullptr || python.tensor_class == nullptr) return false;
  void *type = python.type_of(object), *attributes = python.attributes_of(object, nullptr);
  bool is_special = type != *python.tensor_class || attributes == nullptr;
  if (attributes == nullptr) python.clear_error();
  void* key = nullptr;
  for (ssize_t position = 0; !is_special && python.next_item(attributes, &position, &key, nullptr);) {
    const char* name = python.text_of(key);
    if (name == nullptr) python.clear_error();
    // torch.compile leaves hints about shapes on what it saves, which no backward needs.
    is_special = name == nullptr || !std::string_view(name).starts_with("_dynamo_");
  }
  python.let_go(type);
  python.let_go(attributes);
  return is_special;
#else
  return false;
#endif
}

SavedHooks without_early_stop(SavedHooks hooks) {
  return torch::autograd::get_current_graph_task_id() < 0 ? std::move(hooks) : std::make_unique<Unstopped>(std::move(hooks));
}

extern "C" {

bool remat_python_has_saved_hooks() { return is_in_python && !at::SavedTensorDefaultHooks::get_tls_state().stack.empty(); }

// Whether this thread runs the node of PyTorch's checkpoint with use_reentrant=True. This may take the GIL.
bool remat_python_is_in_checkpoint_node() {
  const auto node = is_in_python ? torch::autograd::get_current_node() : nullptr;
  bool is_checkpoint = false;
  if (node) guarded([&] { is_checkpoint = node->name() == "CheckpointFunctionBackward"; });
  return is_checkpoint;
}

// Returns what remat_python_retake needs, or null if this thread does not have the GIL.
void* remat_python_release() { return has_gil() ? Interpreter::get()->release() : nullptr; }

void remat_python_retake(void* state) { Interpreter::get()->retake(state); }

}  // extern "C"

}  // namespace remat

// Seats the recorder on a dispatch key below autocast and autograd.
//
// Only `Fake` is free there. If that has been taken, the recorder shares its neighbour `Python`, which
// is idle but for tensors and modes that Python code implements. Those go where they went before.
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/library.h>

#include "../shim.h"
#include "key.h"

namespace remat {

namespace {

using c10::DispatchKey;
using c10::impl::TorchDispatchModeTLS;

c10::impl::AnnotatedKernel& fallback_of(DispatchKey key);

// An explicit instantiation may name private members.
template <auto Fallbacks>
struct DispatcherMembers {
  friend c10::impl::AnnotatedKernel& fallback_of(DispatchKey key) {
    return (c10::Dispatcher::singleton().*Fallbacks)[c10::getDispatchTableIndexForDispatchKey(key)];
  }
};
template struct DispatcherMembers<&c10::Dispatcher::backendFallbackKernels_>;

// A view makes no value. Whatever it does besides, it does through other operators.
bool is_view(const c10::FunctionSchema& schema) {
  const auto& results = schema.returns();
  return !results.empty() &&
         std::all_of(results.begin(), results.end(), [](const auto& result) { return result.alias_info(); }) &&
         !schema.is_mutable() && schema.name().starts_with("aten::");
}

// Never freed: dropping a library would undo its registrations.
torch::Library& new_library(const char* space) {
  return *new torch::Library(torch::Library::IMPL, space, record_key(), __FILE__, __LINE__);
}

void occupy_key() {
  auto& dispatcher = c10::Dispatcher::singleton();
  TORCH_CHECK(!dispatcher.hasBackendFallbackForDispatchKey(record_key()), "the dispatch key ", record_key(),
              ", which remat records operators with, is already in use");
  new_library("_").fallback(torch::CppFunction::makeFromBoxedFunction<&record>());
  torch::Library& views = new_library("aten");
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto op = dispatcher.findSchema(name);
    if (op && is_view(op->schema()) && !op->hasKernelForDispatchKey(record_key())) {
      views.impl(c10::toString(name).c_str(), torch::CppFunction::makeFallthrough());
    }
  }
}

const c10::KernelFunction* python_fallback = nullptr;

bool needs_python(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  bool is_needed = TorchDispatchModeTLS::any_modes_set();
  for (const c10::IValue& argument : torch::jit::last(stack, op.schema().arguments().size())) {
    for_each_tensor(argument, [&](const at::Tensor& tensor, int32_t) { is_needed |= tensor.key_set().has(DispatchKey::Python); });
  }
  return is_needed;
}

void record_or_pass_on(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  if (needs_python(op, *stack)) return python_fallback->callBoxed(op, keys, stack);
  if (!is_view(op.schema()) && !keys.has(DispatchKey::Fake)) return record(op, keys, stack);
  op.redispatchBoxed(keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, DispatchKey::Python), stack);
}

void share_key() {
  // The dispatcher takes a key's fallback only if there is none. Meanwhile each operator has its own copy.
  python_fallback = new c10::KernelFunction(std::exchange(fallback_of(DispatchKey::Python).kernel, {}));
  new_library("_").fallback(torch::CppFunction::makeFromBoxedFunction<&record_or_pass_on>());
}

}  // namespace

DispatchKey record_key() {
  static const bool is_taken = c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(DispatchKey::Fake);
  return is_taken ? DispatchKey::Python : DispatchKey::Fake;
}

void install_recorder() { record_key() == DispatchKey::Fake ? occupy_key() : share_key(); }

extern "C" void remat_set_recording(bool on) {
  const bool is_needed = record_key() == DispatchKey::Python && TorchDispatchModeTLS::any_modes_set();
  c10::impl::tls_set_dispatch_key_included(record_key(), on || is_needed);
}

}  // namespace remat

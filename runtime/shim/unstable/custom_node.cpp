// An autograd node whose backward is a closure in Rust. Its twin is src/sys/custom_node.rs.
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "../shim.h"
#include "out_of_memory.h"

namespace remat {

namespace autograd = torch::autograd;

struct CustomNode;

struct Formula {
  void* closure;
  // On failure, it has called remat_set_error.
  bool (*call)(void* closure, CustomNode*);
  void (*drop)(void* closure);
};
REMAT_LAYOUT(Formula, 24, drop, 16);

// Unlike a torch::autograd::Function, it can unpack some of what it has saved and leave the rest.
struct CustomNode final : autograd::Node {
  using Closure = std::unique_ptr<void, void (*)(void*)>;

  CustomNode(const char* label, Closure closure, decltype(Formula::call) call)
      : label(label), closure(std::move(closure)), call(call) {}

  std::string name() const override { return label; }

  void release_variables() override {
    std::lock_guard lock(mutex_);
    for (autograd::SavedVariable& input : inputs) input.reset_data();
  }

  autograd::variable_list apply(autograd::variable_list&& given) override {
    std::lock_guard lock(mutex_);
    const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
    gradients.assign(inputs.size(), {});
    upstream = std::move(given[0]);
    const bool succeeded = !upstream.defined() || call(closure.get(), this);
    upstream.reset();
    autograd::variable_list result = std::move(gradients);
    if (succeeded) return result;
    // tch keeps only the text of an error.
    const std::string& text = last_error();
    if (text.starts_with("CUDA out of memory") || has_run_out(std::runtime_error(text))) C10_THROW_ERROR(OutOfMemoryError, text);
    throw_last_error();
  }

  std::string label;
  Closure closure;
  decltype(Formula::call) call;
  std::vector<autograd::SavedVariable> inputs;
  // Only during a call.
  at::Tensor upstream;
  autograd::variable_list gradients;
};

namespace {

// Older versions of libtorch count a node's references with a shared_ptr.
template <class Pointer = decltype(autograd::Edge::function), class... Arguments>
auto make_custom_node(Arguments&&... arguments) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<autograd::Node>>) {
    return std::make_shared<CustomNode>(std::forward<Arguments>(arguments)...);
  } else {
    return c10::make_intrusive<CustomNode>(std::forward<Arguments>(arguments)...);
  }
}

}  // namespace

extern "C" {

// It owns the closure, also if it fails.
bool remat_custom_node_attach(const char* name, const at::Tensor* output, const at::Tensor* const* inputs, size_t count,
                              Formula formula) {
  CustomNode::Closure closure(formula.closure, formula.drop);
  return guarded([&] {
    autograd::variable_list tensors;
    for (size_t index = 0; index < count; ++index) tensors.push_back(*inputs[index]);
    // This may make the nodes of views anew, and those must be the older ones.
    autograd::edge_list edges = autograd::collect_next_edges(tensors);
    const auto node = make_custom_node(name, std::move(closure), formula.call);
    node->set_next_edges(std::move(edges));
    for (const at::Tensor& tensor : tensors) node->inputs.emplace_back(tensor, false);
    autograd::set_history(*output, node);
  });
}

bool remat_custom_node_wants(const CustomNode* node, size_t input) {
  return input < node->inputs.size() && node->task_should_compute_output(input);
}

bool remat_custom_node_input(const CustomNode* node, size_t input, at::Tensor* into) {
  return guarded([&] { *into = node->inputs.at(input).unpack(); });
}

void remat_custom_node_upstream(const CustomNode* node, at::Tensor* into) { *into = node->upstream; }

bool remat_custom_node_give(CustomNode* node, size_t input, const at::Tensor* gradient) {
  return guarded([&] { node->gradients.at(input) = *gradient; });
}

}  // extern "C"

}  // namespace remat

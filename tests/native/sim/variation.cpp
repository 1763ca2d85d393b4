#include "variation.h"

#include <ATen/Context.h>

#include <atomic>
#include <map>

#include "tensors.h"

namespace sim {
namespace {

using Names = std::initializer_list<std::string_view>;

// Each takes `self`, `dim`, `index` and then its values.
const Names kIndexed = {"index_add",   "index_copy",     "index_reduce",
                            "scatter_add", "scatter_reduce", "scatter"};
const Names kSumming = {"cumsum", "cumprod", "_logcumsumexp", "nll_loss2d_forward", "put"};
// Deterministic algorithms have another kernel for these alone, and since libtorch 2.6 for cumsum.
const Names kCurable = {"index_add", "index_copy", "scatter_add", "scatter"};
const Names kConvolutions = {"convolution", "_convolution", "convolution_backward"};
constexpr int64_t kKernelsToChooseFrom = 3;

std::atomic<int64_t> launches{0};
std::atomic<int64_t> resets{0};

bool is_among(const c10::OperatorHandle& op, Names names) {
  std::string_view name = op.schema().name();
  name.remove_prefix(std::string_view("aten::").size());
  if (name.ends_with('_')) name.remove_suffix(1);
  return std::ranges::find(names, name) != names.end();
}

bool is_curable(const c10::OperatorHandle& op) {
  return is_among(op, kCurable) || (remat::kHasOrderlyScans && is_among(op, {"cumsum"}));
}

// cuDNN's plan cache: one for each thread, by shapes, and blind to the mode that filled it.
int64_t chosen_kernel(const c10::OperatorHandle& op, const Stack& arguments) {
  thread_local std::map<std::string, int64_t> chosen;
  static auto& benchmarks = *new std::map<std::string, int64_t>;
  std::string key = c10::str(resets.load(), op.schema().name());
  for (const c10::IValue& each : arguments) {
    if (each.isTensor() && each.toTensor().defined()) key += c10::str(each.toTensor().sizes());
  }
  const auto [entry, is_new] = chosen.try_emplace(key, 0);
  if (is_new && at::globalContext().benchmarkCuDNN()) {
    auto held = lock();
    entry->second = benchmarks[key]++ % kKernelsToChooseFrom;
  }
  return entry->second;
}

}  // namespace

Variation Variation::of(const c10::OperatorHandle& op, const Stack& arguments) {
  const at::Context& context = at::globalContext();
  if (is_among(op, kConvolutions)) {
    const bool transposed = arguments[*op.schema().argumentIndexWithName("transposed")].toBool();
    const bool adds_atomically =
        transposed && !context.deterministicCuDNN() && !context.deterministicAlgorithms();
    return {.ulps = adds_atomically ? ++launches % 7 : chosen_kernel(op, arguments)};
  }
  if (context.deterministicAlgorithms() && is_curable(op)) return {};
  if (is_among(op, kIndexed) && arguments[3].isTensor()) return {.rotation = ++launches};
  if (is_among(op, kSumming)) return {.ulps = ++launches % 7};
  return {};
}

void Variation::reorder(Stack& arguments) const {
  if (rotation == 0) return;
  const int64_t dim = arguments[1].toInt();
  const at::Tensor index = arguments[2].toTensor(), values = arguments[3].toTensor();
  if (index.dim() == 0 || values.dim() == 0 || index.numel() == 0) return;
  const int64_t along = index.dim() == 1 ? 0 : dim;
  // A scatter's values may be longer than its index.
  const at::Tensor used = index.dim() == 1 && values.dim() > 1 ? values : values.narrow(dim, 0, index.size(along));
  arguments[2] = index.roll(rotation, along);
  arguments[3] = used.roll(rotation, dim);
}

void Variation::round(Stack& results) const {
  if (ulps == 0 || !results[0].isTensor()) return;
  const at::Tensor& result = results[0].toTensor();
  if (!result.defined() || !result.is_floating_point()) return;
  for (int64_t count = 0; count < ulps; ++count) result.nextafter_(result.mul(2));
}

void restart_orders() {
  launches = 0;
}

void forget_choices() {
  ++resets;
}

}  // namespace sim

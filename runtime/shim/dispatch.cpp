// Shows Rust each operator that a recording thread issues, and runs it when Rust says so.
#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/util/flat_hash_map.h>

#include <exception>

#include "retry.h"
#include "unstable/engine.h"

namespace remat {

// The part of an invocation that Rust reads directly.
struct Operands {
  TensorFacts* inputs;
  size_t input_count;
  const TensorFacts* outputs;
  size_t output_count;
  Stream stream;
  uint64_t sequence;
};
REMAT_LAYOUT(Operands, 56, sequence, 48);

struct Invocation {
  Operands operands;
  const c10::OperatorHandle& op;
  c10::DispatchKeySet keys;
  torch::jit::Stack& stack;
  size_t base;
  c10::SmallVector<at::Tensor, 6> tensors;
  c10::SmallVector<TensorFacts, 6> inputs;
  c10::SmallVector<TensorFacts, 4> outputs;
  std::exception_ptr failure;
  // There while any budget is.
  std::optional<Retry> retry;

  // As an aggregate, it would first fill the lists' inline room with zeros.
  Invocation(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack)
      : operands{}, op(op), keys(keys), stack(stack), base(stack.size() - op.schema().arguments().size()) {}

  // The arguments before the operator has run, and its results afterwards.
  c10::ArrayRef<c10::IValue> values() const { return c10::ArrayRef(stack).slice(base); }
};

struct ArgumentFacts {
  const char* name;
  bool is_written;
  bool is_generator;
};
REMAT_LAYOUT(ArgumentFacts, 16, is_generator, 9);

struct SchemaFacts {
  const char* name;
  const char* overload;
  size_t argument_count;
  // Results that are tensors or lists of them, and those of them that alias an argument.
  size_t tensor_results, aliased_results;
  bool core, pointwise, reduction, seeded, dynamic_shape, inplace_view, maybe_mutating;
};
REMAT_LAYOUT(SchemaFacts, 48, maybe_mutating, 46);

namespace {

const void* description_of(const c10::OperatorHandle& op) {
  auto& known = per_thread<ska::flat_hash_map<c10::OperatorHandle, const void*>>();
  const auto found = known.find(op);
  return found != known.end() ? found->second : known.emplace(op, handlers.describe(&op)).first->second;
}

// "cuda" means the current device, which may be another in a replay.
c10::Device with_index(c10::Device device) {
  if (device.has_index() || device.is_cpu() || device.is_meta()) return device;
  // If there is no such device, the kernel says so.
  guarded([&] { device = c10::impl::getDeviceGuardImpl(device.type())->getDevice(); });
  return device;
}

}  // namespace

void record(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  c10::impl::ExcludeDispatchKeyGuard not_again(record_key());
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, record_key());
  // Where Python's key lies below the recorder's, a mode would decide what this operator does, and not in a replay.
  if (below.has(c10::DispatchKey::Python)) return op.redispatchBoxed(below, stack);
  Invocation call(op, below, *stack);

  std::optional<c10::Device> device;
  bool is_traced = below.has_backend(c10::BackendComponent::MetaBit);
  const auto arguments = call.values();
  for (size_t index = 0; index < arguments.size(); ++index) {
    if (arguments[index].isDevice()) (*stack)[call.base + index] = *(device = with_index(arguments[index].toDevice()));
    for_each_tensor(arguments[index], [&](const at::Tensor& tensor, int32_t) {
      if ((is_traced |= is_abstract(*tensor.unsafeGetTensorImpl()))) return;
      const auto add = [&](const at::Tensor& part) {
        call.tensors.push_back(part);
        call.inputs.push_back(facts_of(*part.unsafeGetTensorImpl(), index));
        call.inputs.back().is_part = !part.is_same(tensor);
      };
      has_parts(*tensor.unsafeGetTensorImpl()) ? for_each_part(*tensor.unsafeGetTensorImpl(), add) : add(tensor);
      if (!device && !tensor.is_cpu()) device = tensor.device();
    });
  }
  // It makes no value, and the watch sees any write.
  if (is_traced || (device && device->is_meta())) return op.redispatchBoxed(below, stack);
  call.operands.inputs = call.inputs.data();
  call.operands.input_count = call.inputs.size();
  call.operands.stream.device = Device::of(device.value_or(at::kCPU));
  call.operands.sequence = at::sequence_number::peek();

  const bool recorded = handlers.record(description_of(op), &call);
  if (call.failure) std::rethrow_exception(call.failure);
  if (!recorded) throw_last_error();
}

namespace {

void run(Invocation& call, Call* captured, const Randomness* randomness) {
  std::unique_ptr<Draw> draw;
  const c10::Device device = call.operands.stream.device.get();
  const auto once = [&] {
    if (randomness != nullptr) {
      draw = Draw::record(call.op, call.keys, call.stack, *randomness, device);
    } else {
      call.op.redispatchBoxed(call.keys, &call.stack);
    }
  };
  {
    Mute mute(call.op, call.inputs);
    call.retry ? run_with_retries(*call.retry, call.stack, call.base, device, once) : once();
  }
  // Asked only now: a device may start up with its first operator.
  call.operands.stream = current_stream(device);
  for (const c10::IValue& result : call.values()) {
    for_each_tensor(result, [&](const at::Tensor& tensor, int32_t) {
      call.outputs.push_back(facts_of(*tensor.unsafeGetTensorImpl(), 0));
    });
  }
  call.operands.outputs = call.outputs.data();
  call.operands.output_count = call.outputs.size();
  if (captured != nullptr) captured->note_results(call.values(), std::move(draw));
}

bool holds_tensors(const c10::TypePtr& type) {
  const auto inner = type->containedTypes();
  return type->kind() == c10::TypeKind::TensorType || std::any_of(inner.begin(), inner.end(), holds_tensors);
}

}  // namespace

extern "C" {

void remat_schema_facts(const c10::OperatorHandle* op, SchemaFacts* facts) {
  const c10::FunctionSchema& schema = op->schema();
  *facts = {schema.name().c_str(), schema.overload_name().c_str(), schema.arguments().size()};
  for (const c10::Argument& result : schema.returns()) {
    if (!holds_tensors(result.type())) continue;
    ++facts->tensor_results;
    facts->aliased_results += result.alias_info() != nullptr;
  }
  facts->core = op->hasTag(at::Tag::core);
  facts->pointwise = op->hasTag(at::Tag::pointwise);
  facts->reduction = is_tagged_reduction(*op);
  facts->seeded = op->hasTag(at::Tag::nondeterministic_seeded);
  facts->dynamic_shape = op->hasTag(at::Tag::dynamic_output_shape);
  facts->inplace_view = op->hasTag(at::Tag::inplace_view);
  facts->maybe_mutating = is_tagged_maybe_mutating(*op);
}

void remat_argument_facts(const c10::OperatorHandle* op, size_t index, ArgumentFacts* facts) {
  const c10::Argument& argument = op->schema().arguments()[index];
  const auto* optional = argument.type()->castRaw<c10::OptionalType>();
  const auto& type = optional != nullptr ? optional->getElementType() : argument.type();
  *facts = {argument.name().c_str(), argument.alias_info() != nullptr && argument.alias_info()->isWrite(),
            type->kind() == c10::TypeKind::GeneratorType};
}

// The handle lives as long as the process.
const c10::OperatorHandle* remat_operator_find(const char* name, const char* overload) {
  const auto op = c10::Dispatcher::singleton().findSchema({name, overload});
  return op ? new c10::OperatorHandle(*op) : nullptr;
}

bool remat_operator_runs_on(const c10::OperatorHandle* op, Device device) {
  return op->hasKernelForDispatchKey(c10::computeDispatchKey(at::kFloat, at::kStrided, device.get()));
}

struct Determinism {
  bool algorithms, scans, convolutions, is_single_threaded;
};
REMAT_LAYOUT(Determinism, 4, is_single_threaded, 3);

uint64_t remat_thread_count() { return at::get_num_threads(); }
bool remat_is_inside_parallel_loop() { return at::in_parallel_region(); }

Determinism remat_determinism() {
  const at::Context& context = at::globalContext();
  const bool algorithms = context.deterministicAlgorithms();
  return {algorithms, algorithms && kHasOrderlyScans, context.deterministicCuDNN(), at::get_num_threads() == 1};
}

// A number, a flag, or the product of a list of integers; NaN for anything else.
double remat_invocation_number(const Invocation* call, size_t argument) {
  const auto arguments = call->values();
  if (argument >= arguments.size()) return NAN;
  const c10::IValue& value = arguments[argument];
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return static_cast<double>(value.toInt());
  if (value.isIntList()) return static_cast<double>(c10::multiply_integers(value.toDimVector()));
  return value.isDouble() ? value.toDouble() : NAN;
}

bool remat_invocation_is_parameter(const Invocation* call, size_t input) { return is_parameter(call->tensors[input]); }
bool remat_invocation_requires_grad(const Invocation* call, size_t input) { return call->tensors[input].requires_grad(); }

bool remat_invocation_awaits_gradient(const Invocation* call, size_t input) {
  const at::Tensor& tensor = call->tensors[input];
  const bool is_own = tensor.is_leaf() || !tensor.is_view();
  const at::Tensor weight = is_own ? tensor : at::Tensor(tensor._base());
  return weight.is_leaf() && !weight.grad().defined();
}

void remat_invocation_set_retry(Invocation* call, Retry retry) { call->retry = retry; }

// Runs the operator. If it throws, the exception goes on once Rust has returned.
bool remat_invocation_run(Invocation* call, Call** captured, const Randomness* randomness) {
  try {
    c10::intrusive_ptr<Call> capture;
    if (captured != nullptr) {
      capture = c10::make_intrusive<Call>(call->op, call->keys, call->values(), call->operands.stream.device.get());
    }
    run(*call, capture.get(), randomness);
    if (captured != nullptr) *captured = capture.release();
    return true;
  } catch (...) {
    call->failure = std::current_exception();
    return false;
  }
}

// Describes an input again, after an operator that may have resized it.
void remat_invocation_input(const Invocation* call, size_t input, TensorFacts* facts) {
  *facts = facts_of(*call->tensors[input].unsafeGetTensorImpl(), call->inputs[input].argument);
}

}  // extern "C"

}  // namespace remat

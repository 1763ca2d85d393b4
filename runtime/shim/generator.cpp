// Random operators. Generators are shared between threads, so a call draws from a private one.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>

#include <mutex>

#include "call.h"
#include "unstable/generator_mutex.h"

namespace remat {

namespace {

struct ReusedGenerator {
  at::Generator generator = at::detail::createCPUGenerator();
};

// A generator that no other thread uses, in the given state. Making one for the CPU is slow.
at::Generator private_generator(const GeneratorState& state) {
  if (state.clone.defined()) return state.clone.clone();
  at::Generator& reused = per_thread<ReusedGenerator>().generator;
  // A write by a random kernel can set off a replay.
  if (reused.getIntrusivePtr().use_count() > 1) reused = at::detail::createCPUGenerator();
  state.restore(reused);
  return reused;
}

// Runs the overload that takes a generator in place of `op`, whose arguments are on the stack.
void run_with(const at::Generator& generator, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
              torch::jit::Stack& stack, Randomness randomness) {
  const auto entry = stack.end() - op.schema().arguments().size() + randomness.argument;
  if (randomness.is_fused_dropout) {
    *std::prev(entry) = 1 - std::prev(entry)->toDouble();
    *entry = generator;
  } else if (*randomness.overload == op) {
    *entry = generator;
  } else {
    stack.insert(entry, generator);
  }
  randomness.overload->redispatchBoxed(keys, &stack);
  if (randomness.is_fused_dropout) {
    const at::Tensor bytes = stack.back().toTensor();
    Geometry mask(*bytes.unsafeGetTensorImpl());
    mask.dtype = caffe2::TypeMeta::Make<bool>();
    stack.back() = mask.over(bytes.storage());
  }
}

at::Generator generator_of(const c10::OperatorHandle& op, const torch::jit::Stack& stack, Randomness randomness,
                           c10::Device device) {
  if (*randomness.overload == op) {
    const c10::IValue& given = *(stack.end() - op.schema().arguments().size() + randomness.argument);
    if (given.isGenerator() && given.toGenerator().defined()) return given.toGenerator();
  }
  return at::globalContext().defaultGenerator(device);
}

}  // namespace

GeneratorState::GeneratorState(const at::Generator& generator) {
  if (!generator.device().is_cpu()) {
    clone = generator.clone();
    return;
  }
  auto* from = generator.get<at::CPUGeneratorImpl>();
  cpu.reset(new Cpu{from->engine(), from->next_float_normal_sample(), from->next_double_normal_sample()});
}

void GeneratorState::restore(at::Generator generator) const {
  if (!cpu) {
    Unobserved unobserved;
    generator.set_state(clone.get_state());
    return;
  }
  auto* to = generator.get<at::CPUGeneratorImpl>();
  to->set_engine(cpu->engine);
  to->set_next_float_normal_sample(cpu->spare_float);
  to->set_next_double_normal_sample(cpu->spare_double);
}

bool GeneratorState::operator==(const GeneratorState& other) const {
  if (!cpu) {
    Unobserved unobserved;
    return clone.get_state().equal(other.clone.get_state());
  }
  const at::mt19937_data_pod ours = cpu->engine.data(), theirs = other.cpu->engine.data();
  return ours.next_ == theirs.next_ && ours.state_ == theirs.state_ && cpu->spare_float == other.cpu->spare_float &&
         cpu->spare_double == other.cpu->spare_double;
}

std::unique_ptr<Draw> Draw::record(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                   torch::jit::Stack& stack, Randomness randomness, c10::Device device) {
  at::Generator shared = generator_of(op, stack, randomness, device);
  // Held throughout, as the kernel itself would, so that no other thread gets the same numbers.
  std::lock_guard lock(shared.mutex());
  auto draw = std::make_unique<Draw>(randomness, GeneratorState(shared));
  const at::Generator alias = alias_of(shared);
  const at::Generator own = alias.defined() ? alias : private_generator(draw->before_);
  const auto publish = c10::make_scope_exit([&] {
    guarded([&] { alias.defined() ? shared.graphsafe_set_state(alias) : GeneratorState(own).restore(shared); });
  });
  run_with(own, op, keys, stack, randomness);
  return draw;
}

void Draw::replay(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) const {
  run_with(private_generator(before_), op, keys, stack, randomness_);
}

}  // namespace remat

// Random operators. Generators are shared between threads, so a call draws from a private one.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>

#include <mutex>

#include "call.h"

namespace remat {

namespace {

// A generator that no other thread uses, in the given state. Making one for the CPU is slow.
at::Generator private_generator(const GeneratorState& state) {
  if (state.clone.defined()) return state.clone.clone();
  thread_local const at::Generator reused = at::detail::createCPUGenerator();
  state.restore(reused);
  return reused;
}

GeneratorState locked_state(at::Generator generator) {
  std::lock_guard lock(generator.mutex());
  return GeneratorState(generator);
}

std::string locked_bytes(at::Generator generator) {
  std::lock_guard lock(generator.mutex());
  Unobserved unobserved;
  const at::Tensor state = generator.get_state();
  return {static_cast<const char*>(state.const_data_ptr()), state.nbytes()};
}

void locked_restore(at::Generator generator, const GeneratorState& state) {
  std::lock_guard lock(generator.mutex());
  state.restore(generator);
}

// The stack's entry for the generator, inserted if only the sibling overload has one.
c10::IValue& generator_entry(const c10::OperatorHandle& op, torch::jit::Stack& stack, Randomness randomness) {
  const auto entry = stack.end() - op.schema().arguments().size() + randomness.argument;
  return *randomness.overload == op ? *entry : *stack.insert(entry, c10::IValue());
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

std::unique_ptr<Draw> Draw::record(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                   torch::jit::Stack& stack, Randomness randomness, c10::Device device) {
  auto draw = std::make_unique<Draw>();
  draw->randomness_ = randomness;
  if (randomness.overload == nullptr) {
    draw->shared_ = at::globalContext().defaultGenerator(device);
    draw->before_ = locked_state(draw->shared_);
    op.redispatchBoxed(keys, &stack);
    draw->after_ = locked_bytes(draw->shared_);
    return draw;
  }
  c10::IValue& entry = generator_entry(op, stack, randomness);
  const bool given = entry.isGenerator() && entry.toGenerator().defined();
  at::Generator shared = given ? entry.toGenerator() : at::globalContext().defaultGenerator(device);
  // Held throughout, as the kernel itself would, so that no other thread gets the same numbers.
  std::lock_guard lock(shared.mutex());
  draw->before_ = GeneratorState(shared);
  const at::Generator own = private_generator(draw->before_);
  const auto publish = c10::make_scope_exit([&] { guarded([&] { GeneratorState(own).restore(shared); }); });
  entry = own;
  randomness.overload->redispatchBoxed(keys, &stack);
  return draw;
}

void Draw::replay(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) const {
  if (randomness_.overload != nullptr) {
    generator_entry(op, stack, randomness_) = private_generator(before_);
    randomness_.overload->redispatchBoxed(keys, &stack);
    return;
  }
  const GeneratorState present = locked_state(shared_);
  const auto restore = c10::make_scope_exit([&] { guarded([&] { locked_restore(shared_, present); }); });
  locked_restore(shared_, before_);
  op.redispatchBoxed(keys, &stack);
  TORCH_CHECK(locked_bytes(shared_) == after_,
              "another thread drew from the device's random generator at the same time; "
              "put this operator in #[exclude]");
}

}  // namespace remat

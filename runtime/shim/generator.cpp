// Random operators. Generators are shared between threads, so a call draws from a private clone.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/ops/equal.h>
#include <c10/util/ScopeExit.h>

#include <mutex>

#include "call.h"

namespace remat {

namespace {

// The caller holds the lock of whichever generator is shared.
void copy_state(at::Generator& target, const at::Generator& source) {
  if (target.device().is_cpu()) {
    auto *to = target.get<at::CPUGeneratorImpl>(), *from = source.get<at::CPUGeneratorImpl>();
    to->set_engine(from->engine());
    to->set_next_float_normal_sample(from->next_float_normal_sample());
    to->set_next_double_normal_sample(from->next_double_normal_sample());
  } else {
    Unobserved unobserved;
    target.set_state(source.get_state());
  }
}

at::Generator locked_clone(at::Generator generator) {
  std::lock_guard lock(generator.mutex());
  return generator.clone();
}

void locked_copy_state(at::Generator target, const at::Generator& source) {
  std::lock_guard lock(target.mutex());
  copy_state(target, source);
}

// The stack's entry for the generator, inserted if only the sibling overload has one.
c10::IValue& generator_entry(const c10::OperatorHandle& op, torch::jit::Stack& stack, Randomness randomness) {
  const auto entry = stack.end() - op.schema().arguments().size() + randomness.argument;
  return *randomness.overload == op ? *entry : *stack.insert(entry, c10::IValue());
}

}  // namespace

std::unique_ptr<Draw> Draw::record(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                   torch::jit::Stack& stack, Randomness randomness, c10::Device device) {
  auto draw = std::make_unique<Draw>();
  draw->randomness_ = randomness;
  if (randomness.overload == nullptr) {
    draw->shared_ = at::globalContext().defaultGenerator(device);
    draw->before_ = locked_clone(draw->shared_);
    op.redispatchBoxed(keys, &stack);
    draw->after_ = locked_clone(draw->shared_);
    return draw;
  }
  c10::IValue& entry = generator_entry(op, stack, randomness);
  const bool given = entry.isGenerator() && entry.toGenerator().defined();
  at::Generator shared = given ? entry.toGenerator() : at::globalContext().defaultGenerator(device);
  // Held throughout, as the kernel itself would, so that no other thread gets the same numbers.
  std::lock_guard lock(shared.mutex());
  draw->before_ = shared.clone();
  const at::Generator own = shared.clone();
  const auto publish = c10::make_scope_exit([&] { guarded([&] { copy_state(shared, own); }); });
  entry = own;
  randomness.overload->redispatchBoxed(keys, &stack);
  return draw;
}

void Draw::replay(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) const {
  if (randomness_.overload != nullptr) {
    generator_entry(op, stack, randomness_) = before_.clone();
    randomness_.overload->redispatchBoxed(keys, &stack);
    return;
  }
  const at::Generator present = locked_clone(shared_);
  const auto restore = c10::make_scope_exit([&] { guarded([&] { locked_copy_state(shared_, present); }); });
  locked_copy_state(shared_, before_);
  op.redispatchBoxed(keys, &stack);
  Unobserved unobserved;
  TORCH_CHECK(at::equal(locked_clone(shared_).get_state(), after_.get_state()),
              "another thread drew from the device's random generator at the same time; "
              "put this operator in #[exclude]");
}

}  // namespace remat

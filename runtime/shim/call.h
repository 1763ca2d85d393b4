// One recorded operator call: all that is needed to run it again, except its inputs' storages.
#pragma once

#include <ATen/core/MT19937RNGEngine.h>

#include <span>

#include "settings.h"
#include "unstable/sparse.h"

namespace remat {

// How an operator gets its random numbers. Rust works it out from the schema.
struct Randomness {
  // The overload that takes a generator: the operator itself, or a sibling.
  const c10::OperatorHandle* overload;
  uint32_t argument;
  // The sibling takes the share to keep, not to drop, and returns its mask as bytes.
  bool is_fused_dropout;
};
REMAT_LAYOUT(Randomness, 16, is_fused_dropout, 12);

// Where a generator is in its sequence. For either method, the caller locks a shared generator.
struct GeneratorState {
  struct Cpu {
    at::mt19937 engine;
    std::optional<float> spare_float;
    std::optional<double> spare_double;
  };
  std::unique_ptr<Cpu> cpu;
  // On any other device.
  at::Generator clone;

  explicit GeneratorState(const at::Generator& generator);
  void restore(at::Generator generator) const;
  bool operator==(const GeneratorState& other) const;
};

// The generator that a call drew from, as it was before.
class Draw {
 public:
  Draw(Randomness randomness, GeneratorState before) : randomness_(randomness), before_(std::move(before)) {}
  // Runs the operator on the stack, noting the generator's state.
  static std::unique_ptr<Draw> record(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                                      torch::jit::Stack& stack, Randomness randomness, c10::Device device);
  void replay(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack& stack) const;

 private:
  Randomness randomness_;
  GeneratorState before_;
};

// Is shown each input of a replay once it has run, and then each result.
struct Inspector {
  void* context;
  void (*visit)(void* context, bool is_result, size_t index, const TensorFacts*);
};
REMAT_LAYOUT(Inspector, 16, visit, 8);

class Call : public c10::intrusive_ptr_target {
 public:
  Call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, c10::ArrayRef<c10::IValue> arguments,
       c10::Device device);
  void note_results(c10::ArrayRef<c10::IValue> results, std::unique_ptr<Draw> draw);
  // A null input stands for a tensor of which the operator reads only the geometry.
  void replay(const Placed* inputs, std::span<StorageImpl*> outputs, const Inspector* inspector) const;
  size_t input_count() const { return inputs_.size(); }
  const Settings* settings() const { return ambient_.settings; }

 private:
  struct Input {
    Geometry geometry;
    uint16_t argument;
    bool requires_grad;
    bool is_part = false;
    int32_t element;
    // On the last part of a sparse tensor.
    std::unique_ptr<Assembly> assembly;

    Input(const c10::TensorImpl& tensor, size_t argument, bool requires_grad, int32_t element)
        : geometry(tensor), argument(argument), requires_grad(requires_grad), element(element) {}
  };

  c10::OperatorHandle op_;
  c10::DispatchKeySet keys_;
  c10::DeviceType device_;
  Ambient ambient_;
  c10::SmallVector<c10::IValue, 4> arguments_;
  c10::SmallVector<Input, 2> inputs_;
  std::unique_ptr<Draw> draw_;
  uint64_t result_geometry_ = 0;
};

}  // namespace remat

#include "retry.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>

#include "unstable/generator_mutex.h"
#include "unstable/out_of_memory.h"

namespace remat {

namespace {

// If this thread's latest allocation under a budget has failed, its size.
thread_local size_t refused_bytes = 0;

class Snapshot {
 public:
  Snapshot(Retry retry, c10::ArrayRef<c10::IValue> arguments) {
    Unobserved unobserved;
    for (size_t index = 0; index < std::min<size_t>(arguments.size(), 64); ++index) {
      if ((retry.written >> index & 1) == 0) continue;
      for_each_tensor(arguments[index], [&](const at::Tensor& tensor, int32_t) {
        targets_.push_back({tensor, at::DimVector(tensor.sizes()), at::DimVector(tensor.strides()), tensor.storage_offset(),
                            retry.writes_early ? tensor.clone() : at::Tensor()});
      });
    }
  }

  void restore() {
    Unobserved unobserved;
    for (auto& [tensor, sizes, strides, offset, copy] : targets_) {
      // A resize sets the new shape before it allocates, and a second one would find nothing to do.
      if (!tensor.sizes().equals(sizes) || !tensor.strides().equals(strides)) {
        tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
      }
      if (copy.defined()) tensor.copy_(copy);
    }
  }

 private:
  struct Target {
    at::Tensor tensor;
    at::DimVector sizes, strides;
    int64_t offset;
    at::Tensor copy;
  };

  c10::SmallVector<Target, 2> targets_;
};

// No other thread draws during a try, so one that runs out can put its numbers back for the next.
void run_random(c10::ArrayRef<c10::IValue> arguments, c10::Device device, c10::function_ref<void()> run) {
  const auto given = std::ranges::find_if(arguments, [](const c10::IValue& it) { return it.isGenerator() && it.toGenerator().defined(); });
  at::Generator generator = given != arguments.end() ? given->toGenerator() : at::globalContext().defaultGenerator(device);
  const ReentrantHold hold(generator.mutex());
  const GeneratorState before(generator);
  try {
    run();
  } catch (const std::exception& error) {
    // Setting a CUDA generator's state makes cuDNN seed its dropout again, so it is done only if need be.
    if (has_run_out(error) && before != GeneratorState(generator)) before.restore(generator);
    throw;
  }
}

// A copy between devices may have run out on its source's.
std::array<Device, 2> devices_of(c10::Device device, c10::ArrayRef<c10::IValue> arguments) {
  c10::Device source = device;
  for (const c10::IValue& argument : arguments) {
    for_each_tensor(argument, [&](const at::Tensor& tensor, int32_t) {
      if (!tensor.is_cpu() && tensor.device() != device) source = tensor.device();
    });
  }
  return {Device::of(device), Device::of(source)};
}

// Returns if there is room for another try. Otherwise it throws the error that is being handled.
void make_room(std::exception& error, const std::array<Device, 2>& devices, Tries& tries) {
  note_error(error);
  const std::string cause = last_error();
  if (handlers.out_of_memory(devices, tries)) return;
  auto* own = dynamic_cast<c10::Error*>(&error);
  // The CPU's allocator throws a plain error, and Python knows a lack of memory only by its type.
  if (is_in_python && last_error() != cause && !dynamic_cast<c10::OutOfMemoryError*>(own)) throw_last_error();
  if (last_error() == cause) throw;
  const size_t note = last_error().starts_with(cause) ? last_error().find("remat:", cause.size()) : std::string::npos;
  TORCH_CHECK_WITH(OutOfMemoryError, own != nullptr && note != std::string::npos, last_error());
  own->add_context(last_error().substr(note));
  throw;
}

void run_once(c10::Device device, c10::function_ref<void()> run) {
  try {
    run();
  } catch (const std::exception& error) {
    if (has_run_out(error)) handlers.ran_out_for_good(Device::of(device));
    throw;
  }
}

}  // namespace

c10::DataPtr allocate_with_retries(c10::Device device, size_t bytes, c10::function_ref<c10::DataPtr()> allocate) {
  for (Tries tries;;) {
    try {
      refused_bytes = 0;
      return allocate();
    } catch (std::exception& error) {
      refused_bytes = bytes;
      // Making room may need the GIL, which the thread that waits for a parallel loop may have.
      if (WholeTry::is_running() || at::in_parallel_region()) throw;
      make_room(error, {Device::of(device), Device::of(device)}, tries);
    }
  }
}

extern "C" uint64_t remat_refused_bytes() { return refused_bytes; }

void run_with_retries(Retry retry, torch::jit::Stack& stack, size_t base, c10::Device device,
                      c10::function_ref<void()> run) {
  if (!retry.is_allowed || (retry.is_random && !ReentrantHold::kIsPossible)) return run_once(device, run);
  // A kernel may move its arguments off the stack.
  const c10::SmallVector<c10::IValue, 6> arguments(stack.begin() + base, stack.end());
  std::optional<Snapshot> snapshot;
  for (Tries tries;;) {
    try {
      const WholeTry whole;
      if (snapshot) {
        snapshot->restore();
      } else {
        snapshot.emplace(retry, arguments);
      }
      return retry.is_random ? run_random(arguments, device, run) : run();
    } catch (std::exception& error) {
      make_room(error, devices_of(device, arguments), tries);
    }
    stack.resize(base);
    stack.insert(stack.end(), arguments.begin(), arguments.end());
  }
}

}  // namespace remat

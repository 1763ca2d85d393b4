// Turns a CPU kernel into deferred work on a stream.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace sim {

using Stack = torch::jit::Stack;

// Replaces the arguments in `stack`, all on the CPU, by the results. `random` is defined for
// operators that draw random numbers.
using HostKernel = void (*)(const c10::OperatorHandle& op, Stack& stack,
                            const at::Generator& random);

// The operator's own CPU kernel.
void cpu_kernel(const c10::OperatorHandle& op, Stack& stack, const at::Generator& random);

// Returns the operator's results at once, and queues `kernel` to fill them.
//
// The kernel is first rehearsed on zeros, which gives the results' geometry and raises errors in
// the arguments at the call, as CUDA does. If the geometry depends on the data, or the kernel
// refuses zeros, the stream is run dry and the rehearsal is on a copy of the real data.
void launch(const c10::OperatorHandle& op, Stack& stack, HostKernel kernel);

// `target.copy_(source, non_blocking)`, where at least one of them is on the device.
void launch_copy(const at::Tensor& target, const at::Tensor& source, bool non_blocking);

}  // namespace sim

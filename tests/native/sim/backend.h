// What libtorch asks of a backend besides kernels: a device guard, hooks and generators.
#pragma once

#include <ATen/core/Generator.h>

namespace sim {

// Makes `PrivateUse1` the process's accelerator, under the name "sim".
void register_backend();

// Advances `generator`, or else the default one of `device`, and returns the seed for one kernel.
// As on CUDA, the state moves when a kernel is issued and not when it runs.
uint64_t draw_seed(const std::optional<at::Generator>& generator, c10::DeviceIndex device);

}  // namespace sim

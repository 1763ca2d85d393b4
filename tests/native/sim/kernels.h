// The simulated device's kernel table.
#pragma once

namespace sim {

void register_kernels();

}  // namespace sim

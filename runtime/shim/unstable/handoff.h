// Lets autograd's threads hand a job to the thread that waits in backward.
#pragma once

#include <torch/csrc/autograd/graph_task.h>

#include "../shim.h"

namespace remat {

// While it lives, this thread is waiting for `task`, and other threads can give it jobs.
class TakesHandoffs {
 public:
  explicit TakesHandoffs(torch::autograd::GraphTask& task);
  ~TakesHandoffs();

 private:
  torch::autograd::GraphTask* outer_;
};

}  // namespace remat

// The capture of one graph at a time. Nothing is kept of its work: what matters is which calls spoil it.
// The rules are those under "Prohibited and Unhandled Operations" in CUDA's programming guide.
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "stand_in.h"

namespace stand_in {
namespace {

struct Capture {
  cudaStream_t origin;
  cudaStreamCaptureMode mode;
  unsigned long long id;
  // Those that have waited for one of its events, and those of them that it has not waited for since.
  std::set<cudaStream_t> streams, unjoined;
  std::map<cudaEvent_t, cudaStream_t> events;
  bool is_spoilt = false;
};

auto& current = *new std::optional<Capture>;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
// Stands for each graph and executable.
char graph;

bool is_captured(cudaStream_t stream) { return current && current->streams.contains(stream); }
bool is_captured(cudaEvent_t event) { return current && current->events.contains(event); }

cudaError_t spoil(cudaError_t error) {
  current->is_spoilt = true;
  return fail(error);
}

}  // namespace

cudaError_t capture::record(cudaEvent_t event, cudaStream_t stream) {
  if (is_captured(stream)) {
    current->events[event] = stream;
  } else if (current) {
    current->events.erase(event);
  }
  return cudaSuccess;
}

cudaError_t capture::wait(cudaStream_t stream, cudaEvent_t event) {
  if (!is_captured(event)) return is_captured(stream) ? spoil(cudaErrorStreamCaptureIsolation) : cudaSuccess;
  if (stream == nullptr) return spoil(cudaErrorStreamCaptureImplicit);
  current->unjoined.erase(current->events[event]);
  current->streams.insert(stream);
  if (stream != current->origin) current->unjoined.insert(stream);
  return cudaSuccess;
}

cudaError_t capture::observe(cudaEvent_t event) {
  return is_captured(event) ? spoil(cudaErrorCapturedEvent) : unsafe_call();
}

cudaError_t capture::observe(cudaStream_t stream) {
  return is_captured(stream) ? spoil(cudaErrorStreamCaptureUnsupported) : unsafe_call();
}

cudaError_t capture::unsafe_call() {
  const bool is_allowed =
      !current || current->mode == cudaStreamCaptureModeRelaxed || thread_mode == cudaStreamCaptureModeRelaxed;
  return is_allowed ? cudaSuccess : spoil(cudaErrorStreamCaptureUnsupported);
}

extern "C" {

int cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) { return std::swap(*mode, thread_mode), 0; }

int cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  auto held = lock();
  static unsigned long long count = 0;
  if (current || stream == nullptr) return fail(cudaErrorStreamCaptureUnsupported);
  current = Capture{stream, mode, ++count, {stream}, {}, {}};
  return 0;
}

int cudaStreamEndCapture(cudaStream_t stream, void** result) {
  auto held = lock();
  if (!current || current->origin != stream) return fail(cudaErrorStreamCaptureUnmatched);
  const Capture ended = *std::exchange(current, std::nullopt);
  if (ended.is_spoilt) return fail(cudaErrorStreamCaptureInvalidated);
  if (!ended.unjoined.empty()) return fail(cudaErrorStreamCaptureUnjoined);
  return *result = &graph, 0;
}

int cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                             void** result) {
  auto held = lock();
  if (!is_captured(stream)) return *status = cudaStreamCaptureStatusNone, 0;
  *status = current->is_spoilt ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  if (id != nullptr) *id = current->id;
  if (result != nullptr) *result = &graph;
  return 0;
}

int cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr);
}

// libtorch warns of a graph with no nodes.
int cudaGraphGetNodes(void*, void*, size_t* count) { return *count = 1, 0; }
int cudaGraphInstantiate(void** executable) { return *executable = &graph, 0; }
int cudaGraphInstantiateWithFlags(void** executable) { return *executable = &graph, 0; }
int cudaGraphDestroy() { return 0; }
int cudaGraphExecDestroy() { return 0; }

int cudaGraphLaunch(void*, cudaStream_t stream) {
  auto held = lock();
  trace("kernel", "graph", stream);
  return 0;
}

}  // extern "C"

}  // namespace stand_in

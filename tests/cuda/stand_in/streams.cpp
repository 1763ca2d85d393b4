// Streams and events. All work is done as soon as it is issued.
#include <map>

#include "stand_in.h"

struct CUstream_st {
  int device;
};

namespace stand_in {

// When each event was last recorded.
static auto& times = *new std::map<cudaEvent_t, double>;

int device_of(cudaStream_t stream) {
  const bool is_null = stream == nullptr || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
  return is_null ? current_device : stream->device;
}

extern "C" {

int cudaDeviceGetStreamPriorityRange(int* least, int* most) { return *least = 0, *most = -5, 0; }
int cudaStreamCreateWithPriority(cudaStream_t* stream) { return *stream = new CUstream_st{current_device}, 0; }

// No handle is used twice, so that a trace tells events apart.
int cudaEventCreateWithFlags(uintptr_t* event) {
  static std::atomic<uintptr_t> count;
  return *event = ++count, 0;
}

int cudaEventDestroy(cudaEvent_t event) {
  auto held = lock();
  return times.erase(event), 0;
}

int cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  auto held = lock();
  trace("record", "event", stream, {{"event", event}});
  times[event] = seconds;
  return capture::record(event, stream);
}

int cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream) { return cudaEventRecord(event, stream); }

int cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event) {
  auto held = lock();
  trace("wait", "event", stream, {{"event", event}});
  return capture::wait(stream, event);
}

int cudaEventQuery(cudaEvent_t event) {
  auto held = lock();
  return capture::observe(event);
}

int cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  auto held = lock();
  *milliseconds = 1e3 * (times[end] - times[start]);
  return capture::observe(end);
}

int cudaStreamQuery(cudaStream_t stream) {
  auto held = lock();
  return capture::observe(stream);
}

int cudaEventSynchronize(cudaEvent_t event) {
  auto held = lock();
  trace("synchronize", "event", nullptr, {{"event", event}});
  return capture::observe(event);
}

int cudaStreamSynchronize(cudaStream_t stream) {
  auto held = lock();
  trace("synchronize", "stream", stream);
  return capture::observe(stream);
}

int cudaDeviceSynchronize() {
  auto held = lock();
  trace("synchronize", "device", nullptr);
  return capture::unsafe_call();
}

}  // extern "C"

}  // namespace stand_in

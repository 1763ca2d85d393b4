// The calls that a test has asked to see, as one JSON object a line.
#include <utility>

#include "stand_in.h"

namespace stand_in {
namespace {

bool is_tracing = false;
auto& lines = *new std::string;

}  // namespace

void trace(std::string_view kind, std::string_view name, cudaStream_t stream,
           std::initializer_list<Detail> details) {
  if (!is_tracing) return;
  lines.append(R"({"kind":")").append(kind).append(R"(","name":")").append(name);
  lines += R"(","stream":[)" + std::to_string(device_of(stream)) + "," +
           std::to_string(reinterpret_cast<uintptr_t>(stream)) + "]";
  for (const auto& [key, value] : details) {
    lines += std::string(",\"") + key + "\":" + std::to_string(value);
  }
  lines += "}\n";
}

extern "C" {

void stand_in_start_trace() {
  auto held = lock();
  lines.clear();
  is_tracing = true;
}

// The text lasts until the next trace starts.
const char* stand_in_end_trace() {
  auto held = lock();
  is_tracing = false;
  return lines.c_str();
}

}  // extern "C"

}  // namespace stand_in

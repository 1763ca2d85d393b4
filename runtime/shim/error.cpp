// Carries an error through Rust, where it is a text, with a mark if memory has run out.
#include "shim.h"
#include "unstable/out_of_memory.h"

namespace remat {

namespace {

// Its twin is in src/sys/status.rs.
constexpr std::string_view kOutOfMemory = "[out of memory]";

}  // namespace

void note_error(const std::exception& error) {
  const bool is_memory = has_run_out(error);
  if (is_memory) note_explained(error);
  std::string& text = last_error() = message_of(error);
  // Only this function gives the mark.
  for (size_t at; (at = text.find(kOutOfMemory)) != text.npos;) {
    text[at] = '(';
    text[at + kOutOfMemory.size() - 1] = ')';
  }
  if (is_memory) text.insert(0, " ").insert(0, kOutOfMemory);
}

void throw_last_error() {
  if (last_error().find(kOutOfMemory) == std::string::npos) throw std::runtime_error(last_error());
  C10_THROW_ERROR(OutOfMemoryError, last_error());
}

extern "C" {

const char* remat_last_error() { return last_error().c_str(); }
void remat_set_error(const char* text, size_t length) { last_error().assign(text, length); }

}  // extern "C"

}  // namespace remat

// The convention for every function that Rust calls: it returns null, or an error's message.
#pragma once

#include <c10/util/Exception.h>

#include <string>

// The message stays valid until the thread's next failure.
template <typename Body>
const char* guarded(Body body) noexcept {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  } catch (...) {
    message = "an unknown C++ exception";
  }
  return message.c_str();
}

// Tells running out of memory from other errors. Few of them have a type that says so.
#pragma once

#include <exception>
#include <string_view>

namespace remat {

// With no backtrace.
std::string_view message_of(const std::exception& error);

// Whether a failed allocation has caused it.
bool has_run_out(const std::exception& error);

// For an error that `has_run_out`: the allocations that have failed so far explain no later one.
void note_explained(const std::exception& error);

}  // namespace remat

// With STAND_IN_HOST_GIB set, the host seems to have that much memory, less what has been pinned.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "stand_in.h"

extern "C" int open64(const char* path, int flags, ...) {
  const char* const gibibytes = std::getenv("STAND_IN_HOST_GIB");
  const bool is_memory = path == std::string_view("/proc/meminfo");
  // With no control group, there is no other limit.
  if (gibibytes != nullptr && (is_memory || path == std::string_view("/proc/self/cgroup"))) {
    const int file = memfd_create("stand_in", MFD_CLOEXEC);
    if (is_memory) dprintf(file, "MemAvailable: %lld kB\n", ((std::atoll(gibibytes) << 30) - stand_in::pinned_bytes) >> 10);
    lseek(file, 0, SEEK_SET);
    return file;
  }
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  static const auto real = reinterpret_cast<decltype(&open64)>(dlsym(RTLD_NEXT, "open64"));
  return real(path, flags, mode);
}

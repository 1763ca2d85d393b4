// Puts remat into the process, once.
#include <dlfcn.h>

#include "shim.h"
#include "unstable/engine.h"

namespace remat {

namespace {

// A storage has one hook, so a process has room for one copy of remat: the first that is loaded. The
// dispatcher is what they share. Returns why this copy must not run, or nothing.
std::string claim_process() {
  Dl_info library;
  const std::string own = dladdr(reinterpret_cast<void*>(&claim_process), &library) != 0 ? library.dli_fname : "a library";
  auto& dispatcher = c10::Dispatcher::singleton();
  const c10::FunctionSchema claim("remat::claim", "", {}, {});
  if (const auto other = dispatcher.findSchema(claim.operator_name())) {
    return "another copy of remat is at work, in " + other->debug() + ", so the one in " + own +
           " cannot be; use only the Python package, or link all code that has regions into one library";
  }
  // Never freed: that would undo it.
  new auto(dispatcher.registerDef(claim, own));
  return {};
}

const std::string& refusal() {
  static const auto& text = *new std::string(claim_process());
  return text;
}

[[maybe_unused]] const bool claims_when_loaded = refusal().empty();

}  // namespace

extern "C" bool remat_install(const Handlers* given) {
  return guarded([&] {
    handlers = *given;
    TORCH_CHECK(refusal().empty(), refusal());
    check_watch();
    check_engine();
    install_recorder();
    install_engine();
  });
}

}  // namespace remat

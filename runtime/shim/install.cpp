// Puts remat into the process, once.
#include <dlfcn.h>

#include "shim.h"
#include "unstable/engine.h"

namespace remat {

namespace {

// A storage has one hook, so a process has room for one copy of remat. The dispatcher is what they share.
void claim_process() {
  auto& dispatcher = c10::Dispatcher::singleton();
  const c10::FunctionSchema claim("remat::claim", "", {}, {});
  const auto other = dispatcher.findSchema(claim.operator_name());
  TORCH_CHECK(!other, "another copy of remat is at work, in ", other->debug(), "; link all code that has regions into one library");
  Dl_info library;
  const bool is_named = dladdr(reinterpret_cast<void*>(&claim_process), &library) != 0;
  // Never freed: that would undo it.
  new auto(dispatcher.registerDef(claim, is_named ? library.dli_fname : "another library"));
}

}  // namespace

extern "C" bool remat_install(const Handlers* given) {
  return guarded([&] {
    handlers = *given;
    check_watch();
    claim_process();
    check_engine();
    install_recorder();
    install_engine();
  });
}

}  // namespace remat

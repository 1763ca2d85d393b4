// libtorch's context is read and written as bytes. Its setters would not do: each version adds some, several
// change more than their getters show, and a precision that is inherited would come back as one that was set.
#pragma once

#include <ATen/Context.h>

#include <map>
#include <span>

#include "../shim.h"

namespace remat {

std::span<char> switches_of(at::Context& context);
bool& has_changed(at::NoTF32Guard& guard);

// An explicit instantiation may name private members. Those from `First` up to `End` are plain data.
template <auto First, auto End, auto Changed>
struct ContextMembers {
  friend std::span<char> switches_of(at::Context& context) {
    return {reinterpret_cast<char*>(&(context.*First)), reinterpret_cast<char*>(&(context.*End))};
  }
  friend bool& has_changed(at::NoTF32Guard& guard) { return guard.*Changed; }
};

#if REMAT_LIBTORCH_SINCE(2, 9)

template struct ContextMembers<&at::Context::enabled_cudnn, &at::Context::fp32_precision, &at::NoTF32Guard::changed>;

auto& precisions_of(at::Context& context);
template <auto Member>
struct PrecisionMember {
  friend auto& precisions_of(at::Context& context) { return context.*Member; }
};
template struct PrecisionMember<&at::Context::fp32_precision>;

#else

template struct ContextMembers<&at::Context::enabled_cudnn, &at::Context::prev_allocator_ptr_, &at::NoTF32Guard::changed>;

inline std::map<int, int>& precisions_of(at::Context&) {
  static auto& none = *new std::map<int, int>;
  return none;
}

#endif

// A guard sets a flag of its thread's, and clears it as it ends.
inline void set_without_tf32(bool is_on) {
  at::NoTF32Guard guard;
  has_changed(guard) = !is_on;
}

inline void set_in_rocm_backward(bool is_on) {
  alignas(at::ROCmBackwardPassGuard) char room[sizeof(at::ROCmBackwardPassGuard)];
  auto* guard = new (room) at::ROCmBackwardPassGuard;
  if (!is_on) std::destroy_at(guard);
}

inline void set_dispatch_keys(c10::impl::LocalDispatchKeySet keys) { c10::impl::_force_tls_local_dispatch_key_set(keys); }

}  // namespace remat

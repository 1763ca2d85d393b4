// trap.cpp's job, for a libtorch whose storages have no hook.
//
// A storage there has a flag, meant for Python's fake tensors, under which a mutable pointer calls
// warnDeprecatedDataPtr and then is_cow_data_ptr. The dynamic linker prefers the program's
// definitions of those two to libc10's. Making the storage copy-on-write would also give a call,
// but CUDA's allocator then ignores record_stream for it.
#include <c10/core/impl/COW.h>
#include <c10/core/impl/COWDeleter.h>

#include "trap.h"

namespace remat {

namespace {

bool StorageImpl::*flag();
c10::DataPtr StorageImpl::*pointer();

// An explicit instantiation may name private members.
template <auto Flag, auto Pointer>
struct Members {
  friend bool StorageImpl::*flag() { return Flag; }
  friend c10::DataPtr StorageImpl::*pointer() { return Pointer; }
};
template struct Members<&StorageImpl::warn_deprecated_on_mutable_data_ptr_, &StorageImpl::data_ptr_>;

thread_local bool is_flagged = false;

StorageImpl* owner_of(const c10::DataPtr& member) {
  static const auto offset = [] {
    const StorageImpl sample(StorageImpl::use_byte_size_t(), 0, c10::DataPtr(), nullptr, false);
    return reinterpret_cast<const char*>(&(sample.*pointer())) - reinterpret_cast<const char*>(&sample);
  }();
  return reinterpret_cast<StorageImpl*>(reinterpret_cast<char*>(const_cast<c10::DataPtr*>(&member)) - offset);
}

}  // namespace

bool is_armed(const StorageImpl& storage) { return storage.*flag(); }
void disarm(StorageImpl& storage) { storage.*flag() = false; }
void arm(StorageImpl& storage) { storage.set_warn_deprecated_on_mutable_data_ptr(); }

}  // namespace remat

void c10::warnDeprecatedDataPtr() { remat::is_flagged = true; }

bool c10::impl::cow::is_cow_data_ptr(const c10::DataPtr& pointer) {
  if (std::exchange(remat::is_flagged, false)) {
    c10::StorageImpl* storage = remat::owner_of(pointer);
    remat::tripped(storage);
    remat::disarm(*storage);
  }
  return pointer.get_deleter() == &cow_deleter;
}

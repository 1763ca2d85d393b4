// What the parts of the shim share. The shim reaches into libtorch and decides nothing.
// All that rests on libtorch's private parts is in unstable/.
// Every struct that Rust sees has a twin in src/sys/ffi.rs, and both sides assert its layout.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/QuantizerBase.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/SmallVector.h>

#include <string>

#include "compat.h"
#include "unstable/key.h"

namespace remat {

using c10::StorageImpl;
using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

void record(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack);

#define REMAT_LAYOUT(Type, size, last_field, offset) \
  static_assert(sizeof(Type) == size && offsetof(Type, last_field) == offset)

struct Device {
  int8_t type;
  int8_t index;

  static Device of(c10::Device device) { return {static_cast<int8_t>(device.type()), device.index()}; }
  c10::Device get() const { return {static_cast<c10::DeviceType>(type), index}; }
};
REMAT_LAYOUT(Device, 2, index, 1);

struct Stream {
  int64_t id;
  Device device;

  static Stream of(c10::Stream stream) { return {stream.id(), Device::of(stream.device())}; }
  c10::Stream get() const { return c10::Stream(c10::Stream::UNSAFE, device.get(), id); }
};
REMAT_LAYOUT(Stream, 16, device, 8);

// A storage whose first byte stands for byte `shift` of forward's.
struct Placed {
  StorageImpl* storage;
  uint64_t shift;
};
REMAT_LAYOUT(Placed, 16, shift, 8);

struct TensorFacts {
  // Null for a tensor that is more than a strided view of a storage.
  StorageImpl* storage;
  uint64_t storage_bytes;
  const int64_t* sizes;
  const int64_t* strides;
  int64_t offset;
  uint32_t rank;
  uint16_t argument;
  Device device;
  int8_t scalar_type;
  uint8_t item_bytes;
  // Someone else can write to the memory unseen, as with from_blob or a numpy array.
  bool borrowed;
  // It is the indices or the values of a sparse tensor.
  bool is_part;
  // Set by Rust: while the operator runs, a mutable pointer to this storage is no news.
  bool muted;
};
REMAT_LAYOUT(TensorFacts, 56, muted, 52);

struct Reading {
  int64_t now, peak;
};
REMAT_LAYOUT(Reading, 16, peak, 8);

struct Invocation;
struct Saved;
struct Pass;

struct Tries {
  uint32_t all = 0, futile = 0;
};
REMAT_LAYOUT(Tries, 8, futile, 4);

// The way back into Rust. None of these unwinds; one that fails calls remat_set_error.
struct Handlers {
  const void* (*describe)(const c10::OperatorHandle*);
  bool (*record)(const void* description, Invocation*);
  bool (*wants_saved)();
  void* (*pack)(const Saved*);
  Placed (*unpack)(void* pack, bool changed, StorageImpl* present, bool may_write);
  void (*release)(void* pack);
  void (*before_write)(StorageImpl*, bool is_on_current_stream);
  void (*pass_begins)(uint64_t id, const Pass*);
  bool (*pass_ends)(uint64_t id);
  // Reads the last error, and says whether to try again. If not, it may have added what holds the memory.
  bool (*out_of_memory)(const std::array<Device, 2>&, Tries&);
  // The same error has ended an operator that cannot be tried again.
  void (*ran_out_for_good)(Device);
  // CUDA's allocator is about to be asked for a large block. This may return a storage whose block is to be used.
  StorageImpl* (*place)(Stream, uint64_t bytes);
  // It has no free block for that.
  void (*before_growth)(Stream, uint64_t bytes);
};
REMAT_LAYOUT(Handlers, 104, before_growth, 96);
inline Handlers handlers;

// How many calls in the process have a budget.
extern "C" {
inline std::atomic<size_t> remat_budgets = 0;
}

// Whether Python's autograd engine is in use.
inline std::atomic<bool> is_in_python = false;

// This thread's T. Unlike a plain thread-local, it can still be used by other ones' destructors.
template <class T>
T& per_thread() {
  thread_local T* value = nullptr;
  if (value == nullptr) {
    value = new T;
    thread_local struct Owner {
      ~Owner() { delete std::exchange(value, nullptr); }
    } owner;
  }
  return *value;
}

inline std::string& last_error() { return per_thread<std::string>(); }

// The number by which autograd's nodes know the thread that made them.
inline uint64_t current_thread() { return at::RecordFunction::currentThreadId(); }

// Makes it the last error, marked if a failed allocation has caused it.
void note_error(const std::exception& error);
// As libtorch's OutOfMemoryError if the text has that mark anywhere.
[[noreturn]] void throw_last_error();

// While one lives, an allocation of this thread's that fails just throws, since the whole work is tried again.
class WholeTry {
 public:
  WholeTry() { ++depth_; }
  ~WholeTry() { --depth_; }
  static bool is_running() { return depth_ > 0; }

 private:
  static inline thread_local int depth_ = 0;
};

// Runs a body that may throw. On failure, Rust finds the message with remat_last_error.
template <class Body>
bool guarded(Body&& body) noexcept {
  try {
    const WholeTry whole;
    body();
    return true;
  } catch (const std::exception& error) {
    note_error(error);
  } catch (...) {
    last_error() = "an unknown C++ exception";
  }
  return false;
}

// For the shim's own tensor work: unseen by the recorder, by autograd, by autocast and by Python's modes.
class Unobserved {
  c10::impl::ExcludeDispatchKeyGuard keys_{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                           c10::autocast_dispatch_keyset | c10::python_ks |
                                           c10::DispatchKeySet(record_key())};
};

// Everything about a tensor but its storage.
struct Geometry {
  c10::SmallVector<int64_t, 8> sizes_then_strides;
  int64_t offset;
  c10::DispatchKeySet keys;
  caffe2::TypeMeta dtype;
  c10::Device device;
  at::QuantizerPtr quantizer;

  explicit Geometry(const c10::TensorImpl& tensor);
  at::Tensor over(c10::Storage storage, uint64_t shift = 0) const;
  bool operator==(const Geometry&) const = default;
};

// Whether it has sizes and no data, as in a tracer or on the meta device.
inline bool is_abstract(const c10::TensorImpl& tensor) {
  return tensor.has_symbolic_sizes_strides() || tensor.key_set().has_backend(c10::BackendComponent::MetaBit);
}

// Whether it is a strided view of a storage, and no more.
bool is_usual(const c10::TensorImpl& tensor);
TensorFacts facts_of(const c10::TensorImpl& tensor, size_t argument);

inline c10::Storage share(StorageImpl* storage) {
  return c10::Storage(c10::intrusive_ptr<StorageImpl>::reclaim_copy(storage));
}

inline StorageImpl* give(c10::Storage storage) { return storage.unsafeReleaseStorageImpl(); }

// A storage of its own over part of another's memory. Using it never sets off the other's watch.
c10::Storage window(const c10::Storage& whole, size_t offset, size_t bytes);

// The storage that a window is part of, or else the storage itself.
const StorageImpl& whole_of(const StorageImpl& storage);

Stream current_stream(c10::Device device);

// Throws unless the watch sees writes in this process.
void check_watch();

// From now on, remat_storage_is_resized_since knows of this storage. Giving it its own allocator ends that.
void note_resizes(StorageImpl& storage);
c10::Allocator* own_allocator(const StorageImpl& storage);
// A storage has gone to another block with its contents, which is no resize.
void note_move(const void* from, const void* to);

// While it lives, this thread's mutable pointers to the muted inputs go unreported.
class Mute {
 public:
  Mute(const c10::OperatorHandle& op, c10::ArrayRef<TensorFacts> inputs);
  ~Mute();
  static bool covers(StorageImpl* storage);
  // Whether this thread is in one of libtorch's own operators, which use the current stream.
  static bool is_in_aten();

 private:
  const c10::OperatorHandle& op_;
  c10::ArrayRef<TensorFacts> inputs_;
  c10::SmallVector<StorageImpl*, 4> tripped_;
  Mute* outer_;
};

// Wrapped numbers are not tensors here: they are constants of the call.
inline bool is_operand(const at::Tensor& tensor) {
  return tensor.defined() && !tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

// Calls visit(tensor, element) for each operand in a value; element is -1 outside a list.
template <class Visit>
void for_each_tensor(const c10::IValue& value, Visit&& visit) {
  auto one = [&](const c10::IValue& item, int32_t element) {
    const at::Tensor& tensor = item.toTensor();
    if (is_operand(tensor)) visit(tensor, element);
  };
  if (value.isTensor()) {
    one(value, -1);
  } else if (value.isList()) {
    const auto items = value.toListRef();
    for (size_t index = 0; index < items.size(); ++index) {
      if (items[index].isTensor()) {
        one(items[index], static_cast<int32_t>(index));
      } else if (!items[index].isNone()) {
        return;
      }
    }
  }
}

}  // namespace remat

// Storages: references, windows, allocation and byte copies.
#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/quantized/QTensorImpl.h>
#include <ATen/quantized/Quantizer.h>

#include <cstring>

#include "runs.h"
#include "unstable/borrowed.h"

namespace remat {

namespace {

constexpr c10::DispatchKeySet kUnusualKeys({
    c10::DispatchKey::Sparse,
    c10::DispatchKey::SparseCsr,
    c10::DispatchKey::MkldnnCPU,
    c10::DispatchKey::NestedTensor,
    c10::DispatchKey::ZeroTensor,
    c10::DispatchKey::Python,
    c10::DispatchKey::Functionalize,
    c10::DispatchKey::FuncTorchBatched,
    c10::DispatchKey::FuncTorchGradWrapper,
    c10::DispatchKey::Batched,
});

void release_whole(void* whole) { c10::raw::intrusive_ptr::decref(static_cast<StorageImpl*>(whole)); }

at::QuantizerPtr quantizer_of(const c10::TensorImpl& tensor) {
  at::QuantizerPtr quantizer = const_cast<at::QTensorImpl&>(static_cast<const at::QTensorImpl&>(tensor)).quantizer();
  const auto scheme = quantizer->qscheme();
  if (scheme != at::kPerChannelAffine && scheme != at::kPerChannelAffineFloatQParams) return quantizer;
  // Its scales are the program's own tensors, which may change.
  Unobserved unobserved;
  const auto& channels = static_cast<const at::PerChannelAffineQuantizer&>(*quantizer);
  return at::make_per_channel_affine_quantizer(channels.scales().clone(), channels.zero_points().clone(),
                                               channels.axis(), quantizer->scalar_type());
}

}  // namespace

at::Tensor bytes_of(StorageImpl* storage, size_t offset, size_t bytes) {
  const auto key = c10::computeDispatchKey(at::kByte, at::kStrided, storage->device());
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      window(share(storage), offset, bytes), c10::DispatchKeySet(key), caffe2::TypeMeta::Make<uint8_t>());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({static_cast<int64_t>(bytes)});
  return tensor;
}

at::Tensor Runs::words_of(StorageImpl* storage, uint64_t beside) const {
  uint64_t alignment = start | run | beside | 8;
  for (const Stride& stride : strides()) alignment |= stride.bytes;
  const int64_t word = alignment & -alignment;
  const auto type = word == 8 ? at::kLong : word == 4 ? at::kInt : word == 2 ? at::kShort : at::kByte;
  c10::DimVector sizes, word_strides;
  for (const Stride& stride : strides()) {
    sizes.push_back(stride.count);
    word_strides.push_back(stride.bytes / word);
  }
  sizes.push_back(run / word);
  word_strides.push_back(1);
  return bytes_of(storage, start, span()).view(type).as_strided(sizes, word_strides);
}

Geometry::Geometry(const c10::TensorImpl& tensor)
    : offset(tensor.storage_offset()), keys(tensor.key_set()), dtype(tensor.dtype()), device(tensor.device()) {
  const auto sizes = tensor.sizes(), strides = tensor.strides();
  sizes_then_strides.append(sizes.begin(), sizes.end());
  sizes_then_strides.append(strides.begin(), strides.end());
  if (tensor.is_quantized()) quantizer = quantizer_of(tensor);
}

at::Tensor Geometry::over(c10::Storage storage, uint64_t shift) const {
  const c10::IntArrayRef both(sizes_then_strides);
  const size_t rank = both.size() / 2;
  auto tensor = quantizer ? at::detail::make_tensor<at::QTensorImpl>(std::move(storage), keys, dtype, quantizer)
                          : at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, dtype);
  // Only a tensor with no elements can begin before the part that was held.
  const int64_t start = shift == 0 ? offset : std::max<int64_t>(offset - shift / dtype.itemsize(), 0);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(both.slice(0, rank), both.slice(rank), start);
  return tensor;
}

bool is_usual(const c10::TensorImpl& tensor) {
  return !tensor.key_set().has_any(kUnusualKeys) && !is_abstract(tensor) && tensor.has_storage() && !tensor.is_meta();
}

TensorFacts facts_of(const c10::TensorImpl& tensor, size_t argument) {
  TensorFacts facts{};
  facts.argument = static_cast<uint16_t>(argument);
  facts.device = Device::of(tensor.device());
  if (!is_usual(tensor)) return facts;
  const auto sizes = tensor.sizes();
  facts.storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  facts.storage_bytes = facts.storage->nbytes();
  facts.sizes = sizes.data();
  facts.strides = tensor.strides().data();
  facts.offset = tensor.storage_offset();
  facts.rank = static_cast<uint32_t>(sizes.size());
  facts.scalar_type = static_cast<int8_t>(c10::typeMetaToScalarType(tensor.dtype()));
  facts.item_bytes = static_cast<uint8_t>(tensor.dtype().itemsize());
  facts.borrowed = is_borrowed(*facts.storage);
  return facts;
}

c10::Storage window(const c10::Storage& whole, size_t offset, size_t bytes) {
  TORCH_CHECK(offset + bytes <= whole.nbytes(), "a window reaches past the end of its storage");
  auto* start = static_cast<char*>(const_cast<void*>(whole.data())) + offset;
  c10::DataPtr memory(start, give(whole), &release_whole, whole.device());
  return c10::Storage(c10::Storage::use_byte_size_t(), bytes, std::move(memory));
}

const StorageImpl& whole_of(const StorageImpl& storage) {
  const auto* whole = storage.data_ptr().cast_context<StorageImpl>(&release_whole);
  return whole != nullptr ? whole_of(*whole) : storage;
}

extern "C" {

void remat_storage_retain(StorageImpl* storage) { c10::raw::intrusive_ptr::incref(storage); }
void remat_storage_release(StorageImpl* storage) { c10::raw::intrusive_ptr::decref(storage); }
void remat_weak_retain(StorageImpl* storage) { c10::raw::weak_intrusive_ptr::incref(storage); }
void remat_weak_release(StorageImpl* storage) { c10::raw::weak_intrusive_ptr::decref(storage); }
StorageImpl* remat_weak_upgrade(StorageImpl* storage) { return c10::raw::weak_intrusive_ptr::lock(storage); }
uint32_t remat_storage_owners(StorageImpl* storage) { return c10::raw::weak_intrusive_ptr::use_count(storage); }

uint64_t remat_storage_bytes(const StorageImpl* storage) { return storage->nbytes(); }
Device remat_storage_device(const StorageImpl* storage) { return Device::of(storage->device()); }
const void* remat_storage_address(const StorageImpl* storage) { return storage->data_ptr().get(); }
bool remat_storage_has_allocator(const StorageImpl* storage) { return storage->allocator() != nullptr; }

bool remat_storage_is_pinned(const StorageImpl* storage) {
  bool pinned = false;
  guarded([&] {
    if (!storage->device().is_cpu() || (pinned = at::globalContext().isPinnedPtr(storage->data()))) return;
    // libtorch 2.4 asks only CUDA.
    pinned = !REMAT_LIBTORCH_SINCE(2, 5) && at::isPrivateUse1HooksRegistered() &&
             own_allocator(whole_of(*storage)) == at::detail::getPrivateUse1Hooks().getPinnedMemoryAllocator();
  });
  return pinned;
}

void remat_tensor_facts(const at::Tensor* tensor, TensorFacts* facts) {
  *facts = tensor->defined() ? facts_of(*tensor->unsafeGetTensorImpl(), 0) : TensorFacts{};
}

StorageImpl* remat_storage_allocate(Device device, uint64_t bytes, bool pinned) {
  StorageImpl* storage = nullptr;
  guarded([&] {
    Unobserved unobserved;
    const auto options = at::TensorOptions(at::kByte).device(device.get()).pinned_memory(pinned);
    storage = give(at::empty({static_cast<int64_t>(bytes)}, options).storage());
  });
  return storage;
}

StorageImpl* remat_storage_window(StorageImpl* whole, uint64_t offset, uint64_t bytes) {
  StorageImpl* storage = nullptr;
  guarded([&] { storage = give(window(share(whole), offset, bytes)); });
  return storage;
}

// Copies between runs of bytes that are spread over one storage, and side by side in another.
bool remat_storage_copy_runs(StorageImpl* spread, const Runs* runs, StorageImpl* packed, uint64_t at, bool packs) {
  return guarded([&] {
    Unobserved unobserved;
    const at::Tensor apart = runs->words_of(spread, at);
    const at::Tensor together = bytes_of(packed, at, apart.nbytes()).view(apart.scalar_type()).view(apart.sizes());
    packs ? together.copy_(apart) : apart.copy_(together);
  });
}

// On an accelerator, the copy is queued on the current stream; only `blocking` waits for it.
bool remat_storage_copy(StorageImpl* target, uint64_t target_offset, StorageImpl* source,
                        uint64_t source_offset, uint64_t bytes, bool blocking) {
  return bytes == 0 || guarded([&] {
    Unobserved unobserved;
    const auto to = bytes_of(target, target_offset, bytes), from = bytes_of(source, source_offset, bytes);
    if (to.is_cpu() && from.is_cpu()) {
      std::memcpy(to.mutable_data_ptr(), from.const_data_ptr(), bytes);
    } else {
      to.copy_(from, !blocking);
    }
  });
}

}  // extern "C"

}  // namespace remat

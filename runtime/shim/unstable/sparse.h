// A sparse tensor as the dense tensors that it is made of, which are then values like any other.
#pragma once

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <ATen/ops/_sparse_compressed_tensor_unsafe.h>
#include <ATen/ops/_sparse_coo_tensor_unsafe.h>

#include "../shim.h"

namespace remat {

inline bool has_parts(const c10::TensorImpl& tensor) {
  return (tensor.is_sparse() || tensor.is_sparse_compressed()) && !tensor.is_python_dispatch();
}

// Calls visit(part) for the indices and then the values.
template <class Visit>
void for_each_part(const c10::TensorImpl& tensor, Visit&& visit) {
  if (tensor.is_sparse()) {
    const auto& sparse = static_cast<const at::SparseTensorImpl&>(tensor);
    for (const at::Tensor& part : {sparse.indices(), sparse.values()}) visit(part);
  } else {
    const auto& sparse = static_cast<const at::SparseCsrTensorImpl&>(tensor);
    for (const at::Tensor& part : {sparse.compressed_indices(), sparse.plain_indices(), sparse.values()}) visit(part);
  }
}

// Everything about a sparse tensor but its parts.
class Assembly {
 public:
  explicit Assembly(const c10::TensorImpl& tensor)
      : layout_(tensor.layout()),
        sizes_(tensor.sizes()),
        is_coalesced_(tensor.is_sparse() && static_cast<const at::SparseTensorImpl&>(tensor).coalesced()) {}

  at::Tensor of(c10::ArrayRef<at::Tensor> parts) const {
    Unobserved unobserved;
    const auto options = parts.back().options().layout(layout_);
    return layout_ == at::kSparse ? at::_sparse_coo_tensor_unsafe(parts[0], parts[1], sizes_, options, is_coalesced_)
                                  : at::_sparse_compressed_tensor_unsafe(parts[0], parts[1], parts[2], sizes_, options);
  }

 private:
  c10::Layout layout_;
  c10::DimVector sizes_;
  bool is_coalesced_;
};

}  // namespace remat

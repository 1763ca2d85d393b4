#include "saved_hooks.h"

#include <ATen/SavedTensorHooks.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

#include "../settings.h"
#include "engine.h"
#include "saved_input.h"

namespace remat {

namespace autograd = torch::autograd;

struct Saved {
  TensorFacts facts;
  Stream stream;
  // The sequence number of the node that saves it.
  uint64_t sequence;
  bool is_parameter;
  // Its backward may reach past this view.
  bool may_read_storage;
};
REMAT_LAYOUT(Saved, 88, may_read_storage, 81);

namespace {

// libtorch's own formulas only read what was saved. A fused kernel may write its gradient over it.
bool may_write_to_saved() {
  const auto node = autograd::get_current_node();
  return !node || !std::string_view(typeid(*node).name()).starts_with("N5torch8autograd9generated");
}

// Gives back what autograd's own saving would. That includes its check for changes in place, which
// hooks turn off, and following an input whose data is replaced by set_data.
class Hooks final : public autograd::SavedVariableHooks {
 public:
  explicit Hooks(bool may_read_storage) : may_read_storage_(may_read_storage) {}

  ~Hooks() override {
    if (pack_ != nullptr) handlers.release(pack_);
  }

  void call_pack_hook(const at::Tensor& tensor) override {
    const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
    const uint64_t sequence = std::max<uint64_t>(at::sequence_number::peek(), 1) - 1;
    const Saved saved{facts_of(impl, 0), current_stream(impl.device()), sequence, is_parameter(tensor), may_read_storage_};
    counter_ = impl.version_counter();
    version_ = counter_.current_version();
    const autograd::Node* origin = autograd::impl::grad_fn_unsafe(tensor);
    // Autograd follows an operator's inputs, but takes a snapshot of its outputs.
    if (origin == nullptr || origin->sequence_nr() != sequence) input_.emplace(tensor);
    if (saved.facts.storage == nullptr) {
      unusual_ = tensor.tensor_data();
    } else {
      geometry_.emplace(impl);
    }
    pack_ = handlers.pack(&saved);
    if (pack_ == nullptr) throw_last_error();
  }

  at::Tensor call_unpack_hook() override {
    const bool changed = counter_.current_version() != version_;
    const auto input = changed || !input_ ? decltype(input_->lock())() : input_->lock();
    if (input && (!geometry_ || !input->has_storage() || Geometry(*input) != *geometry_)) {
      return at::Tensor(input).tensor_data();
    }
    if (!changed && !geometry_) return unusual_;
    StorageImpl* present = input ? input->unsafe_storage().unsafeGetStorageImpl() : nullptr;
    const auto [storage, shift] = handlers.unpack(pack_, changed, present, may_write_to_saved());
    if (storage == nullptr) {
      if (const auto node = autograd::get_current_node()) last_error() += " (needed by " + node->name() + ")";
      throw_last_error();
    }
    c10::Storage owned(c10::intrusive_ptr<StorageImpl>::reclaim(storage));
    // Autograd hands this on as it is, and a custom function then has the very tensor that it saved.
    if (storage == present && !input->requires_grad()) return at::Tensor(input);
    at::Tensor tensor = geometry_->over(std::move(owned), shift);
    if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->set_version_counter(counter_);
    return tensor;
  }

 private:
  bool may_read_storage_;
  void* pack_ = nullptr;
  std::optional<Geometry> geometry_;
  at::Tensor unusual_;
  std::optional<SavedInput> input_;
  c10::VariableVersion counter_{c10::VariableVersion::DISABLED};
  uint32_t version_ = 0;
};

}  // namespace

SavedHooks choose_hooks(SavedHooks given, const void* caller) {
  if (replaying) return nullptr;
  // A compiler traces with fake tensors, and what it sees saved ends up in its graph.
  if (c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE)) return given;
  if (!handlers.wants_saved()) return given;
  if (given) return without_early_stop(std::move(given));
  // torch.func turns hooks off.
  if (is_in_python && !at::SavedTensorDefaultHooks::is_enabled()) return nullptr;
  if (!has_gil()) return std::make_unique<Hooks>(false);
  // A hook can give backward only a new tensor, which lacks the saved one's gradient and attributes.
  const c10::TensorImpl& tensor = SavedInput::next();
  if (has_identity(tensor) && is_saved_by_function(caller)) return nullptr;
  const bool is_part = is_usual(tensor) && tensor.numel() * tensor.itemsize() < tensor.unsafe_storage().nbytes();
  return std::make_unique<Hooks>(is_part && is_saved_by_function(caller));
}

}  // namespace remat

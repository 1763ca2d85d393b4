// Fingerprints of tensors: a hash on the CPU, and a few sums that an accelerator keeps in its own memory.
//
// The hash is here because the shim is optimised in every build, and Rust's crates are not.
#include <ATen/TensorIterator.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ne.h>

#include <bit>
#include <cstring>

#include "runs.h"

namespace remat {

namespace {

// One to one in either argument, so a change of any single word shows.
uint64_t mix(uint64_t state, uint64_t word) { return std::rotl((state ^ word) * 0x9e3779b97f4a7c15, 29); }

uint64_t word_at(const char* at, size_t bytes = 8) {
  uint64_t word = 0;
  std::memcpy(&word, at, bytes);
  return word;
}

uint64_t hash_piece(uint64_t hash, const char* at, size_t bytes) {
  // So many keep the multiplier busy.
  constexpr size_t kLanes = 8;
  if (bytes >= 8 * kLanes) {
    uint64_t lanes[kLanes] = {1, 2, 3, 4, 5, 6, 7, 8};
    for (; bytes >= 8 * kLanes; at += 8 * kLanes, bytes -= 8 * kLanes) {
#pragma GCC unroll 8
      for (size_t lane = 0; lane < kLanes; ++lane) lanes[lane] = mix(lanes[lane], word_at(at + 8 * lane));
    }
    for (const uint64_t lane : lanes) hash = mix(hash, lane);
  }
  for (; bytes >= 8; at += 8, bytes -= 8) hash = mix(hash, word_at(at));
  return bytes > 0 ? mix(hash, word_at(at, bytes)) : hash;
}

// The same on any number of threads.
uint64_t hash_run(uint64_t hash, const char* at, size_t bytes) {
  constexpr size_t kPiece = 128 << 10;
  if (bytes <= kPiece) return hash_piece(hash, at, bytes);
  std::vector<uint64_t> hashes((bytes + kPiece - 1) / kPiece);
  // at::parallel_for would need this file compiled with libtorch's own OpenMP.
  Unobserved unobserved;
  const at::Tensor list = at::from_blob(hashes.data(), {static_cast<int64_t>(hashes.size())}, at::kLong);
  const auto loop = [&](char** data, const int64_t*, int64_t count) {
    const size_t first = reinterpret_cast<uint64_t*>(data[0]) - hashes.data();
    for (size_t index = first; index < first + count; ++index) {
      hashes[index] = hash_piece(0, at + index * kPiece, std::min(kPiece, bytes - index * kPiece));
    }
  };
  at::TensorIterator::borrowing_nullary_op(list).for_each(loop, 1);
  for (const uint64_t piece : hashes) hash = mix(hash, piece);
  return hash;
}

uint64_t hash_runs(uint64_t hash, const char* at, c10::ArrayRef<Stride> strides, size_t run) {
  if (strides.empty()) return hash_run(hash, at, run);
  for (uint64_t index = 0; index < strides[0].count; ++index) {
    hash = hash_runs(hash, at + index * strides[0].bytes, strides.slice(1), run);
  }
  return hash;
}

}  // namespace

extern "C" {

bool remat_storage_hash(const StorageImpl* storage, const Runs* runs, uint64_t* hash) {
  return guarded([&] {
    TORCH_CHECK(runs->start + runs->span() <= storage->nbytes(), "a tensor reaches past the end of its storage");
    *hash = hash_runs(*hash, static_cast<const char*>(storage->data()) + runs->start, runs->strides(), runs->run);
  });
}

// One kernel sums the words of each of a few stretches, which overlap a little so as to have one length.
// Sums of integers are the same in any order. The host does not wait.
StorageImpl* remat_storage_sums(StorageImpl* storage, const Runs* runs) {
  constexpr int64_t kStretches = 16;
  StorageImpl* sums = nullptr;
  guarded([&] {
    Unobserved unobserved;
    const at::Tensor words = runs->words_of(storage, 0).contiguous();
    int64_t count = words.numel(), stretches = count < 2 * kStretches ? count : kStretches, distance = count / stretches;
    // An even number of changed signs would cancel.
    if ((count - (stretches - 1) * distance) % 2 == 0) --distance;
    const at::Tensor rows = words.as_strided({stretches, count - (stretches - 1) * distance}, {distance, 1});
    sums = give(rows.sum(1, false, words.scalar_type()).storage());
  });
  return sums;
}

// The index of the first of `count` pairs of sums that differ, or else `count`. The host waits, once.
bool remat_sums_compare(StorageImpl* const* left, StorageImpl* const* right, size_t count, size_t* index) {
  return guarded([&] {
    Unobserved unobserved;
    const auto join = [&](StorageImpl* const* sums) {
      std::vector<at::Tensor> parts;
      for (size_t each = 0; each < count; ++each) parts.push_back(bytes_of(sums[each], 0, sums[each]->nbytes()));
      return at::cat(parts);
    };
    const at::Tensor ours = join(left), theirs = join(right);
    // Both start as zeros, and so are defined even under a runtime whose kernels do nothing.
    std::vector<char> differs(ours.numel());
    at::Tensor on_host = at::from_blob(differs.data(), ours.sizes(), at::kBool);
    at::Tensor on_device = on_host.to(ours.device(), at::kBool, true);
    on_host.copy_(at::ne_out(on_device, ours, theirs));
    size_t first = std::ranges::find(differs, 1) - differs.begin();
    for (*index = 0; *index < count && first >= left[*index]->nbytes(); ++*index) first -= left[*index]->nbytes();
  });
}

}  // extern "C"

}  // namespace remat

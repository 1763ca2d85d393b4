// Overrides virtual methods of an object that somebody else has made, by giving it a changed copy of
// its table of methods. Every Unix compiler lays those out by the Itanium C++ ABI.
#pragma once

#include <cstdint>
#include <cstring>
#include <vector>

namespace remat {

// For objects of one class, which derives from `Base` and adds no more than `added` virtual methods.
template <class Base>
class Graft {
 public:
  explicit Graft(const Base& sample, size_t added = 0) : original_(table_of(sample)) {
    copy_.assign(original_ - kHeader, original_ + index_of(&Extended::first_new_method) + added);
  }

  template <class Result, class... Arguments>
  void replace(Result (Base::*method)(Arguments...), Result (*function)(Base*, Arguments...)) {
    copy_[kHeader + index_of(method)] = reinterpret_cast<void*>(function);
  }

  template <class Result, class... Arguments>
  auto original(Result (Base::*method)(Arguments...)) const {
    return reinterpret_cast<Result (*)(Base*, Arguments...)>(original_[index_of(method)]);
  }

  // The same two, for a const method.
  template <class Result, class... Arguments>
  void replace(Result (Base::*method)(Arguments...) const, Result (*function)(const Base*, Arguments...)) {
    copy_[kHeader + index_of(method)] = reinterpret_cast<void*>(function);
  }

  template <class Result, class... Arguments>
  auto original(Result (Base::*method)(Arguments...) const) const {
    return reinterpret_cast<Result (*)(const Base*, Arguments...)>(original_[index_of(method)]);
  }

  bool is_on(const Base& object) const { return table_of(object) == &copy_[kHeader]; }
  void put_on(Base& object) const {
    __atomic_store_n(reinterpret_cast<void* const**>(&object), &copy_[kHeader], __ATOMIC_RELEASE);
  }

 private:
  // The object's offset and its type's name come before the methods.
  static constexpr size_t kHeader = 2;

  struct Extended : Base {
    virtual void first_new_method() = 0;
  };

  static void* const* table_of(const Base& object) {
    return __atomic_load_n(reinterpret_cast<void* const* const*>(&object), __ATOMIC_ACQUIRE);
  }

  // A pointer to a virtual method begins with its offset in the table, to which x86 adds one.
  template <class Method>
  static size_t index_of(Method method) {
    uintptr_t offset;
    std::memcpy(&offset, &method, sizeof offset);
    return offset / sizeof(void*);
  }

  void* const* original_;
  std::vector<void*> copy_;
};

}  // namespace remat

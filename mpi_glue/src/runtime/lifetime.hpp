// State that lasts as long as the process, or as long as MPI is initialized.
#pragma once

#include <memory>
#include <mutex>

#include "runtime/errors.hpp"

namespace xe::glue {

// Never destroyed: programs call MPI from exit handlers and static destructors.
template <class T>
T& process_wide() {
  static T* const value = new T;
  return *value;
}

// Sessions can initialize MPI again after it has ended, which voids every handle. This is 1 for
// the first time and grows with each end.
unsigned generation();
void next_generation();

// A T cached on communicators, datatypes or windows, for as long as each lives. A duplicate gets
// what T::duplicate returns, or else none.
template <class T, class Handle, auto kCreateKey, auto kGet, auto kSet>
class Attribute {
 public:
  static std::shared_ptr<T> find(Handle handle) {
    void* value = nullptr;
    int found = 0;
    require(kGet(handle, key(), &value, &found));
    return found != 0 ? *static_cast<std::shared_ptr<T>*>(value) : nullptr;
  }

  // If threads race, all get the first one's value.
  static std::shared_ptr<T> attach(Handle handle, std::shared_ptr<T> value) {
    const std::lock_guard lock(process_wide<Key>().mutex);
    if (auto known = find(handle)) return known;
    auto stored = std::make_unique<std::shared_ptr<T>>(value);
    require(kSet(handle, key(), stored.get()));
    static_cast<void>(stored.release());
    return value;
  }

 private:
  struct Key {
    std::recursive_mutex mutex;
    std::atomic<unsigned> generation = 0;
    int value = MPI_KEYVAL_INVALID;
  };

  static int copy(Handle /*handle*/, int /*key*/, void* /*state*/, [[maybe_unused]] void* in,
                  [[maybe_unused]] void* out, int* copied) {
    *copied = 0;
    if constexpr (requires(T & value) { value.duplicate(); }) {
      const auto made = attempt([&] {
        return new std::shared_ptr<T>((*static_cast<std::shared_ptr<T>*>(in))->duplicate());
      });
      if (!made) return MPI_ERR_NO_MEM;
      *static_cast<void**>(out) = *made;
      *copied = 1;
    }
    return MPI_SUCCESS;
  }

  static int drop(Handle /*handle*/, int /*key*/, void* value, void* /*state*/) {
    delete static_cast<std::shared_ptr<T>*>(value);
    return MPI_SUCCESS;
  }

  static int key() {
    auto& key = process_wide<Key>();
    if (key.generation != generation()) {
      const std::lock_guard lock(key.mutex);
      if (key.generation != generation()) require(kCreateKey(copy, drop, &key.value, nullptr));
      key.generation = generation();
    }
    return key.value;
  }
};

inline int get_window_attribute(MPI_Win win, int key, void* value, int* found) {
  return PMPI_Win_get_attr(win, key, value, found);
}

template <class T>
using CommAttribute =
    Attribute<T, MPI_Comm, PMPI_Comm_create_keyval, PMPI_Comm_get_attr, PMPI_Comm_set_attr>;
template <class T>
using TypeAttribute =
    Attribute<T, MPI_Datatype, PMPI_Type_create_keyval, PMPI_Type_get_attr, PMPI_Type_set_attr>;
template <class T>
using WindowAttribute =
    Attribute<T, MPI_Win, PMPI_Win_create_keyval, get_window_attribute, PMPI_Win_set_attr>;

}  // namespace xe::glue

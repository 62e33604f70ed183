// The schedules of a communicator's latest small blocking collectives. A solver repeats a few such
// calls, and building a schedule takes about as long as running it.
#pragma once

#include <array>

#include "engine/executor.hpp"

namespace xe::glue {

// Only the thread that is in a collective on the communicator uses it.
class RecentCalls {
 public:
  struct Buffer {
    bool operator==(const Buffer&) const = default;

    const void* address = nullptr;
    MPI_Count count = 0;
    MPI_Datatype type = MPI_DATATYPE_NULL;
  };

  // All that a schedule depends on. The buffers are host memory and the handles are predefined, so
  // none of them can come to mean something else.
  struct Key {
    bool operator==(const Key&) const = default;

    const char* call = nullptr;  // Each wrapper has its name at one address.
    Buffer sent;
    Buffer received;
    int root = MPI_UNDEFINED;
    MPI_Op op = MPI_OP_NULL;
  };

  Executor* find(const Key& key) const {
    for (const auto& [known, executor] : calls_) {
      if (known == key) return executor.get();
    }
    return nullptr;
  }

  // It replaces the oldest.
  void add(const Key& key, std::unique_ptr<Executor> executor) {
    calls_[added_++ % calls_.size()] = {key, std::move(executor)};
  }

 private:
  struct Entry {
    Key key;
    std::unique_ptr<Executor> executor;
  };

  std::array<Entry, 8> calls_;
  size_t added_ = 0;
};

}  // namespace xe::glue

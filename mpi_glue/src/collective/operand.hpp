// An application's typed buffer as contiguous bytes, packed where it lies if it has gaps.
#pragma once

#include <optional>

#include "collective/memory.hpp"
#include "data/data.hpp"

namespace xe::glue::collective {

inline Buffer buffer_at(const void* address) {
  return {static_cast<char*>(const_cast<void*>(address)), device_at(address)};
}

// Failures go to the batch, so that the peers hear of them.
class Operand {
 public:
  Operand(const void* address, MPI_Count count, MPI_Datatype type);

  // Zero also for arguments that MPI will refuse.
  size_t size() const { return size_; }
  // The bytes, and room for them.
  Buffer read(Batch& batch);
  Buffer reserve(Batch& batch);
  // Once the bytes have been written.
  void write_back(Batch& batch);

 private:
  const void* address_;
  MPI_Count count_;
  MPI_Datatype type_;
  bool plain_ = false;
  size_t size_ = 0;
  std::optional<Data> gapped_;
  Workspace packed_;
};

}  // namespace xe::glue::collective

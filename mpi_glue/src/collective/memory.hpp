// Memory that collectives own or borrow.
#pragma once

#include <boost/container/small_vector.hpp>

#include "collective/batch.hpp"
#include "data/scratch.hpp"
#include "runtime/progress.hpp"
#include "runtime/provider.hpp"

namespace xe::glue::collective {

// Exportable device memory, or plain host memory.
class Workspace {
 public:
  // At least `size` bytes on `device`, in place of any earlier ones. A failure goes to the batch.
  Buffer get(Batch& batch, Device* device, size_t size);
  Buffer buffer() const { return buffer_; }

 private:
  glue::Scratch memory_;
  Buffer buffer_;
  size_t size_ = 0;
};

// The holds on what this rank has offered to its peers and opened of theirs.
class Loans {
 public:
  // Fails for memory that cannot be exported as it is.
  Status share(Buffer buffer, size_t size, fi_xe_verbs_handle& handle);
  Result<Buffer> open(const fi_xe_verbs_handle& handle, size_t size, Device* device);
  void clear() { holds_.clear(); }

 private:
  boost::container::small_vector<Hold, 8> holds_;
};

}  // namespace xe::glue::collective

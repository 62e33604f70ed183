// Reads another process's host memory with cross-memory attach. One core cannot fill the memory
// bus, so a large read is cut into chunks, which the owner also takes and writes across whenever it
// happens to poll. The reader never waits for help that has not begun.
#pragma once

#include <sys/types.h>

#include "common/error.hpp"
#include "transport/shm/ring.hpp"

namespace xe::shm {

Status read_process(pid_t owner, void* to, uint64_t from, size_t size);

class SharedRead {
 public:
  static constexpr size_t kChunk = 128 * kKiB;
  static constexpr size_t kWorthSharing = 2 * kChunk;

  // Returns when no chunk is left to take, and the help has ended or is slow to.
  SharedRead(HelpRequest& request, pid_t owner, std::byte* to, uint64_t from, size_t size);

  // Whether the owner may still be writing into our memory.
  bool is_being_helped() const {
    return request_.helped.load(std::memory_order_acquire) != chunks_of_owner_;
  }

  bool has_failed() const { return !status_; }

  // Once the help has ended, or the owner has died: makes good what the owner did not do.
  Status conclude();

 private:
  HelpRequest& request_;
  pid_t owner_;
  std::byte* to_;
  uint64_t from_;
  size_t size_;
  uint32_t chunks_of_owner_;
  Status status_;
};

// The owner's side. Returns false if the kernel does not let it write to the reader.
bool help_read(HelpRequest& request, pid_t reader);

}  // namespace xe::shm

// Reads and writes another process's host memory with cross-memory attach (CMA), that is, with
// process_vm_readv and process_vm_writev.
#pragma once

#include <sys/types.h>

#include "common/error.hpp"
#include "transport/shm/segment.hpp"

namespace xe::shm {

// Copies `size` bytes from address `from` in process `peer`. A partial copy is a failure.
Status cma_read(pid_t peer, void* to, uint64_t from, size_t size);
// The same in the other direction.
Status cma_write(pid_t peer, uint64_t to, void* from, size_t size);

// The reader's side of a large read in which both processes copy.
//
// One core cannot saturate the memory bus. So the reader divides the range into chunks and
// publishes it in a CmaRequest, and the peer, if it happens to poll, takes chunks too and writes
// them into the reader's memory. The reader waits only for chunks that the peer has already taken,
// so the read does not depend on the peer's progress.
class CooperativeRead {
 public:
  static constexpr size_t kChunk = 128 * kKiB;
  static constexpr size_t kMinSize = 2 * kChunk;  // A smaller read uses cma_read alone.

  // Publishes the request and copies chunks until none is left, then spins briefly for the peer's.
  // The peer may still be writing on return. `request` serves one read at a time.
  CooperativeRead(CmaRequest& request, pid_t peer, std::byte* to, uint64_t from, size_t size);

  // Whether the peer may still write to the destination, which must stay valid until it is done.
  bool peer_is_writing() const {
    return request_.chunks_written.load(std::memory_order_acquire) != peer_chunks_;
  }

  // Whether one of the reader's own copies failed.
  bool has_failed() const { return !status_; }

  // Returns the result of the read. If the peer did not write all of its chunks, this reads the
  // whole range again. Call it once the peer has stopped writing or has died.
  Status finish();

 private:
  CmaRequest& request_;
  pid_t peer_;
  std::byte* to_;
  uint64_t from_;
  size_t size_;
  uint32_t peer_chunks_;  // The chunks that the reader has not taken.
  Status status_;
};

// The other side of a CooperativeRead: takes chunks and writes them to process `reader` until none
// is left. Returns false if the kernel refuses a write.
bool write_cma_chunks(CmaRequest& request, pid_t reader);

}  // namespace xe::shm

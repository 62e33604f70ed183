#include "shm/shared_read.hpp"

#include <sys/uio.h>

#include <algorithm>

namespace xe::shm {
namespace {

// The reader takes chunks from the front and the owner from the back, each counting its own, so
// that in repeated transfers a chunk tends to stay with the core that has it cached.
bool claim_chunk(HelpRequest& request) {
  uint32_t left = request.unclaimed.load(std::memory_order_relaxed);
  while (left != 0 && !request.unclaimed.compare_exchange_weak(left, left - 1)) {
  }
  return left != 0;
}

uint32_t chunks_in(size_t size) { return (size + SharedRead::kChunk - 1) / SharedRead::kChunk; }

}  // namespace

Status read_process(pid_t owner, void* to, uint64_t from, size_t size) {
  const iovec local{to, size};
  const iovec remote{reinterpret_cast<void*>(from), size};
  const ssize_t moved = ::process_vm_readv(owner, &local, 1, &remote, 1, 0);
  if (moved == static_cast<ssize_t>(size)) return {};
  return fail_call("process_vm_readv", moved < 0 ? errno : EFAULT);
}

SharedRead::SharedRead(HelpRequest& request, pid_t owner, std::byte* to, uint64_t from, size_t size)
    : request_(request),
      owner_(owner),
      to_(to),
      from_(from),
      size_(size),
      chunks_of_owner_(chunks_in(size)) {
  request.from = from;
  request.to = reinterpret_cast<uint64_t>(to);
  request.size = size;
  request.helped.store(0, std::memory_order_relaxed);
  request.failed.store(0, std::memory_order_relaxed);
  request.unclaimed.store(chunks_of_owner_, std::memory_order_release);
  for (size_t offset = 0; offset < size && claim_chunk(request); offset += kChunk) {
    --chunks_of_owner_;
    if (status_) {
      status_ = read_process(owner, to + offset, from + offset, std::min(kChunk, size - offset));
    }
  }
}

Status SharedRead::conclude() {
  const bool whole = !is_being_helped() && request_.failed.load(std::memory_order_relaxed) == 0;
  if (!status_ || whole) return status_;
  return read_process(owner_, to_, from_, size_);
}

bool help_read(HelpRequest& request, pid_t reader) {
  bool allowed = true;
  while (allowed && claim_chunk(request)) {
    // The request stands still until `helped` accounts for the chunk just claimed.
    const uint32_t helped = request.helped.load(std::memory_order_relaxed);
    const size_t offset = (chunks_in(request.size) - 1 - helped) * SharedRead::kChunk;
    const size_t size = std::min(SharedRead::kChunk, request.size - offset);
    const iovec local{reinterpret_cast<void*>(request.from + offset), size};
    const iovec remote{reinterpret_cast<void*>(request.to + offset), size};
    allowed = ::process_vm_writev(reader, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(size);
    if (!allowed) request.failed.store(1, std::memory_order_relaxed);
    request.helped.store(helped + 1, std::memory_order_release);
  }
  return allowed;
}

}  // namespace xe::shm

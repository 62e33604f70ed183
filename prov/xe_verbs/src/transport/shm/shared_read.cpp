#include "transport/shm/shared_read.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <chrono>

namespace xe::shm {
namespace {

uint32_t chunks_in(size_t size) { return (size + SharedRead::kChunk - 1) / SharedRead::kChunk; }

// The reader takes chunks from the front and the owner from the back, each counting its own, so
// that in repeated transfers a chunk tends to stay with the core that has it cached. Returns how
// many it took: several save system calls, but never more than half of a read.
uint32_t claim_chunks(HelpRequest& request) {
  constexpr uint32_t kMaxAtOnce = 4;
  uint32_t left = request.unclaimed.load(std::memory_order_acquire);
  while (left != 0) {
    const uint32_t half = chunks_in(request.size.load(std::memory_order_relaxed)) / 2;
    const uint32_t wanted = std::min(left, std::clamp(half, 1U, kMaxAtOnce));
    if (request.unclaimed.compare_exchange_weak(left, left - wanted)) return wanted;
  }
  return 0;
}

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
  request.size.store(size, std::memory_order_relaxed);
  request.helped.store(0, std::memory_order_relaxed);
  request.failed.store(0, std::memory_order_relaxed);
  request.unclaimed.store(chunks_of_owner_, std::memory_order_release);
  for (size_t offset = 0; offset < size;) {
    const uint32_t chunks = claim_chunks(request);
    if (chunks == 0) break;
    chunks_of_owner_ -= chunks;
    const size_t length = std::min(chunks * kChunk, size - offset);
    if (status_) status_ = read_process(owner, to + offset, from + offset, length);
    offset += length;
  }
  // The owner's last chunks take about as long as ours did.
  constexpr std::chrono::microseconds kPatience{100};
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (is_being_helped() && std::chrono::steady_clock::now() < deadline) {
  }
}

Status SharedRead::conclude() {
  const bool whole = !is_being_helped() && request_.failed.load(std::memory_order_relaxed) == 0;
  if (!status_ || whole) return status_;
  return read_process(owner_, to_, from_, size_);
}

bool help_read(HelpRequest& request, pid_t reader) {
  while (const uint32_t chunks = claim_chunks(request)) {
    // The request stands still until `helped` accounts for the chunks just claimed.
    const uint32_t helped = request.helped.load(std::memory_order_relaxed) + chunks;
    const size_t offset = (chunks_in(request.size) - helped) * SharedRead::kChunk;
    const size_t size = std::min(chunks * SharedRead::kChunk, request.size - offset);
    const iovec local{reinterpret_cast<void*>(request.from + offset), size};
    const iovec remote{reinterpret_cast<void*>(request.to + offset), size};
    const bool allowed =
        ::process_vm_writev(reader, &local, 1, &remote, 1, 0) == static_cast<ssize_t>(size);
    if (!allowed) request.failed.store(1, std::memory_order_relaxed);
    request.helped.store(helped, std::memory_order_release);
    if (!allowed) return false;
  }
  return true;
}

}  // namespace xe::shm

// Cross-memory copies, and both sides of a cooperative read.
#include "transport/shm/cma.hpp"

#include <sys/uio.h>

#include <algorithm>
#include <chrono>

namespace xe::shm {
namespace {

uint32_t chunks_in(size_t size) {
  return (size + CooperativeRead::kChunk - 1) / CooperativeRead::kChunk;
}

// Takes some of the remaining chunks and returns how many, or zero if none is left. Taking several
// saves system calls, but one side never takes more than half of a read at once.
//
// Only the count is shared. The reader works from the front of the range and the peer from the
// back, so that in repeated transfers a chunk tends to stay with the core that has it cached.
uint32_t take_chunks(CmaRequest& request) {
  constexpr uint32_t kMaxAtOnce = 4;
  uint32_t left = request.chunks_left.load(std::memory_order_acquire);
  while (left != 0) {
    const uint32_t half = chunks_in(request.size.load(std::memory_order_relaxed)) / 2;
    const uint32_t wanted = std::min(left, std::clamp(half, 1U, kMaxAtOnce));
    if (request.chunks_left.compare_exchange_weak(left, left - wanted)) return wanted;
  }
  return 0;
}

}  // namespace

Status cma_read(pid_t peer, void* to, uint64_t from, size_t size) {
  const iovec local{to, size};
  const iovec remote{reinterpret_cast<void*>(from), size};
  const ssize_t moved = ::process_vm_readv(peer, &local, 1, &remote, 1, 0);
  if (moved == static_cast<ssize_t>(size)) return {};
  return fail_call("process_vm_readv", moved < 0 ? errno : EFAULT);
}

Status cma_write(pid_t peer, uint64_t to, void* from, size_t size) {
  const iovec local{from, size};
  const iovec remote{reinterpret_cast<void*>(to), size};
  const ssize_t moved = ::process_vm_writev(peer, &local, 1, &remote, 1, 0);
  if (moved == static_cast<ssize_t>(size)) return {};
  return fail_call("process_vm_writev", moved < 0 ? errno : EFAULT);
}

CooperativeRead::CooperativeRead(CmaRequest& request, pid_t peer, std::byte* to, uint64_t from,
                                 size_t size)
    : request_(request),
      peer_(peer),
      to_(to),
      from_(from),
      size_(size),
      peer_chunks_(chunks_in(size)) {
  request.from = from;
  request.to = reinterpret_cast<uint64_t>(to);
  request.size.store(size, std::memory_order_relaxed);
  request.chunks_written.store(0, std::memory_order_relaxed);
  request.write_failed.store(0, std::memory_order_relaxed);
  request.chunks_left.store(peer_chunks_, std::memory_order_release);
  for (size_t offset = 0; offset < size;) {
    const uint32_t chunks = take_chunks(request);
    if (chunks == 0) break;
    peer_chunks_ -= chunks;
    const size_t length = std::min(chunks * kChunk, size - offset);
    if (status_) status_ = cma_read(peer, to + offset, from + offset, length);
    offset += length;
  }
  // The peer's last chunks take about as long as ours did, so a short spin usually sees them end.
  constexpr std::chrono::microseconds kMaxSpin{100};
  const auto deadline = std::chrono::steady_clock::now() + kMaxSpin;
  while (peer_is_writing() && std::chrono::steady_clock::now() < deadline) {
  }
}

Status CooperativeRead::finish() {
  const bool whole =
      !peer_is_writing() && request_.write_failed.load(std::memory_order_relaxed) == 0;
  if (!status_ || whole) return status_;
  return cma_read(peer_, to_, from_, size_);
}

bool write_cma_chunks(CmaRequest& request, pid_t reader) {
  while (const uint32_t chunks = take_chunks(request)) {
    // The reader does not reuse the request until chunks_written includes the chunks just taken, so
    // its other fields are stable here.
    const uint32_t written = request.chunks_written.load(std::memory_order_relaxed) + chunks;
    const size_t offset = (chunks_in(request.size) - written) * CooperativeRead::kChunk;
    const size_t size = std::min(chunks * CooperativeRead::kChunk, request.size - offset);
    auto* from = reinterpret_cast<void*>(request.from + offset);
    const bool allowed = cma_write(reader, request.to + offset, from, size).has_value();
    if (!allowed) request.write_failed.store(1, std::memory_order_relaxed);
    request.chunks_written.store(written, std::memory_order_release);
    if (!allowed) return false;
  }
  return true;
}

}  // namespace xe::shm

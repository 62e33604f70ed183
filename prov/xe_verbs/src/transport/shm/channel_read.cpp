// A channel's bulk reads, which are made in one of three ways:
//  - from host memory to host memory, through the ring's pipeline or by cross-memory attach;
//  - from device memory, by a GPU copy from the peer's imported allocation;
//  - from a shared host segment to device memory, by a GPU copy from our mapping of the segment.
#include <sched.h>

#include "gpu/device_allocation.hpp"
#include "gpu/share.hpp"
#include "transport/shm/channel.hpp"
#include "util/counters.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::shm {
namespace {

using transport::ReadStart;
using Clock = std::chrono::steady_clock;

ReadStart bad_source(Error why) { return {ReadStart::bad_source, std::move(why)}; }

}  // namespace

// Host memory needs only its address. Device memory needs the dma-buf that the pointer query
// exported, and the grant carries its IPC handle. `hold` then keeps the allocation, not an MR.
Result<transport::ReadGrant> Channel::grant_read(const gpu::Span& memory) {
  transport::ReadGrant grant;
  grant.buffer.address = reinterpret_cast<uint64_t>(memory.address);
  grant.buffer.size = memory.size;
  if (memory.on_host()) {
    if (!settings().cma) return fail(FI_EPERM, StagingReason::cma_off);
    grant.cpu_access = pipeline_writer_.allow(grant.buffer.address, memory.size);
    return grant;
  }
  const auto handle = gpu::share(memory);
  if (!handle) return fail(handle);
  grant.buffer.on_device = 1;
  grant.buffer.access = handle->bytes;
  grant.hold = memory.allocation;
  return grant;
}

Result<transport::ReadGrant> Channel::grant_segment_read(const gpu::Span& memory,
                                                         const gpu::SharedHandle& segment) {
  auto grant = grant_read(memory);
  if (!grant) return grant;
  grant->buffer.in_segment = 1;
  grant->buffer.access = segment.bytes;
  return grant;
}

ReadStart Channel::read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                        transport::Completion& completion) {
  // If the peer has gone, the next poll reports that, and the report fails the transfer.
  if (!check_source()) {
    events_.raise();
    return {ReadStart::busy};
  }
  if (from.on_device) return read_device(from, offset, into, completion);
  if (from.in_segment && !into.on_host()) return read_segment(from, offset, into, completion);
  if (!settings().cma) return bad_source(make_error(FI_EPERM, StagingReason::cma_off));
  if (!into.on_host())
    return {ReadStart::bad_destination, make_error(FI_EFAULT, StagingReason::source_on_host)};
  return read_host(from.address + offset, into, completion);
}

// Fails if either side has ended the connection. A peer that has closed may reuse its memory, so
// every read checks this after its copy too.
Status Channel::check_source() const {
  if (!ended_ && in_.ring.control().producer_state == kOpen) return {};
  return fail(FI_ECONNRESET, StagingReason::connection_ended);
}

ReadStart Channel::read_host(uint64_t from, const gpu::Span& into,
                             transport::Completion& completion) {
  const pid_t peer = in_.socket->peer_process();
  const bool is_own = peer == static_cast<pid_t>(self_.process);
  // The ring has room for one CmaRequest.
  if (cooperative_read_ && into.size >= CooperativeRead::kMinSize) return {ReadStart::busy};
  const ReversePipeline reverse{&out_.ring.control(), out_.ring.pipeline(), &pipeline_writer_,
                                self_.endpoint < peer_.endpoint ? &turn_chooser_ : nullptr};
  // The pipeline relies on cross-memory attach for whatever the peer leaves.
  const size_t piped = has_read_peer_ && in_.ring.pipeline() != nullptr
                           ? pipeline_reader_.read(in_.ring.control(), *in_.ring.pipeline(),
                                                   into.address, from, into.size, reverse)
                           : 0;
  const size_t left = into.size - piped;
  // A small get must not pay for the clock.
  const bool is_timed = reverse.chooser != nullptr && piped == 0 && left > wire::kEagerLimit;
  const auto start = is_timed ? Clock::now() : Clock::time_point();
  Status status;
  if (is_own) {
    // The source may be a region that has just been closed and unmapped, so the kernel copies it.
    status = cma_read(peer, into.address, from, into.size);
    if (!status && status.error().code != EFAULT) {
      std::memmove(into.address, reinterpret_cast<void*>(from), into.size);
      status = {};
    }
  } else if (left < CooperativeRead::kMinSize) {
    if (left != 0) status = cma_read(peer, into.address + piped, from + piped, left);
    has_read_peer_ = status.has_value();
  } else {
    cooperative_read_.emplace(in_.ring.control().cma, peer, into.address + piped, from + piped,
                              left);
    has_read_peer_ = !cooperative_read_->has_failed();
    // If our own copy failed, the sender must use another way, and only this call can return
    // bad_source to ask for that. So it waits for the peer, which has at most one batch of chunks
    // left to write.
    while (cooperative_read_->has_failed() && cooperative_read_->peer_is_writing() &&
           !in_.socket->peer_is_gone()) {
      ::sched_yield();
    }
    if (!cooperative_read_->has_failed() && cooperative_read_->peer_is_writing()) {
      cooperative_completion_ = &completion;
      reading_ = true;
      count(Counter::cma_bytes, into.size);
      return {ReadStart::started};
    }
    status = cooperative_read_->finish();
    cooperative_read_.reset();
  }
  if (is_timed) turn_chooser_.note_cma(left, Clock::now() - start);
  if (status) status = check_source();
  if (!status) return bad_source(status.error());
  count(Counter::cma_bytes, into.size);
  return {ReadStart::done};
}

// Imports the peer's allocation and starts a GPU copy. It returns `busy` until the peer's async
// thread has sent the dma-buf's descriptor.
ReadStart Channel::read_device(const wire::RemoteBuffer& from, uint64_t offset,
                               const gpu::Span& into, transport::Completion& completion) {
  gpu::Device* device = into.on_host() ? nullptr : into.allocation->device();
  auto source = gpu::open_shared({from.access}, from.size, device);
  if (!source && source.error().code == FI_EAGAIN) return {ReadStart::busy};
  if (!source) return bad_source(source.error());
  auto work = gpu::start_copy(into, source->part(offset, into.size));
  if (!work) return bad_source(work.error());
  device_copies_.push_back({&completion, source->allocation, nullptr, std::move(*work)});
  reading_ = true;
  count(Counter::ipc_bytes, into.size);
  return {ReadStart::started};
}

ReadStart Channel::read_segment(const wire::RemoteBuffer& from, uint64_t offset,
                                const gpu::Span& into, transport::Completion& completion) {
  auto segment = gpu::open_pinned_segment({from.access});
  if (!segment && segment.error().code == FI_EAGAIN) return {ReadStart::busy};
  if (!segment) return bad_source(segment.error());
  if (from.size > (*segment)->size)
    return bad_source(make_error(FI_EINVAL, StagingReason::segment_too_short));
  auto work = gpu::start_copy(into, (*segment)->part(offset, into.size));
  if (!work) return bad_source(work.error());
  device_copies_.push_back({&completion, std::move(*segment), nullptr, std::move(*work)});
  reading_ = true;
  return {ReadStart::started};
}

// Copies chunks for the peer's pipelined or cooperative read, and completes those of our reads that
// have ended. Returns whether it did either.
bool Channel::progress_reads() {
  bool worked = false;
  if (out_.ring.control().pipeline_state == PipelineState::kRequested &&
      out_.ring.pipeline() != nullptr) {
    pipeline_writer_.serve(out_.ring.control(), *out_.ring.pipeline());
    worked = true;
  }
  CmaRequest& request = out_.ring.control().cma;
  if (can_write_peer_ && request.chunks_left.load(std::memory_order_relaxed) != 0) {
    can_write_peer_ = write_cma_chunks(request, out_.socket->peer_process());
    worked = true;
  }
  if (cooperative_read_ && (!cooperative_read_->peer_is_writing() || in_.socket->peer_is_gone())) {
    const Status status = cooperative_read_->finish().and_then([this] { return check_source(); });
    cooperative_read_.reset();
    cooperative_completion_->finished(status);
    worked = true;
  }
  for (auto read = device_copies_.begin(); read != device_copies_.end();) {
    const auto done = read->work->done();
    if (done && !*done) {
      ++read;
      continue;
    }
    transport::Completion& completion = *read->completion;
    const Status status = done ? check_source() : fail(done);
    read = device_copies_.erase(read);
    completion.finished(status);
    worked = true;
  }
  reading_ = cooperative_read_ || !device_copies_.empty();
  if (ended_) release_rings();
  return worked;
}

}  // namespace xe::shm

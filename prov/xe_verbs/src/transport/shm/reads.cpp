// A channel's bulk transfers: cross-memory attach for host memory, and for device memory one copy
// from the peer's imported allocation.
#include <sched.h>

#include "gpu/device_allocation.hpp"
#include "gpu/share.hpp"
#include "transport/shm/channel.hpp"
#include "util/counters.hpp"
#include "util/settings.hpp"

namespace xe::shm {
namespace {

using transport::ReadStart;

ReadStart unreadable(Error why) { return {ReadStart::bad_source, std::move(why)}; }

}  // namespace

Result<transport::ReadGrant> Channel::grant_read(const gpu::Span& memory) {
  transport::ReadGrant grant;
  grant.buffer.address = reinterpret_cast<uint64_t>(memory.address);
  grant.buffer.size = memory.size;
  if (memory.on_host()) {
    if (!settings().cma) return fail(FI_EPERM, "FI_XE_VERBS_CMA is off");
    return grant;
  }
  const auto handle = gpu::share(memory);
  if (!handle) return fail(handle);
  grant.buffer.on_device = 1;
  grant.buffer.access = handle->bytes;
  grant.mr_ref = memory.allocation;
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
  // The end of the channel, which is about to be reported, ends the transfer.
  if (!check_source()) {
    attention_.raise();
    return {ReadStart::busy};
  }
  if (from.on_device) return read_device(from, offset, into, completion);
  if (from.in_segment && !into.on_host()) return read_segment(from, offset, into, completion);
  if (!settings().cma) return unreadable({FI_EPERM, "FI_XE_VERBS_CMA is off"});
  if (!into.on_host())
    return {ReadStart::bad_destination, {FI_EFAULT, "the source is on the host"}};
  return read_host(from.address + offset, into, completion);
}

// Once the peer has closed it may reuse its memory, so bytes read since are not to be trusted.
Status Channel::check_source() const {
  if (!ended_ && in_.ring.control().producer_closure == kOpen) return {};
  return fail(FI_ECONNRESET, "the connection ended during the transfer");
}

ReadStart Channel::read_host(uint64_t from, const gpu::Span& into,
                             transport::Completion& completion) {
  const pid_t owner = in_.line->peer_process();
  Status status;
  if (owner == static_cast<pid_t>(self_.process)) {
    std::memmove(into.address, reinterpret_cast<void*>(from), into.size);
  } else if (into.size < SharedRead::kWorthSharing) {
    status = read_process(owner, into.address, from, into.size);
  } else if (shared_read_) {
    return {ReadStart::busy};
  } else {
    shared_read_.emplace(in_.ring.control().help, owner, into.address, from, into.size);
    // The helper is at most one claim behind. If our own part failed, the transfer has to take
    // another route, which only this call can say.
    while (shared_read_->has_failed() && shared_read_->is_being_helped() && !in_.line->is_dead()) {
      ::sched_yield();
    }
    if (!shared_read_->has_failed() && shared_read_->is_being_helped()) {
      shared_read_completion_ = &completion;
      reading_ = true;
      count(Counter::cma_bytes, into.size);
      return {ReadStart::started};
    }
    status = shared_read_->conclude();
    shared_read_.reset();
  }
  if (status) status = check_source();
  if (!status) return unreadable(status.error());
  count(Counter::cma_bytes, into.size);
  return {ReadStart::done};
}

ReadStart Channel::read_device(const wire::RemoteBuffer& from, uint64_t offset,
                               const gpu::Span& into, transport::Completion& completion) {
  gpu::Device* device = into.on_host() ? nullptr : into.allocation->device();
  auto source = gpu::open_shared({from.access}, from.size, device);
  if (!source && source.error().code == FI_EAGAIN) return {ReadStart::busy};
  if (!source) return unreadable(source.error());
  auto work = gpu::start_copy(into, source->part(offset, into.size));
  if (!work) return unreadable(work.error());
  device_reads_.push_back({&completion, source->allocation, std::move(*work)});
  reading_ = true;
  count(Counter::ipc_bytes, into.size);
  return {ReadStart::started};
}

ReadStart Channel::read_segment(const wire::RemoteBuffer& from, uint64_t offset,
                                const gpu::Span& into, transport::Completion& completion) {
  auto segment = gpu::open_pinned_segment({from.access});
  if (!segment && segment.error().code == FI_EAGAIN) return {ReadStart::busy};
  if (!segment) return unreadable(segment.error());
  if (from.size > (*segment)->size) return unreadable({FI_EINVAL, "the segment is too short"});
  auto work = gpu::start_copy(into, (*segment)->part(offset, into.size));
  if (!work) return unreadable(work.error());
  device_reads_.push_back({&completion, std::move(*segment), std::move(*work)});
  reading_ = true;
  return {ReadStart::started};
}

bool Channel::move_bulk() {
  bool worked = false;
  HelpRequest& request = out_.ring.control().help;
  if (helps_ && request.unclaimed.load(std::memory_order_relaxed) != 0) {
    helps_ = help_read(request, out_.line->peer_process());
    worked = true;
  }
  if (shared_read_ && (!shared_read_->is_being_helped() || in_.line->is_dead())) {
    const Status status = shared_read_->conclude().and_then([this] { return check_source(); });
    shared_read_.reset();
    shared_read_completion_->finished(status);
    worked = true;
  }
  for (auto read = device_reads_.begin(); read != device_reads_.end();) {
    const auto done = read->work->done();
    if (done && !*done) {
      ++read;
      continue;
    }
    transport::Completion& completion = *read->completion;
    read = device_reads_.erase(read);
    completion.finished(done ? check_source() : fail(done));
    worked = true;
  }
  reading_ = shared_read_ || !device_reads_.empty();
  if (ended_ && !reading_) in_ = {};
  return worked;
}

}  // namespace xe::shm

// Direct RMA within a node. The initiator copies by cross-memory attach if the region is host
// memory, and with a GPU's copy engine through an import if it is device memory.
//
// Neither can be cut off by the target, so the two sides agree through the ring's `revocations` and
// `accessing`. Each stores to one and then loads the other, so at least one sees the other's store.
#include <algorithm>

#include "gpu/device_allocation.hpp"
#include "gpu/share.hpp"
#include "transport/shm/channel.hpp"
#include "util/counters.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::shm {

using transport::AccessStart;
using transport::RmaAccess;
using transport::RmaOrdering;

class Channel::Region final : public transport::RemoteRegion {
 public:
  Region(Channel& channel, const wire::RemoteBuffer& buffer, RmaOrdering ordering)
      : channel_(channel), buffer_(buffer), ordering_(ordering) {}

  AccessStart start_small(RmaAccess access, std::byte* local, size_t size,
                          transport::Completion& completion) override {
    return start(access, gpu::host_span(local, size), completion);
  }

  // start_small is a copy and no more, so there is nothing to save.
  int try_inject(uint64_t /*offset*/, const void* /*bytes*/, size_t /*size*/, uint64_t /*address*/,
                 uint64_t /*key*/) override {
    return kNotInjected;
  }

  AccessStart start(RmaAccess access, const gpu::Span& local,
                    transport::Completion& completion) override {
    // Copies finish in any order, and each holds one of the driver's events.
    constexpr uint32_t kMaxCopies = 64;
    if (channel_.accesses_ >= (ordering_ == RmaOrdering::all ? 1 : kMaxCopies))
      return AccessStart::busy;
    if (!access.writes &&
        std::ranges::any_of(channel_.device_copies_, &DeviceCopy::holds_back_reads)) {
      return AccessStart::busy;
    }
    OpenAccess open = channel_.begin_access();
    if (!open) return AccessStart::busy;
    return buffer_.on_device ? copy_on_device(access, local, completion, std::move(open))
                             : copy_on_host(access, local);
  }

 private:
  AccessStart copy_on_host(RmaAccess access, const gpu::Span& local) {
    if (!local.on_host()) {
      return decline(AccessStart::needs_bounce,
                     make_error(FI_EFAULT, StagingReason::source_on_host));
    }
    const pid_t peer = channel_.out_.socket->peer_process();
    const uint64_t remote = buffer_.address + access.offset;
    if (peer == static_cast<pid_t>(channel_.self_.process)) {
      auto* mapped = reinterpret_cast<std::byte*>(remote);
      std::memmove(access.writes ? mapped : local.address, access.writes ? local.address : mapped,
                   local.size);
    } else if (const Status copied = access.writes
                                         ? cma_write(peer, remote, local.address, local.size)
                                         : cma_read(peer, local.address, remote, local.size);
               !copied) {
      return decline(AccessStart::refused, copied.error());
    }
    count(Counter::cma_bytes, local.size);
    return AccessStart::done;
  }

  // The first access imports the region. The import is kept, because a second one would need the
  // target's async thread again.
  AccessStart copy_on_device(RmaAccess access, const gpu::Span& local,
                             transport::Completion& completion, OpenAccess open) {
    if (!imported_.allocation) {
      gpu::Device* device = local.on_host() ? nullptr : local.allocation->device();
      auto imported = gpu::open_shared({buffer_.access}, buffer_.size, device);
      if (!imported && imported.error().code == FI_EAGAIN) return AccessStart::busy;
      if (!imported) return decline(AccessStart::refused, imported.error());
      imported_ = std::move(*imported);
    }
    const gpu::Span remote = imported_.part(access.offset, local.size);
    auto work = access.writes ? gpu::start_copy(remote, local) : gpu::start_copy(local, remote);
    if (!work) return decline(AccessStart::refused, work.error());
    channel_.device_copies_.push_back(
        {&completion, remote.allocation, std::move(open), std::move(*work),
         !access.writes && ordering_ != RmaOrdering::none && local.size <= wire::kEagerLimit});
    channel_.reading_ = true;
    count(Counter::ipc_bytes, local.size);
    return AccessStart::started;
  }

  Channel& channel_;
  wire::RemoteBuffer buffer_;
  gpu::Span imported_;
  RmaOrdering ordering_;
};

Result<wire::RemoteBuffer> Channel::expose(transport::ExposedRegion& region) {
  // The region's span holds what the grant would.
  return grant_read(region.memory).map([](const auto& grant) { return grant.buffer; });
}

Result<std::unique_ptr<transport::RemoteRegion>> Channel::open_region(
    const wire::RemoteBuffer& buffer, RmaOrdering ordering, transport::InjectHandler& /*injects*/) {
  if (!buffer.on_device && !settings().cma) return fail(FI_EPERM, StagingReason::cma_off);
  return std::make_unique<Region>(*this, buffer, ordering);
}

// Announces an access. It returns null if a revocation is on its way, or if accesses from before
// the last one are unfinished, since the target waits for those.
Channel::OpenAccess Channel::begin_access() {
  if (ended_ || !out_.socket || out_.socket->has_hung_up()) return nullptr;
  RingControl& control = out_.ring.control();
  if (accesses_++ == 0) control.accessing = revocations_seen_ + 1;
  OpenAccess open(this);
  if (control.accessing.load(std::memory_order_relaxed) != control.revocations + 1) return nullptr;
  if (control.consumer_state == kOpen) return open;
  events_.raise();
  return nullptr;
}

void Channel::EndAccess::operator()(Channel* channel) const {
  if (--channel->accesses_ != 0) return;
  channel->out_.ring.control().accessing.store(0, std::memory_order_release);
}

uint64_t Channel::revoke() { return in_.socket ? ++in_.ring.control().revocations : 0; }

bool Channel::has_stopped(uint64_t revocation) {
  if (!in_.socket) return true;
  const uint64_t accessing = in_.ring.control().accessing;
  return accessing == 0 || accessing > revocation || in_.socket->peer_is_gone();
}

}  // namespace xe::shm

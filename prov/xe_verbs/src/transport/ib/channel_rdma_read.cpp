// RDMA read, which moves the data of a rendezvous. On the sender, grant_read() registers the buffer
// and packs its rkeys. On the receiver, read() registers the destination and stripes the read over
// the rails.
#include <algorithm>

#include "transport/ib/channel.hpp"

#include "transport/ib/packed_rkeys.hpp"
#include "util/staging_reason.hpp"

namespace xe::ib {

Result<transport::ReadGrant> Channel::grant_read(const gpu::Span& memory) {
  transport::ReadGrant grant;
  if (memory.size == 0) return grant;
  ZcopyOp source;
  source.rails = iface_.rails().size();
  if (const Status status = iface_.register_rails(memory, source); !status) {
    return fail(status.error().code == FI_EAGAIN ? FI_EIO : status.error().code, "{}",
                status.error().cause);
  }
  PackedRkeys access{static_cast<uint32_t>(source.rails)};
  for (size_t rail = 0; rail < source.rails; ++rail) {
    access.rkeys[rail] = source.mrs[rail]->rkey;
  }
  grant.buffer = access.describe(source.local_address, memory);
  grant.hold = std::make_shared<decltype(source.mrs)>(std::move(source.mrs));
  return grant;
}

transport::ReadStart Channel::read(const wire::RemoteBuffer& from, uint64_t offset,
                                   const gpu::Span& into, transport::Completion& completion) {
  using transport::ReadStart;
  if (!is_established()) return {ReadStart::busy};
  const auto access = PackedRkeys::of(from);
  if (!access || from.size > transport::kMaxRemoteBuffer) {
    return {ReadStart::bad_source, make_error(FI_EINVAL, StagingReason::bad_remote_buffer)};
  }
  ZcopyOp new_op;
  new_op.kind = into.on_host() ? ZcopyOp::Kind::read_to_host : ZcopyOp::Kind::read_to_device;
  new_op.rails = std::min<size_t>(access->rails, iface_.rails().size());
  if (const Status status = iface_.register_rails(into, new_op); !status) {
    // Outstanding reads release their locked memory when they complete, so a retry can succeed.
    if (status.error().code == FI_ENOMEM && main_qp_.reads() > 0) return {ReadStart::busy};
    return {ReadStart::bad_destination, status.error()};
  }
  new_op.completion = &completion;
  new_op.remote_address = from.address + offset;
  new_op.rkeys = access->rkeys;
  ZcopyOp& op = iface_.zcopy_ops().add(std::move(new_op));
  unposted_.push_back({&op, 0, op.size});
  post_reads();
  return {ReadStart::started};
}

// Cuts the waiting reads into slices and posts each on the least busy QP, until no QP has room.
// Completions call it again.
void Channel::post_reads() {
  while (is_established() && !unposted_.empty()) {
    const Slice rest = unposted_.front();
    const ZcopyOp& op = *rest.op;
    RcQp* qp = least_busy(op.rails);
    if (qp == nullptr) return;
    const Slice slice{rest.op, rest.offset, std::min(rest.size, op.slice_size)};
    const size_t rail = qp->rail_index();
    const int result = qp->read({op.local_address + slice.offset, slice.size, op.mrs[rail]->lkey},
                                op.remote_address + slice.offset, op.rkeys[rail], slice);
    if (result != 0 && qp == &main_qp_) {
      post_failed(result);
    } else if (result != 0) {
      drop_rail(*qp, check_verb("ibv_post_send", result).error());
    } else if (slice.size == rest.size) {
      unposted_.pop_front();
    } else {
      unposted_.front() = {rest.op, rest.offset + slice.size, rest.size - slice.size};
    }
  }
}

// Returns the QP with the fewest outstanding reads among those on the first `rails` rails that have
// room, or null if none has.
RcQp* Channel::least_busy(size_t rails) {
  RcQp* best = main_qp_.has_room_to_read() ? &main_qp_ : nullptr;
  for (RcQp& qp : std::span(extra_qps_).first(rails - 1)) {
    if (!qp.is_connected() || !qp.has_room_to_read()) continue;
    if (best == nullptr || qp.reads() < best->reads()) best = &qp;
  }
  return best;
}

}  // namespace xe::ib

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
  if (const Status status = iface_.register_rails(memory, rail_index(), source); !status) {
    return fail(status.error().code == FI_EAGAIN ? FI_EIO : status.error().code, "{}",
                status.error().cause);
  }
  PackedRkeys access{static_cast<uint16_t>(source.rails), static_cast<uint16_t>(rail_index())};
  for (size_t position = 0; position < source.rails; ++position) {
    access.rkeys[position] = source.mrs[route_.at(position).own]->rkey;
  }
  grant.buffer = access.describe(source.local_address, memory);
  grant.hold = std::make_shared<decltype(source.mrs)>(std::move(source.mrs));
  return grant;
}

transport::ReadStart Channel::read(const wire::RemoteBuffer& from, uint64_t offset,
                                   const gpu::Span& into, transport::Completion& completion) {
  using transport::ReadStart;
  request_connection();
  if (!is_established()) return {ReadStart::busy};
  const auto access = PackedRkeys::of(from);
  if (!access || from.size > transport::kMaxRemoteBuffer) {
    return {ReadStart::bad_source, make_error(FI_EINVAL, StagingReason::bad_remote_buffer)};
  }
  if (access->first_rail != route_.first.peer) return {ReadStart::stale_source};
  ZcopyOp new_op;
  new_op.kind = into.on_host() ? ZcopyOp::Kind::read_to_host : ZcopyOp::Kind::read_to_device;
  new_op.rails = std::min<size_t>(access->rails, route_.size());
  if (const Status status = iface_.register_rails(into, rail_index(), new_op); !status) {
    // Outstanding reads release their locked memory when they complete, so a retry can succeed.
    if (status.error().code == FI_ENOMEM && main_qp_.reads() > 0) return {ReadStart::busy};
    if (main_qp_.rail().is_up()) return {ReadStart::bad_destination, status.error()};
    on_path_failed(status.error());
    return {ReadStart::busy};
  }
  new_op.completion = &completion;
  new_op.remote_address = from.address + offset;
  new_op.rkeys = access->rkeys;
  ZcopyOp& op = iface_.zcopy_ops().add(std::move(new_op));
  unposted_.push_back({&op, 0, op.size});
  if (op.rails > 1) extra_rails().offer();
  post_reads();
  return {ReadStart::started};
}

ExtraRails& Channel::extra_rails() {
  if (!extra_rails_) {
    RcQpOwner& owner = *this;
    ControlSender& sender = *this;
    extra_rails_ = std::make_unique<ExtraRails>(iface_, route_, owner, sender);
  }
  return *extra_rails_;
}

// Cuts the waiting reads into slices and posts each on the least busy QP, until no QP has room.
// Completions call it again.
void Channel::post_reads() {
  while (is_established() && !unposted_.empty()) {
    const Slice rest = unposted_.front();
    const ZcopyOp& op = *rest.op;
    RcQp* qp = main_qp_.has_room_to_read() ? &main_qp_ : nullptr;
    if (op.rails > 1) qp = extra_rails_->least_busy(qp, op.rails);
    if (qp == nullptr) return;
    const Slice slice{rest.op, rest.offset, std::min(rest.size, op.slice_size)};
    const int result =
        qp->read({op.local_address + slice.offset, slice.size, op.mrs[qp->rail().index()]->lkey},
                 op.remote_address + slice.offset, op.rkeys[qp->position()], slice);
    if (result != 0 && qp == &main_qp_) {
      post_failed(result);
    } else if (result != 0) {
      const Error why = check_verb("ibv_post_send", result).error();
      std::ranges::copy(extra_rails_->drop(*qp, why), std::back_inserter(unposted_));
    } else if (slice.size == rest.size) {
      unposted_.pop_front();
    } else {
      unposted_.front() = {rest.op, rest.offset + slice.size, rest.size - slice.size};
    }
  }
}

// Posts the slices of a rail that has failed on the remaining rails.
void Channel::repeat_reads(const std::vector<Slice>& slices) {
  unposted_.insert(unposted_.begin(), slices.begin(), slices.end());
  post_reads();
}

bool Channel::has_reads() const {
  return !unposted_.empty() || main_qp_.reads() != 0 || (extra_rails_ && extra_rails_->has_reads());
}

}  // namespace xe::ib

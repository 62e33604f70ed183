// Connects the RMA QPs of two peers, and spreads an initiator's accesses over them.
#include "transport/ib/rma_connection.hpp"

#include <algorithm>

#include "util/staging_reason.hpp"

namespace xe::ib {
namespace {

using transport::AccessStart;
using transport::RmaAccess;
using transport::RmaOrdering;

Error connection_ended() { return make_error(FI_ECONNRESET, StagingReason::connection_ended); }

}  // namespace

class RmaConnection::Region final : public transport::RemoteRegion {
 public:
  Region(RmaConnection& connection, const wire::RemoteBuffer& buffer, const PackedRkeys& keys,
         RmaOrdering ordering)
      : connection_(connection),
        first_qp_(connection.qps_.front()),
        address_(buffer.address),
        generation_(connection.generation_),
        on_device_(buffer.on_device != 0),
        ordering_(ordering),
        keys_(keys) {}

  bool is_stale() const override { return generation_ != connection_.generation_; }

  AccessStart start_small(RmaAccess access, std::byte* local, size_t size,
                          transport::Completion& completion) override {
    if (is_stale() || connection_.unposted_.op != nullptr || !first_qp_.has_room()) [[unlikely]] {
      if (const auto outcome = why_not_now(); outcome != AccessStart::started) return outcome;
    }
    const RmaRequest request{{address_ + access.offset, keys_.rkeys[0]},
                             access.writes,
                             access.writes && on_device_,
                             ordering_ == RmaOrdering::all};
    first_qp_.add_small(request, local, size, completion);
    if (!connection_.listed_ && (access.more || first_qp_.has_unsignalled_tail())) {
      connection_.note_open_batch();
    }
    if (access.more) return AccessStart::started;
    connection_.check_post(first_qp_.post());
    if (access.writes) first_qp_.allow_injects();
    return AccessStart::started;
  }

  // Every call in it is a tail call, so that it saves no registers.
  int try_inject(uint64_t offset, const void* bytes, size_t size, uint64_t address,
                 uint64_t key) override {
    if (size - 1 >= kFewBytes) [[unlikely]]
      return kNotInjected;
    if (on_device_ || is_stale() || !first_qp_.can_inject()) return kNotInjected;
    if (!connection_.listed_) [[unlikely]]
      return inject_first(offset, bytes, size, address, key);
    return first_qp_.inject({address_ + offset, keys_.rkeys[0]}, bytes, size, address, key);
  }
  [[gnu::noinline]] int inject_first(uint64_t offset, const void* bytes, size_t size,
                                     uint64_t address, uint64_t key) {
    connection_.note_open_batch();
    return first_qp_.inject({address_ + offset, keys_.rkeys[0]}, bytes, size, address, key);
  }
  void on_inject_error(int result) override { connection_.check_post(result); }

  AccessStart start(RmaAccess access, const gpu::Span& local,
                    transport::Completion& completion) override {
    if (const auto outcome = why_not_now(); outcome != AccessStart::started) return outcome;
    using Kind = ZcopyOp::Kind;
    ZcopyOp op;
    op.kind = access.writes ? (on_device_ ? Kind::write_to_device : Kind::write_to_host)
                            : (local.on_host() ? Kind::read_to_host : Kind::read_to_device);
    // Nothing orders the requests of different rails.
    const bool follows_read =
        !access.writes && ordering_ != RmaOrdering::none && first_qp_.has_short_read();
    op.rails = ordering_ == RmaOrdering::all || follows_read
                   ? 1
                   : std::min<size_t>(keys_.rails, connection_.rails_);
    Iface& iface = connection_.iface_;
    if (const Status registered = iface.register_rails(local, connection_.route_.first.own, op);
        !registered) {
      // Outstanding accesses release their locked memory when they end, so a retry can succeed.
      // So it can when the link is back, or the channel has moved.
      if ((registered.error().code == FI_ENOMEM && first_qp_.outstanding() != 0) ||
          !first_qp_.qp().rail().is_up()) {
        return AccessStart::busy;
      }
      return decline(AccessStart::needs_bounce, registered.error());
    }
    op.completion = &completion;
    op.remote_address = address_ + access.offset;
    op.rkeys = keys_.rkeys;
    connection_.unposted_request_ = {{},
                                     access.writes,
                                     access.writes && (on_device_ || op.rails > 1),
                                     ordering_ == RmaOrdering::all};
    connection_.unposted_ = {&iface.zcopy_ops().add(std::move(op)), 0, uint32_t(local.size)};
    connection_.post_slices(access.more);
    return AccessStart::started;
  }

 private:
  // Returns `started` if an access can be taken. A full batch is posted to make room.
  AccessStart why_not_now() {
    if (is_stale()) {
      return decline(AccessStart::refused, connection_ended());
    }
    if (!first_qp_.has_room()) connection_.check_post(first_qp_.post());
    const bool ready = connection_.unposted_.op == nullptr && first_qp_.has_room();
    return ready ? AccessStart::started : AccessStart::busy;
  }

  RmaConnection& connection_;
  RmaQp& first_qp_;
  uint64_t address_;
  uint32_t generation_;
  bool on_device_;
  RmaOrdering ordering_;
  PackedRkeys keys_;
};

Result<transport::RmaSetup> RmaConnection::offer() {
  if (state_ > State::connected) return Failure(Error{FI_EAGAIN, {}});
  if (state_ != State::closed) return {};
  RmaQpList own;
  for (rails_ = 0; rails_ < std::min(rail_limit_, route_.size()); ++rails_) {
    Rail& rail = iface_.rails()[route_.at(rails_).own];
    if (rails_ != 0 && (iface_.free_qps() == 0 || !rail.is_up())) break;
    RmaQp& qp = qps_[rails_];
    const Status opened = qp.open(rail, rails_, *this);
    if (!opened) qp.qp().close();
    if (!opened && rails_ == 0) return fail(opened);
    if (!opened) break;
    own.qps[own.count++] = qp.qp().id();
  }
  state_ = State::offered;
  return own.pack();
}

Status RmaConnection::connect(Bytes answer) {
  if (state_ != State::offered) return {};
  const auto peer = RmaQpList::unpack(answer);
  Status status = peer.map([](const RmaQpList&) {});
  size_t connected = 0;
  while (status && connected < std::min<size_t>(rails_, peer->count)) {
    status = qps_[connected].qp().connect(route_.peer_at(connected), peer->qps[connected]);
    if (status) ++connected;
  }
  for (; rails_ > connected; --rails_) qps_[rails_ - 1].qp().close();
  state_ = connected != 0 ? State::connected : State::closed;
  return connected != 0 ? Status() : status;
}

// A grant can arrive after the connection has broken. Its region is then stale from the start.
Result<std::unique_ptr<transport::RemoteRegion>> RmaConnection::open_region(
    const wire::RemoteBuffer& buffer, RmaOrdering ordering, transport::InjectHandler& injects) {
  const auto keys = PackedRkeys::of(buffer);
  if (!keys) return fail(FI_EINVAL, StagingReason::bad_remote_buffer);
  qps_.front().set_inject_handler(injects);
  auto region = std::make_unique<Region>(*this, buffer, *keys, ordering);
  if (state_ != State::connected) ++generation_;
  return region;
}

// Cuts the waiting access into slices, and adds each to the QP with the fewest requests, until none
// has room. Completions call it again.
void RmaConnection::post_slices(bool more) {
  while (unposted_.op != nullptr && state_ == State::connected) {
    const ZcopyOp& op = *unposted_.op;
    const auto qp = std::ranges::min_element(std::span(qps_).first(op.rails), {},
                                             std::mem_fn(&RmaQp::outstanding));
    if (!qp->has_room()) check_post(qp->post());
    // A few slices keep a rail busy, and a faster rail then ends up with more of them.
    constexpr uint32_t kStripedDepth = 8;
    if (!qp->has_room() || (op.rails > 1 && qp->outstanding() >= kStripedDepth)) break;
    const Slice slice{unposted_.op, unposted_.offset, std::min(unposted_.size, op.slice_size)};
    unposted_request_.remote = {op.remote_address + slice.offset, op.rkeys[qp->qp().position()]};
    qp->add_slice(
        unposted_request_,
        {op.local_address + slice.offset, slice.size, op.mrs[qp->qp().rail().index()]->lkey}, slice,
        op.rails > 1);
    unposted_ = slice.size == unposted_.size
                    ? Slice{}
                    : Slice{slice.op, slice.offset + slice.size, unposted_.size - slice.size};
  }
  for (RmaQp& qp : std::span(qps_).first(rails_)) {
    if (!more) check_post(qp.post());
    if (qp.has_open_batch()) note_open_batch();
  }
}

// It is not known which requests of the batch were posted. At the next tick the target is asked, as
// after a broken path.
void RmaConnection::on_post_failed(int result) {
  const Error why = check_verb("ibv_post_send", result).error();
  if (why.code != EIO) channel_.disconnect(why);
  ++generation_;
  state_ = State::draining;
  for (RmaQp& qp : qps_) qp.qp().close();
}

void RmaConnection::note_open_batch() {
  if (!std::exchange(listed_, true)) iface_.add_open_batch(*this);
}

void RmaConnection::close_batches() {
  listed_ = false;
  for (RmaQp& qp : std::span(qps_).first(rails_)) check_post(qp.close_batch());
}

// When one QP breaks, the others finish what they have.
void RmaConnection::completed(RcQp& rc_qp, const WrResources& /*resources*/, ibv_wc_status status) {
  RmaQp& qp = qps_[rc_qp.position()];
  if (status == IBV_WC_SUCCESS) {
    qp.release_finished(iface_.zcopy_ops());
    if (unposted_.op != nullptr) post_slices(false);
    if (qp.has_open_batch()) note_open_batch();
    if (state_ == State::draining) end_if_drained();
    return;
  }
  const Error why = explain_completion(rc_qp, status);
  if (std::exchange(state_, State::draining) != State::draining) ++generation_;
  if (is_path_failure(status)) {
    if (rc_qp.position() != 0) rail_limit_ = rc_qp.position();
    qp.abandon(qp.executed_before_failure(), why, iface_.zcopy_ops());
  } else {
    qp.close(qp.executed_before_failure(), why, iface_.zcopy_ops());
  }
  fail_unposted(why);
  end_if_drained();
}

// A NIC that has failed completes nothing more.
void RmaConnection::on_tick() {
  if (state_ == State::awaiting_psns) channel_.wake_peer();
  for (RmaQp& qp : std::span(qps_).first(rails_)) {
    if (!qp.qp().is_connected() || !qp.qp().rail().nic().failed()) continue;
    const Error why{FI_EIO, "the NIC has failed"};
    begin_draining(why);
    qp.abandon(0, why, iface_.zcopy_ops());
  }
  end_if_drained();
}

void RmaConnection::begin_draining(const Error& why) {
  ++generation_;
  state_ = State::draining;
  fail_unposted(why);
}

void RmaConnection::drain() {
  rail_limit_ = kMaxRails;
  if (state_ == State::closed || state_ == State::awaiting_psns) return;
  begin_draining(connection_ended());
  close_batches();
  end_if_drained();
}

void RmaConnection::end_if_drained() {
  if (state_ != State::draining || is_busy()) return;
  iface_.request_slow_progress();
  if (is_idle()) return close({});
  state_ = State::awaiting_psns;
  for (RmaQp& qp : qps_) qp.qp().close();
  sender_.send_control({ControlPacket::Kind::psn_query});
}

void RmaConnection::settle(const std::array<uint32_t, kMaxRails>& responders_psns) {
  if (state_ != State::awaiting_psns) return;
  for (size_t position = 0; position < rails_; ++position) {
    if (qps_[position].settle(responders_psns[position], connection_ended(), iface_.zcopy_ops())) {
      continue;
    }
    return channel_.disconnect(
        {FI_EIO,
         "the link broke during a direct write, and the peer's NIC cannot tell whether it arrived; "
         "FI_XE_VERBS_REMOTE_WRITE=off avoids this"});
  }
  close({});
}

bool RmaConnection::is_idle() const {
  return std::ranges::all_of(qps_, [](const RmaQp& qp) { return qp.outstanding() == 0; });
}

bool RmaConnection::is_busy() const {
  return std::ranges::any_of(
      qps_, [](const RmaQp& qp) { return qp.qp().is_open() && qp.outstanding() != 0; });
}

void RmaConnection::move_to_error() {
  begin_draining(connection_ended());
  for (RmaQp& qp : qps_) qp.move_to_error();
}

void RmaConnection::fail_unposted(const Error& why) {
  if (unposted_.op == nullptr) return;
  iface_.zcopy_ops().complete_slice(std::exchange(unposted_, {}), Failure(why));
}

void RmaConnection::close(const Error& why) {
  ++generation_;
  state_ = State::draining;
  for (RmaQp& qp : std::span(qps_).first(std::exchange(rails_, 0))) {
    qp.close(0, why, iface_.zcopy_ops());
  }
  fail_unposted(why);
  state_ = State::closed;
}

}  // namespace xe::ib

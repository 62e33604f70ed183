// Connects the RMA QPs of two peers, and spreads an initiator's accesses over them.
#include "transport/ib/rma_connection.hpp"

#include <algorithm>

#include "util/random.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::ib {
namespace {

using transport::AccessStart;
using transport::RmaAccess;
using transport::RmaOrdering;

ConnectionInfo start_info(const Iface& iface) {
  return {.keepalive_addr =
              reinterpret_cast<uintptr_t>(iface.rails().front().nic().keepalive_mr().addr),
          .first_psn = static_cast<uint32_t>(random_id() & kMax24Bit)};
}

transport::RmaSetup pack_info(const ConnectionInfo& info) {
  return {bytes_of(info).begin(), bytes_of(info).end()};
}

Result<ConnectionInfo> unpack_info(Bytes bytes) {
  const auto info = take<ConnectionInfo>(bytes);
  if (info && is_valid(*info)) return *info;
  return fail(EPROTO, "the peer has no queue pairs for RMA");
}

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
    if (const Status registered = iface.register_rails(local, op); !registered) {
      // Outstanding accesses release their locked memory when they end, so a retry can succeed.
      if (registered.error().code == FI_ENOMEM && first_qp_.outstanding() != 0) {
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
      return decline(AccessStart::refused,
                     make_error(FI_ECONNRESET, StagingReason::connection_ended));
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
  if (state_ == State::draining) return Failure(Error{FI_EAGAIN, {}});
  if (state_ != State::closed) return {};
  ConnectionInfo info = start_info(iface_);
  for (rails_ = 0; rails_ < rail_limit_; ++rails_) {
    RmaQp& qp = qps_[rails_];
    const Status opened =
        qp.open(iface_.rails()[rails_], rails_, rails_ == 0 ? iface_.inline_size() : 0, *this);
    if (!opened) qp.qp().close();
    if (!opened && rails_ == 0) return fail(opened);
    if (!opened) break;
    info.rails[info.rail_count++] = qp.qp().info();
  }
  first_psn_ = info.first_psn;
  state_ = State::offered;
  return pack_info(info);
}

Status RmaConnection::connect(Bytes answer) {
  if (state_ != State::offered) return {};
  const auto peer = unpack_info(answer);
  Status status = peer.map([](const ConnectionInfo&) {});
  size_t connected = 0;
  while (status && connected < std::min<size_t>(rails_, peer->rail_count)) {
    status = qps_[connected].qp().connect(peer->rails[connected], first_psn_, peer->first_psn);
    if (status) ++connected;
  }
  for (; rails_ > connected; --rails_) qps_[rails_ - 1].qp().close();
  state_ = connected != 0 ? State::connected : State::closed;
  if (connected == 0) return status;
  qps_.front().set_keepalive({peer->keepalive_addr, peer->rails[0].keepalive_rkey});
  return {};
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
  while (unposted_.op != nullptr) {
    const ZcopyOp& op = *unposted_.op;
    const auto qp = std::ranges::min_element(std::span(qps_).first(op.rails), {},
                                             std::mem_fn(&RmaQp::outstanding));
    if (!qp->has_room()) check_post(qp->post());
    // A few slices keep a rail busy, and a faster rail then ends up with more of them.
    constexpr uint32_t kStripedDepth = 8;
    if (!qp->has_room() || (op.rails > 1 && qp->outstanding() >= kStripedDepth)) break;
    const size_t rail = qp->qp().rail_index();
    const Slice slice{unposted_.op, unposted_.offset, std::min(unposted_.size, op.slice_size)};
    unposted_request_.remote = {op.remote_address + slice.offset, op.rkeys[rail]};
    qp->add_slice(unposted_request_,
                  {op.local_address + slice.offset, slice.size, op.mrs[rail]->lkey}, slice,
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

// It is not known which requests of the batch were posted, so none may complete. They all fail when
// the channel has closed.
void RmaConnection::on_post_failed(int result) {
  channel_.disconnect(check_verb("ibv_post_send", result).error());
  ++generation_;
  for (RmaQp& qp : qps_) qp.qp().close();
}

void RmaConnection::note_open_batch() {
  if (!std::exchange(listed_, true)) iface_.add_open_batch(*this);
}

void RmaConnection::close_batches() {
  listed_ = false;
  for (RmaQp& qp : std::span(qps_).first(rails_)) check_post(qp.close_batch());
}

// When one QP breaks, the others finish what they have. Cutting them off would leave it unknown
// which of their writes have happened, and none may happen twice.
void RmaConnection::completed(RcQp& rc_qp, const WrResources& /*resources*/, ibv_wc_status status) {
  RmaQp& qp = qps_[rc_qp.rail_index()];
  if (status == IBV_WC_SUCCESS) {
    qp.release_finished(iface_.zcopy_ops());
    if (unposted_.op != nullptr) post_slices(false);
    if (qp.has_open_batch()) note_open_batch();
  } else {
    if (status == IBV_WC_RETRY_EXC_ERR && rc_qp.rail_index() != 0) rail_limit_ = rc_qp.rail_index();
    if (std::exchange(state_, State::draining) != State::draining) ++generation_;
    const Error why = explain_completion(rc_qp, status);
    qp.close(qp.executed_before_failure(), why, iface_.zcopy_ops());
    fail_unposted(why);
  }
  if (state_ != State::draining || !is_idle()) return;
  close({});
  iface_.request_slow_progress();
}

bool RmaConnection::is_idle() const {
  return std::ranges::all_of(qps_, [](const RmaQp& qp) { return qp.outstanding() == 0; });
}

void RmaConnection::move_to_error() {
  ++generation_;
  state_ = State::draining;
  fail_unposted({FI_ECONNRESET, std::string(text_of(StagingReason::connection_ended))});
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

Result<transport::RmaSetup> RmaResponder::accept(Iface& iface, Bytes offer) {
  if (offer.empty()) return {};
  const auto peer = unpack_info(offer);
  if (!peer) return fail(peer);
  qps_.clear();
  ConnectionInfo info = start_info(iface);
  const RcQpConfig config{
      .sends = 1,
      .remote_access = IBV_ACCESS_REMOTE_READ |
                       (settings().remote_write ? unsigned{IBV_ACCESS_REMOTE_WRITE} : 0U)};
  for (size_t rail = 0; rail < std::min<size_t>(iface.rails().size(), peer->rail_count); ++rail) {
    RcQp& qp = qps_.emplace_back();
    Status status;
    with_async_blocked([&] { status = qp.open(iface.rails()[rail], rail, config, *this); });
    if (status) status = qp.connect(peer->rails[rail], info.first_psn, peer->first_psn);
    if (!status) qps_.pop_back();
    if (!status && rail == 0) return fail(status);
    if (!status) break;
    info.rails[info.rail_count++] = qp.info();
  }
  return pack_info(info);
}

}  // namespace xe::ib

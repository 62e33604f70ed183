// Creates and connects an RC QP, posts its work requests, and accounts for their completions.
#include "transport/ib/rc_qp.hpp"

#include <algorithm>
#include <bit>

#include "util/random.hpp"
#include "util/settings.hpp"

namespace xe::ib {
namespace {

// A receiver-not-ready (RNR) NAK means that the peer's process is slow or stopped, and is retried
// for ever.
constexpr uint8_t kInfiniteRnrRetry = 7;
constexpr uint8_t kShortRnrTimer = 8;  // This encodes 0.16 ms.
constexpr uint8_t kLongRnrTimer = 14;  // This encodes 1.28 ms.

constexpr int kMaxRdAtomic = 16;

// Creates the QP, and sets `inline_size` to the amount of inline data that the driver has granted.
Result<Owned<ibv_qp>> create_qp(const Nic& nic, ibv_cq* cq, const RcQpConfig& config,
                                uint32_t& inline_size) {
  const bool shared = config.srq != nullptr;
  ibv_qp_init_attr wanted{};
  auto qp = create("ibv_create_qp", [&] {
    wanted = {.qp_context = nullptr,
              .send_cq = cq,
              .recv_cq = cq,
              .srq = config.srq,
              .cap = {.max_send_wr = config.sends,
                      .max_recv_wr = shared ? 0 : std::max(config.receives, 1U),
                      .max_send_sge = static_cast<uint32_t>(std::min(nic.limits().max_sge, 2)),
                      .max_recv_sge = shared ? 0U : 1U,
                      .max_inline_data = config.inline_size},
              .qp_type = IBV_QPT_RC,
              // With 1, mlx5 would copy a small read to its destination with the CPU.
              .sq_sig_all = 0};
    return ibv_create_qp(nic.pd(), &wanted);
  });
  inline_size = std::min(wanted.cap.max_inline_data, config.inline_size);
  return qp;
}

// A NIC waits 4.096 us << N for an ACK. This returns the least N that waits as long as is set.
uint8_t ack_timeout_exponent() {
  const uint64_t units = std::chrono::nanoseconds(settings().ack_timeout).count() / 4096;
  return std::min<uint64_t>(std::bit_width(units - 1), 31);
}

// An ibv_mtu of N stands for 128 << N bytes.
uint8_t path_mtu(const Port& port) {
  return std::min<uint64_t>(port.attributes.active_mtu, std::countr_zero(settings().mtu / 128));
}

uint8_t clamp_rd_atomic(int limit) { return std::clamp(limit, 1, kMaxRdAtomic); }

}  // namespace

Status RcQp::open(Rail& rail, size_t position, const RcQpConfig& config, RcQpOwner& owner) {
  rail_ = &rail;
  position_ = position;
  min_rnr_timer_ = config.is_one_of_many ? kLongRnrTimer : kShortRnrTimer;
  owner_ = &owner;
  connected_ = false;
  finished_ = signalled_ = posted_;
  RcQpConfig fitted = config;
  fitted.sends = std::min<uint32_t>(config.sends, rail.nic().limits().max_qp_wr);
  capacity_ = fitted.sends - 1;
  signal_mask_ = std::bit_ceil(std::max(capacity_ / 4, 1U)) - 1;
  update_unsignalled_limit();
  unsignalled_.qp = this;
  contexts_.assign(std::bit_ceil(fitted.sends), unsignalled_);
  context_mask_ = contexts_.size() - 1;

  Status status =
      store(cq_reservation_, rail.cqs().reserve(static_cast<int>(fitted.sends + fitted.receives)));
  if (status) {
    status = store(qp_, create_qp(rail.nic(), cq_reservation_.cq(), fitted, inline_size_));
  }
  if (!status) return status;
  id_ = {qp_->qp_num, static_cast<uint32_t>(random_id() & kMax24Bit)};
  ibv_qp_attr initial{};
  initial.qp_state = IBV_QPS_INIT;
  initial.pkey_index = rail.port().pkey_index;
  initial.port_num = rail.port().number;
  initial.qp_access_flags = config.remote_access;
  return modify(initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

RailInfo describe_rail(const Rail& rail) {
  const Port& port = rail.port();
  return {.gid = port.gid,
          .keepalive_rkey = rail.nic().keepalive_rkey(),
          .lid = port.attributes.lid,
          .mtu = path_mtu(port),
          .max_rd_atomic = clamp_rd_atomic(rail.nic().limits().max_qp_rd_atom)};
}

Status RcQp::connect_to_itself() { return connect(describe_rail(*rail_), id_); }

Status RcQp::connect(const RailInfo& rail, QpId peer) {
  const RailInfo own = describe_rail(*rail_);
  mtu_ = std::min(own.mtu, rail.mtu);
  peer_psn_ = peer.first_psn;
  keepalive_rkey_ = rail.keepalive_rkey;
  ibv_qp_attr rtr{};
  rtr.qp_state = IBV_QPS_RTR;
  rtr.ah_attr = make_ah_attr(rail_->port(), rail.gid, rail.lid);
  rtr.path_mtu = static_cast<ibv_mtu>(mtu_);
  rtr.dest_qp_num = peer.qp_num;
  rtr.rq_psn = peer.first_psn;
  rtr.max_dest_rd_atomic = own.max_rd_atomic;
  rtr.min_rnr_timer = min_rnr_timer_;
  Status status = modify(rtr, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (!status) return status;
  ibv_qp_attr rts{};
  rts.qp_state = IBV_QPS_RTS;
  rts.sq_psn = id_.first_psn;
  rts.timeout = ack_timeout_exponent();
  rts.retry_cnt = settings().retries;
  rts.rnr_retry = kInfiniteRnrRetry;
  rts.max_rd_atomic =
      std::min(rail.max_rd_atomic, clamp_rd_atomic(rail_->nic().limits().max_qp_init_rd_atom));
  status = modify(rts, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                           IBV_QP_MAX_QP_RD_ATOMIC);
  connected_ = status.has_value();
  return status;
}

std::optional<uint32_t> RcQp::expected_psn() const {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr unused{};
  if (!is_open() || ibv_query_qp(handle(), &attributes, IBV_QP_RQ_PSN, &unused) != 0) {
    return std::nullopt;
  }
  return attributes.rq_psn & kMax24Bit;
}

Status RcQp::move_to_error() {
  ibv_qp_attr failed{};
  failed.qp_state = IBV_QPS_ERR;
  return modify(failed, 0);
}

std::vector<WrResources> RcQp::close() {
  qp_.reset();
  cq_reservation_ = {};
  reads_ = 0;
  std::vector<WrResources> unfinished;
  for (WrContext& context : contexts_) {
    if (context.resources.buffer != nullptr || context.resources.slice.op != nullptr) {
      unfinished.push_back(std::exchange(context.resources, {}));
    }
  }
  return unfinished;
}

int RcQp::send(std::span<ibv_sge> parts, const WrResources& resources, unsigned flags) {
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  request.sg_list = parts.data();
  request.num_sge = static_cast<int>(parts.size());
  return post(request, flags, resources);
}

int RcQp::read(ibv_sge into, uint64_t from, uint32_t rkey, const Slice& slice) {
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_READ;
  request.sg_list = &into;
  request.num_sge = 1;
  request.wr.rdma = {from, rkey};
  if (slice.op != nullptr) ++reads_;
  return post(request, 0, {nullptr, slice});
}

// Posts a signalled work request, whose context holds `resources` until it completes.
int RcQp::post(ibv_send_wr& request, unsigned flags, const WrResources& resources) {
  signalled_ = ++posted_;
  update_unsignalled_limit();
  WrContext& context = contexts_[posted_ & context_mask_];
  context.number = posted_;
  request.wr_id = reinterpret_cast<uintptr_t>(&context);
  request.send_flags = flags | IBV_SEND_SIGNALED;
  ibv_send_wr* bad_wr = nullptr;
  const int result = ibv_post_send(handle(), &request, &bad_wr);
  if (result == 0) context.resources = resources;
  return result;
}

// Works out how many more requests may be unsignalled: they must fit the send queue and stop before
// the next multiple of the signalling interval. The fast path then tests both with one comparison.
void RcQp::update_unsignalled_limit() {
  const uint32_t room = has_room() ? capacity_ - outstanding() : 0;
  unsignalled_limit_ = posted_ + std::min(room, ~posted_ & signal_mask_);
}

void RcQp::retire(const ibv_wc& completion) {
  const WrContext& context = WrContext::of(completion);
  if (&context == &context.qp->unsignalled_) return;
  context.qp->finished_ = context.number;
  context.qp->update_unsignalled_limit();
}

void RcQp::complete(const ibv_wc& completion) {
  RcQp& qp = *WrContext::of(completion).qp;
  // Some drivers leave the completions of a destroyed QP in the CQ.
  if (!qp.is_open() || completion.qp_num != qp.handle()->qp_num) return;
  retire(completion);
  const WrResources resources = std::exchange(WrContext::of(completion).resources, {});
  if (resources.slice.op != nullptr && resources.buffer == nullptr) --qp.reads_;
  qp.owner_->completed(qp, resources, completion.status);
}

Status RcQp::modify(ibv_qp_attr attributes, int mask) {
  return check_verb("ibv_modify_qp", ibv_modify_qp(handle(), &attributes, mask | IBV_QP_STATE));
}

Result<uint32_t> negotiate_inline_size(Rail& rail, ibv_srq* srq) {
  Result<uint32_t> result;
  // With 220 bytes inline, a work queue entry fills 256 bytes.
  for (const uint32_t size : {220U, 128U, 96U, 64U, 32U, 0U}) {
    uint32_t granted = 0;
    result =
        create_qp(rail.nic(), rail.cqs().at(0), {1, size, 0, srq}, granted).map([&](const auto&) {
          return granted;
        });
    if (result) break;
  }
  return result;
}

bool is_path_failure(ibv_wc_status status) {
  return status != IBV_WC_LOC_LEN_ERR && status != IBV_WC_LOC_PROT_ERR &&
         status != IBV_WC_LOC_ACCESS_ERR && status != IBV_WC_REM_ACCESS_ERR &&
         status != IBV_WC_REM_INV_REQ_ERR;
}

Error explain_completion(const RcQp& qp, ibv_wc_status status) {
  const std::string port = qp.rail().port().name();
  if (is_path_failure(status) && !qp.rail().is_up()) {
    return {FI_EHOSTUNREACH, fmt::format("the link is down at our own port {}", port)};
  }
  if (status == IBV_WC_RETRY_EXC_ERR) {
    return {FI_EHOSTUNREACH,
            fmt::format("the peer no longer answers on {}: it has died or the link is down", port)};
  }
  return {FI_EIO, fmt::format("the connection on {} broke: {}", port, ibv_wc_status_str(status))};
}

}  // namespace xe::ib

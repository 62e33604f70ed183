#include "transport/ib/lane.hpp"

#include <algorithm>
#include <bit>

namespace xe::ib {
namespace {

// A peer's NIC that does not answer is given up after seven waits of 4.096 us << 18: 7.5 s. One
// that answers "not ready", because its process is slow or stopped, is tried for ever.
constexpr uint8_t kAckTimeout = 18;
constexpr uint8_t kRetries = 6;
constexpr uint8_t kRetryForEver = 7;
constexpr uint8_t kNotReadyPause = 8;  // 0.16 ms

constexpr int kMaxReadsAtOnce = 16;

Result<Owned<ibv_qp>> create_pair(const Nic& nic, ibv_cq* completions, const LaneShape& shape,
                                  uint32_t& inline_size) {
  const bool shared = shape.shared_receives != nullptr;
  ibv_qp_init_attr wanted{};
  auto pair = create("ibv_create_qp", [&] {
    wanted = {.qp_context = nullptr,
              .send_cq = completions,
              .recv_cq = completions,
              .srq = shape.shared_receives,
              .cap = {.max_send_wr = shape.sends,
                      .max_recv_wr = shared ? 0 : std::max(shape.receives, 1U),
                      .max_send_sge = static_cast<uint32_t>(std::min(nic.limits().max_sge, 2)),
                      .max_recv_sge = shared ? 0U : 1U,
                      .max_inline_data = shape.inline_size},
              .qp_type = IBV_QPT_RC,
              .sq_sig_all = 0};
    return ibv_create_qp(nic.domain(), &wanted);
  });
  inline_size = std::min(wanted.cap.max_inline_data, shape.inline_size);
  return pair;
}

uint8_t reads_at_once(int limit) { return std::clamp(limit, 1, kMaxReadsAtOnce); }

}  // namespace

Status Lane::open(Rail& rail, size_t rail_index, const LaneShape& shape, LaneOwner& owner) {
  rail_ = &rail;
  rail_index_ = rail_index;
  owner_ = &owner;
  LaneShape fitted = shape;
  fitted.sends = std::min<uint32_t>(shape.sends, rail.nic().limits().max_qp_wr);
  capacity_ = fitted.sends - 1;
  signal_mask_ = std::bit_ceil(std::max(capacity_ / 4, 1U)) - 1;
  plan_quiet();
  unsignalled_.lane = this;
  works_.assign(std::bit_ceil(fitted.sends), unsignalled_);

  Status status = keep(room_, rail.reserve(static_cast<int>(fitted.sends + fitted.receives)));
  if (status) status = keep(pair_, create_pair(rail.nic(), room_.queue, fitted, inline_size_));
  if (!status) return status;
  ibv_qp_attr initial{};
  initial.qp_state = IBV_QPS_INIT;
  initial.pkey_index = rail.port().pkey_index;
  initial.port_num = rail.port().number;
  initial.qp_access_flags = IBV_ACCESS_REMOTE_READ;
  return modify(initial, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

RailOffer Lane::offer() const {
  const Port& port = rail_->port();
  return {.gid = port.gid,
          .queue_pair = pair_->qp_num,
          .beacon_key = rail_->nic().beacon().rkey,
          .lid = port.attributes.lid,
          .mtu = static_cast<uint8_t>(port.attributes.active_mtu),
          .reads = reads_at_once(rail_->nic().limits().max_qp_rd_atom)};
}

Status Lane::join(const RailOffer& peer, uint32_t own_sequence, uint32_t peer_sequence) {
  const RailOffer own = offer();
  ibv_qp_attr receiving{};
  receiving.qp_state = IBV_QPS_RTR;
  receiving.ah_attr = route_to(rail_->port(), peer.gid, peer.lid);
  receiving.path_mtu = static_cast<ibv_mtu>(std::min(own.mtu, peer.mtu));
  receiving.dest_qp_num = peer.queue_pair;
  receiving.rq_psn = peer_sequence;
  receiving.max_dest_rd_atomic = own.reads;
  receiving.min_rnr_timer = kNotReadyPause;
  Status status = modify(receiving, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (!status) return status;
  ibv_qp_attr sending{};
  sending.qp_state = IBV_QPS_RTS;
  sending.sq_psn = own_sequence;
  sending.timeout = kAckTimeout;
  sending.retry_cnt = kRetries;
  sending.rnr_retry = kRetryForEver;
  sending.max_rd_atomic =
      std::min(peer.reads, reads_at_once(rail_->nic().limits().max_qp_init_rd_atom));
  status = modify(sending, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                               IBV_QP_MAX_QP_RD_ATOMIC);
  joined_ = status.has_value();
  return status;
}

Status Lane::halt() {
  ibv_qp_attr failed{};
  failed.qp_state = IBV_QPS_ERR;
  return modify(failed, 0);
}

std::vector<Load> Lane::close() {
  pair_.reset();
  room_ = {};
  std::vector<Load> loads;
  for (Work& work : works_) {
    if (work.load.buffer != nullptr || work.load.piece.transfer != nullptr) {
      loads.push_back(std::exchange(work.load, {}));
    }
  }
  return loads;
}

int Lane::send(std::span<ibv_sge> parts, const Load& load) {
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  request.sg_list = parts.data();
  request.num_sge = static_cast<int>(parts.size());
  return post(request, 0, load);
}

int Lane::read(ibv_sge into, uint64_t from, uint32_t key, const Piece& piece) {
  ibv_send_wr request{};
  request.opcode = IBV_WR_RDMA_READ;
  request.sg_list = &into;
  request.num_sge = 1;
  request.wr.rdma = {from, key};
  if (piece.transfer != nullptr) ++reads_;
  return post(request, 0, {nullptr, piece});
}

int Lane::post(ibv_send_wr& request, unsigned flags, const Load& load) {
  signalled_ = ++posted_;
  plan_quiet();
  Work& work = works_[posted_ & (works_.size() - 1)];
  work.number = posted_;
  request.wr_id = reinterpret_cast<uintptr_t>(&work);
  request.send_flags = flags | IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  const int result = ibv_post_send(pair(), &request, &refused);
  if (result == 0) work.load = load;
  return result;
}

void Lane::plan_quiet() {
  const uint32_t room = has_room() ? capacity_ - outstanding() : 0;
  last_quiet_ = posted_ + std::min(room, ~posted_ & signal_mask_);
}

void Lane::retire(const ibv_wc& completion) {
  const Work& work = Work::of(completion);
  if (&work == &work.lane->unsignalled_) return;
  work.lane->finished_ = work.number;
  work.lane->plan_quiet();
}

void Lane::complete(const ibv_wc& completion) {
  retire(completion);
  Lane& lane = *Work::of(completion).lane;
  if (!lane.is_open()) return;
  const Load load = std::exchange(Work::of(completion).load, {});
  if (load.piece.transfer != nullptr && load.buffer == nullptr) --lane.reads_;
  lane.owner_->completed(lane, load, completion.status);
}

Status Lane::modify(ibv_qp_attr attributes, int mask) {
  return called("ibv_modify_qp", ibv_modify_qp(pair(), &attributes, mask | IBV_QP_STATE));
}

Result<uint32_t> negotiate_inline_size(Rail& rail, ibv_srq* shared_receives) {
  Result<uint32_t> result;
  // The first fills a work request of 256 bytes.
  for (const uint32_t size : {220U, 128U, 96U, 64U, 32U, 0U}) {
    uint32_t granted = 0;
    result = create_pair(rail.nic(), rail.queue(0), {1, size, 0, shared_receives}, granted)
                 .map([&](const auto&) { return granted; });
    if (result) break;
  }
  return result;
}

Error explain_completion(const Lane& lane, ibv_wc_status status) {
  const std::string port = lane.rail().port().name();
  // A port that goes down can fail its queue pairs at once, with any status.
  ibv_port_attr now{};
  if (ibv_query_port(lane.rail().nic().context(), lane.rail().port().number, &now) == 0 &&
      now.state != IBV_PORT_ACTIVE) {
    return {FI_EHOSTUNREACH, fmt::format("the link is down at our own port {}", port)};
  }
  if (status == IBV_WC_RETRY_EXC_ERR) {
    return {FI_EHOSTUNREACH,
            fmt::format("the peer no longer answers on {}: it has died or the link is down", port)};
  }
  return {FI_EIO, fmt::format("the connection on {} broke: {}", port, ibv_wc_status_str(status))};
}

}  // namespace xe::ib

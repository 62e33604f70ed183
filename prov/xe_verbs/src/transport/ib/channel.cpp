// A channel's life cycle: creating and connecting its QPs, keep-alives, errors and closing.
#include "transport/ib/channel.hpp"

#include <algorithm>

#include "util/log.hpp"
#include "util/random.hpp"

namespace xe::ib {
namespace {

// Queues are most of the memory that a peer costs. Only an endpoint's first few peers get deep
// ones; most programs have no other peers.
constexpr size_t kDeepQueuePeers = 8;

// Sizes a channel's main QP. Without an SRQ, the QP also needs a receive queue of its own.
RcQpConfig main_qp_config(const Iface& iface, bool deep) {
  constexpr uint32_t kMinReceives = 4;
  RcQpConfig config{deep ? 127U : 31U, iface.inline_size(), 0, iface.srq().handle()};
  if (config.srq == nullptr) {
    const uint32_t share = deep ? iface.receive_buffer_count() / kDeepQueuePeers : 0;
    config.receives = std::min<uint32_t>(std::max(share, kMinReceives),
                                         iface.rails().front().nic().limits().max_qp_wr);
  }
  return config;
}

}  // namespace

Channel::Channel(Iface& iface, const wire::Address& peer) : iface_(iface), peer_(peer) {
  payload_limit_ = kPacketSize - sizeof(wire::Header);
}

Result<ConnectionInfo> Channel::create_qps(size_t earlier) {
  Rail& rail = iface_.rails().front();
  const RcQpConfig config = main_qp_config(iface_, earlier < kDeepQueuePeers);
  Status status = main_qp_.open(rail, 0, config, *this);
  if (status && config.receives > 0) {
    status =
        store(own_receives_, ReceiveBuffers::allocate(rail.nic(), config.receives, kPacketSize));
    if (status) status = post_receives(main_qp_.handle(), own_receives_.chain());
  }
  if (!status) {
    main_qp_.close();
    own_receives_ = {};
    return fail(status);
  }
  qp_num_ = main_qp_.handle()->qp_num;

  ConnectionInfo info{.keepalive_addr = reinterpret_cast<uintptr_t>(rail.nic().keepalive_mr().addr),
                      .first_psn = static_cast<uint32_t>(random_id() & kMax24Bit),
                      .rail_count = 1,
                      .rails = {main_qp_.info()}};
  extra_qps_.resize(iface_.rails().size() - 1);
  for (RcQp& qp : extra_qps_) {
    const size_t index = info.rail_count;
    status = qp.open(iface_.rails()[index], index, {.sends = 15}, *this);
    if (!status) {
      drop_rail(qp, status.error());
      break;
    }
    info.rails[info.rail_count++] = qp.info();
  }
  return info;
}

Status Channel::connect(const ConnectionInfo& own, const ConnectionInfo& peer) {
  keepalive_addr_ = peer.keepalive_addr;
  keepalive_rkey_ = peer.rails[0].keepalive_rkey;
  const auto connect_qp = [&](RcQp& qp) {
    return qp.connect(peer.rails[qp.rail_index()], own.first_psn, peer.first_psn);
  };
  Status status = connect_qp(main_qp_);
  for (RcQp& qp : extra_qps_) {
    if (!status || !qp.is_open() || qp.rail_index() >= peer.rail_count) {
      qp.close();
    } else if (const Status connected = connect_qp(qp); !connected) {
      drop_rail(qp, connected.error());
    }
  }
  return status;
}

void Channel::attach(transport::ChannelHandler& handler) {
  handler_ = &handler;
  if (state_ != State::closed) return;
  // The channel closed before it had a handler. Closing it again reports the loss to this one.
  iface_.add_closing(*this);
  iface_.request_slow_progress();
}

void Channel::establish() {
  if (state_ != State::connecting) return;
  state_ = State::established;
  inline_limit_ = main_qp_.inline_size();
  fast_limit_ = std::min(inline_limit_, sizeof(wire::Header) + kFewBytes);
}

// Handles every receive completion that is not a packet to deliver: an error, the peer's DREQ, a
// truncated packet, or a packet that arrives after disconnect().
void Channel::receive_slow(const ibv_wc& completion) {
  if (completion.status != IBV_WC_SUCCESS) {
    // IBV_WC_WR_FLUSH_ERR says only that the QP has failed. The cause appears on the send queue, so
    // make sure that a signalled request is outstanding there.
    if (completion.status != IBV_WC_WR_FLUSH_ERR) {
      return close_on_error(main_qp_, completion.status);
    }
    if (is_established()) on_timer();
  } else if (completion.byte_len == 0) {
    begin_close(explain_reject({.reason = RejectReason::closed, .to = {}, .from = {}}),
                RejectReason::none);
  } else if (completion.byte_len < sizeof(wire::Header)) {
    disconnect({FI_EIO, "the peer sent a packet shorter than its header"});
  }
}

void Channel::repost(ReceiveBuffer& buffer) {
  if (state_ > State::established) return;
  buffer.request.next = nullptr;
  if (const Status posted = post_receives(main_qp_.handle(), &buffer.request); !posted) {
    begin_close(posted.error());
  }
}

// Handles a completion from the send queue of any of the channel's QPs. An error on the main QP
// closes the channel. An error on an extra QP only drops that rail.
void Channel::completed(RcQp& qp, const WrResources& resources, ibv_wc_status status) {
  if (resources.buffer != nullptr) release(resources.buffer);
  if (status != IBV_WC_SUCCESS && &qp != &main_qp_) {
    unposted_.push_front(resources.slice);
    drop_rail(qp, explain_completion(qp, status));
    return post_reads();
  }
  if (status != IBV_WC_SUCCESS) close_on_error(qp, status);
  if (state_ == State::qp_error && can_close()) iface_.request_slow_progress();
  if (!unposted_.empty()) post_reads();
  if (resources.slice.op == nullptr) return;
  resources.slice.op->mark_written_by(qp.rail_index());
  iface_.zcopy_ops().complete_slice(resources.slice,
                                    status == IBV_WC_SUCCESS ? Status() : Failure(why_));
}

// Closes the channel because of a failed completion. A peer that no longer answers is sent no REJ.
void Channel::close_on_error(const RcQp& qp, ibv_wc_status status) {
  if (state_ > State::established) return;
  begin_close(explain_completion(qp, status),
              status == IBV_WC_RETRY_EXC_ERR ? RejectReason::none : RejectReason::aborted);
}

// Closes an extra QP, and queues its unfinished reads to be posted on the remaining rails.
void Channel::drop_rail(RcQp& qp, const Error& why) {
  log_warn("no longer using {} to reach {}: {}", qp.rail().port().name(), wire::describe(peer_),
           why.cause);
  for (const WrResources& resources : qp.close()) unposted_.push_front(resources.slice);
}

// Posts a one-byte RDMA read of the peer's keep-alive byte. The peer's NIC answers it without the
// CPU, so a process that is merely stopped still counts as alive.
int Channel::post_keepalive() {
  return main_qp_.read(main_qp_.rail().nic().discard_sge(), keepalive_addr_, keepalive_rkey_, {});
}

void Channel::on_timer() {
  if (state_ == State::qp_error) ++ticks_in_error_;
  if (!is_established() || !main_qp_.has_room()) return;
  if (main_qp_.outstanding() > 0 && main_qp_.last_is_signalled()) return;
  if (const int result = post_keepalive(); result != 0) post_failed(result);
}

bool Channel::drained() {
  if (!is_established() || main_qp_.has_finished(last_packet_)) return true;
  // The last packets may be unsignalled. The keep-alive's completion will cover them.
  on_timer();
  return false;
}

RmaConnection& Channel::rma_connection() {
  if (!rma_connection_) rma_connection_ = std::make_unique<RmaConnection>(iface_, *this);
  return *rma_connection_;
}

void Channel::disconnect(Error why) {
  discard_packets_ = true;
  begin_close(std::move(why));
}

void Channel::begin_close(Error why, RejectReason reject_reason) {
  if (state_ > State::established) return;
  iface_.add_closing(*this);
  state_ = State::closing;
  inline_limit_ = fast_limit_ = 0;
  why_ = std::move(why);
  reject_reason_ = reject_reason;
  iface_.request_slow_progress();
}

void Channel::move_qp_to_error() {
  state_ = State::qp_error;
  const bool marked = main_qp_.is_connected() && main_qp_.move_to_error() && post_keepalive() == 0;
  if (!marked) ticks_in_error_ = 2;
  if (rma_connection_) rma_connection_->move_to_error();
}

// Some drivers never complete a request that was posted in the error state, so the wait for the
// marker ends at the second timer tick.
bool Channel::can_close() const {
  const bool is_idle =
      main_qp_.outstanding() == 0 && (!rma_connection_ || rma_connection_->is_idle());
  return state_ == State::closed || is_idle || ticks_in_error_ >= 2;
}

void Channel::finish_close() {
  state_ = State::closed;
  std::vector<WrResources> unfinished = main_qp_.close();
  own_receives_ = {};
  for (RcQp& qp : extra_qps_) {
    for (const WrResources& resources : qp.close()) unfinished.push_back(resources);
  }
  for (const Slice& slice : std::exchange(unposted_, {})) unfinished.push_back({nullptr, slice});
  for (const WrResources& resources : unfinished) {
    if (resources.buffer != nullptr) release(resources.buffer);
    if (resources.slice.op != nullptr) {
      iface_.zcopy_ops().complete_slice(resources.slice, Failure(why_));
    }
  }
  rma_responder_.close();
  if (rma_connection_) rma_connection_->close(why_);
  if (handler_ != nullptr) handler_->lost(why_);
}

void Channel::send_dreq() {
  if (is_established()) main_qp_.send({}, {});
}

// A DREQ consumes a receive buffer, and a peer that is not polling may have none left. A REJ over
// the UD QP still reaches that peer's async thread.
RejectReason Channel::final_reject_reason() const {
  if (is_connecting()) return RejectReason::closed;
  if (!is_established()) return reject_reason_;
  if (dreq_received_ || main_qp_.outstanding() == 0) return RejectReason::none;
  return main_qp_.has_finished(last_packet_) ? RejectReason::closed : RejectReason::aborted;
}

}  // namespace xe::ib

// What a channel receives apart from the protocol's packets, and the return of receive buffers.
#include "transport/ib/channel.hpp"

namespace xe::ib {

// Handles every receive completion that is not a packet to deliver: an error, one of the
// transport's own packets, or a packet that arrives after disconnect().
void Channel::receive_slow(const ibv_wc& completion) {
  if (completion.status == IBV_WC_WR_FLUSH_ERR) {
    // This says only that the QP has failed. The cause appears on the send queue, so make sure that
    // a signalled request is outstanding there.
    return post_keepalive();
  }
  if (completion.status != IBV_WC_SUCCESS) return on_qp_error(completion.status);
  if (discard_packets_) return;
  Bytes packet{ReceiveBuffer::of(completion).data(), completion.byte_len};
  if (packet.empty()) {
    begin_close(explain_reject({.reason = RejectReason::closed, .to = {}, .from = {}}),
                RejectReason::none);
  } else if (packet.size() == sizeof(CreditPacket) && credits_) {
    *credits_ += take<CreditPacket>(packet).value_or(0);
    send_waiting();
  } else if (packet.size() == sizeof(ControlPacket)) {
    ++packets_received_;
    if (!loss_) on_control(take<ControlPacket>(packet).value_or(ControlPacket{}));
  } else {
    disconnect({FI_EIO, "the peer sent a packet shorter than its header"});
  }
}

void Channel::on_control(const ControlPacket& packet) {
  using Kind = ControlPacket::Kind;
  switch (packet.kind) {
    case Kind::rail_offer:
      return extra_rails().on_offer(packet);
    case Kind::rail_answer:
      return extra_rails().on_answer(packet);
    case Kind::psn_query: {
      rma_responder_.close();
      ControlPacket report{Kind::psn_report, 0, rma_responder_.final_psns()};
      // Some drivers only repeat the PSN that a QP started with. This QP has just received a
      // packet.
      if (!main_qp_.has_advanced_psn()) report.values.fill(kUnknownPsn);
      return send_control(report);
    }
    case Kind::psn_report:
      return rma_connection().settle(packet.values);
  }
  disconnect({EPROTO, "the peer sent an unknown control packet"});
}

void Channel::repost(const ibv_wc& completion) {
  if (state_ > State::established || completion.status != IBV_WC_SUCCESS) return;
  const Status posted = receive_queue_.repost(ReceiveBuffer::of(completion),
                                              completion.byte_len != sizeof(CreditPacket));
  if (!posted) return begin_close(posted.error());
  if (receive_queue_.credits_due() != 0) send_waiting();
}

}  // namespace xe::ib

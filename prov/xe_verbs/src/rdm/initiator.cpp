// The initiator's side of messages, RMA and atomics. These classes join a TxOp or an RxOp, which
// moves the bytes, to an Operation, which the peer starts in order and reports to the application.
#include "rdm/initiator.hpp"

#include "gpu/copy.hpp"
#include "rdm/rx_op.hpp"
#include "rdm/tx_op.hpp"

namespace xe::rdm {
namespace {

// Sends a message or an RMA write.
class SendOp final : public TxOp, public Operation {
 public:
  SendOp(Peer& peer, const OpContext& op_context, const wire::Header& header,
         const std::optional<wire::Target>& target, Memory&& payload)
      : TxOp(peer, std::move(payload)), Operation(op_context), header_(header), target_(target) {}

  void prepare() override {
    const bool needs_copy_engine = !memory().on_host() && memory().size() > gpu::kMaxMappedRead;
    if (needs_copy_engine && peer().is_local() && protocol() == Protocol::eager) start_eager_copy();
  }

  bool start() override {
    const Bytes body = target_ ? bytes_of(*target_) : Bytes();
    if (protocol() == Protocol::rendezvous) {
      header_.id = id();
      return send_rts(header_, body) == SendResult::sent;
    }
    const bool awaits_fin = target_ || peer().needs_acknowledgement(op_context().flags);
    header_.id = awaits_fin ? id() : 0;
    const SendResult result = send_eager(header_, body, awaits_fin);
    if (result == SendResult::sent && !target_) peer().spend_credit(memory().size());
    return result != SendResult::try_again;
  }

  void discard() override { retire(); }

 private:
  Protocol protocol() const {
    return select_protocol(target_ ? Traffic::rma : Traffic::message, memory().size(),
                           memory().on_host(), op_context().flags, peer().eager_limits());
  }

  void on_complete(const Status& status) override { peer().complete_op(*this, status); }

  wire::Header header_;
  std::optional<wire::Target> target_;
};

// Sends the request of an RMA read or an atomic, and receives the reply.
class FetchOp final : public RxOp, public Operation {
 public:
  FetchOp(Peer& peer, const OpContext& op_context, const wire::Header& header, Bytes body,
          Memory&& result)
      : RxOp(peer, std::move(result)),
        Operation(op_context),
        header_(header),
        body_(body.begin(), body.end()) {}

  bool start() override {
    header_.id = id();
    return peer().try_send(header_, {}, body_);
  }

  void discard() override { retire(); }

  bool on_packet(const wire::Header& header, Bytes payload) override {
    if (state() != State::idle) return RxOp::on_packet(header, payload);
    // A FIN in place of the reply means that the target refused the access.
    if (header.type == wire::Type::fin) {
      abort(wire::carried_error(header, payload));
      return true;
    }
    if (header.type != wire::Type::reply ||
        wire::message_size(header, payload) != memory().size()) {
      return false;
    }
    begin(static_cast<uint32_t>(header.tag), header, payload);
    return true;
  }

 private:
  void on_complete(const Status& status) override { peer().complete_op(*this, status); }

  wire::Header header_;
  std::vector<std::byte> body_;
};

}  // namespace

Status start_send(Peer& peer, const OpContext& op_context, const wire::Header& header,
                  const std::optional<wire::Target>& target, Memory&& payload) {
  return peer.submit(
      peer.ep().requests().create<SendOp>(peer, op_context, header, target, std::move(payload)));
}

Status start_fetch(Peer& peer, const OpContext& op_context, const wire::Header& header, Bytes body,
                   Memory&& result) {
  return peer.submit(
      peer.ep().requests().create<FetchOp>(peer, op_context, header, body, std::move(result)));
}

}  // namespace xe::rdm

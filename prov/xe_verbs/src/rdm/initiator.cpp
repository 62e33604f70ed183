// The initiator's side of messages and atomics. These classes join a TxOp or an RxOp, which moves
// the bytes, to an Operation, which the peer starts in order and reports to the application.
#include "rdm/initiator.hpp"

#include <algorithm>

#include "gpu/copy.hpp"
#include "rdm/fetch_op.hpp"
#include "rdm/tx_op.hpp"

namespace xe::rdm {
namespace {

class SendOp : public TxOp, public Operation {
 public:
  SendOp(Peer& peer, const OpContext& op_context, const wire::Header& header, Memory&& payload)
      : TxOp(peer, std::move(payload)), Operation(op_context), header_(header) {}

  void prepare() override {
    const bool needs_copy_engine = !memory().on_host() && memory().size() > gpu::kMaxMappedRead;
    if (needs_copy_engine && peer().is_local() && protocol() == Protocol::eager) start_eager_copy();
  }

  bool start() override {
    if (!peer().may_use_software(false)) return false;
    peer().note_message_sent();
    if (protocol() == Protocol::rendezvous) {
      header_.id = id();
      if (send_rts(header_, {}) != SendResult::sent) return false;
      lacks_credit_ = memory().size() <= peer().eager_limit(memory().on_host()) &&
                      !(op_context().flags & FI_MATCH_COMPLETE);
      if (lacks_credit_) peer().add_send_without_credit();
      return true;
    }
    const bool awaits_fin = peer().needs_acknowledgement(op_context().flags);
    header_.id = awaits_fin ? id() : 0;
    const SendResult result = send_eager(header_, {}, awaits_fin);
    if (result == SendResult::sent) peer().spend_credit(memory().size());
    return result != SendResult::try_again;
  }

  void discard() override { retire(); }

 protected:
  void on_complete(const Status& status) override {
    if (lacks_credit_) peer().remove_send_without_credit();
    peer().complete_op(*this, status);
  }

 private:
  Protocol protocol() const {
    return select_protocol(Traffic::message, memory().size(), memory().on_host(),
                           op_context().flags, peer().eager_limits());
  }

  wire::Header header_;
  bool lacks_credit_ = false;
};

// An inject that may wait in the peer's queue, because it has its own copy of the payload.
class QueuedInjectOp final : public SendOp {
 public:
  QueuedInjectOp(Peer& peer, const OpContext& op_context, const wire::Header& header, Bytes payload)
      : SendOp(peer, op_context, header, Memory(gpu::host_span(copy_.data(), payload.size()))) {
    std::ranges::copy(payload, copy_.begin());
    peer.ep().injected_message_queued();
  }

 private:
  void on_complete(const Status& status) override {
    peer().ep().injected_message_ended();
    SendOp::on_complete(status);
  }

  std::array<std::byte, wire::kInjectLimit> copy_;
};

class AtomicOp final : public FetchOp, public Operation {
 public:
  AtomicOp(Peer& peer, const OpContext& op_context, const wire::Header& header, Bytes body,
           Memory&& result)
      : FetchOp(peer, std::move(result)),
        Operation(op_context),
        header_(header),
        body_(body.begin(), body.end()),
        wait_(peer.awaited().wait()) {}

  bool start() override {
    sent_ = peer().may_use_software(fetches()) && send_request(header_, body_);
    if (sent_) peer().add_rma(RmaPath::software, fetches(), true);
    return sent_;
  }

  void discard() override {
    wait_.reset();
    retire();
  }

 private:
  bool fetches() const { return (op_context().kind & FI_READ) != 0; }

  void on_complete(const Status& status) override {
    wait_.reset();
    if (sent_) peer().remove_rma(RmaPath::software, fetches(), true);
    peer().complete_op(*this, status);
  }

  wire::Header header_;
  std::vector<std::byte> body_;
  AwaitedPeer::Wait wait_;
  bool sent_ = false;
};

template <class Op, class... Args>
Status submit(Peer& peer, Args&&... args) {
  return peer.submit(peer.ep().requests().create<Op>(peer, std::forward<Args>(args)...)).map([&] {
    peer.ep().count_sent();
  });
}

}  // namespace

Status start_send(Peer& peer, const OpContext& op_context, const wire::Header& header,
                  Memory&& payload) {
  return submit<SendOp>(peer, op_context, header, std::move(payload));
}

Status queue_inject(Peer& peer, OpContext op_context, const wire::Header& header, Bytes payload) {
  op_context.flags &= ~FI_INJECT;
  return submit<QueuedInjectOp>(peer, op_context, header, payload);
}

Status start_atomic(Peer& peer, const OpContext& op_context, const wire::Header& header, Bytes body,
                    Memory&& result) {
  return submit<AtomicOp>(peer, op_context, header, body, std::move(result));
}

}  // namespace xe::rdm

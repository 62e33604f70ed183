// Serves peers' RMA. A write is received like a message and a read is answered like one, by the
// same eager and rendezvous protocols.
#include "rdm/rma_target.hpp"

#include "rdm/rx_op.hpp"
#include "rdm/tx_op.hpp"

namespace xe::rdm {
namespace {

// Receives the payload of a peer's RMA write into a registered region.
class WriteTargetOp final : public RxOp {
 public:
  WriteTargetOp(Peer& peer, const wire::Header& header, Access&& access)
      : RxOp(peer, Memory(access.memory)), header_(header), access_(std::move(access)) {}

  void on_region_closed(const Region& region) override {
    if (access_.region.get() == &region) abort(region_closed());
  }

 private:
  void on_complete(const Status& status) override {
    if (status) report_access(peer(), header_, FI_RMA | FI_REMOTE_WRITE, access_);
    access_ = {};
  }

  wire::Header header_;
  Access access_;
};

// Sends part of a registered region as the reply to a peer's RMA read.
class ReadTargetOp final : public TxOp {
 public:
  ReadTargetOp(Peer& peer, const wire::Header& header, Access&& access)
      : TxOp(peer, Memory(access.memory)), header_(header), access_(std::move(access)) {
    set_rx_id(header.id);
  }

  void advance() override {
    if (replied_) return TxOp::advance();
    wire::Header reply{.type = wire::Type::reply, .id = header_.id};
    if (is_eager()) {
      replied_ = send_eager(reply, {}, false) != SendResult::try_again;
    } else {
      // Closing the region does not wait for the reader, so the reader must be told afterwards
      // whether the bytes that it read were still valid.
      reply.flags = wire::kWantsFinAck;
      reply.tag = id();
      replied_ = send_rts(reply, {}) == SendResult::sent;
    }
    if (!replied_) schedule();
  }

  void on_region_closed(const Region& region) override {
    if (access_.region.get() != &region) return;
    if (!replied_) return complete(Failure(region_closed()));
    // A zero-copy send cannot be stopped, but it ends soon.
    if (is_eager()) return;
    abort(region_closed());
    access_ = {};
  }

 private:
  bool is_eager() const {
    return select_protocol(Traffic::rma, memory().size(), memory().on_host(), 0,
                           peer().eager_limits()) == Protocol::eager;
  }
  void on_complete(const Status& status) override {
    // This FIN is the FIN_ACK of a rendezvous, or reports a failure in place of the reply.
    if (replied_ ? !is_eager() : !status) peer().send_fin(header_.id, status);
    if (status && access_.region) report_access(peer(), header_, FI_RMA | FI_REMOTE_READ, access_);
    access_ = {};
  }

  wire::Header header_;
  Access access_;
  bool replied_ = false;
};

}  // namespace

std::optional<Access> check_access(Peer& peer, const wire::Header& header, Bytes& payload,
                                   uint64_t rights) {
  peer.ep().count_received();
  const wire::Target target = take<wire::Target>(payload).value_or(wire::Target{});
  auto access = peer.ep().domain().regions().access(target, rights);
  if (access) return std::move(*access);
  peer.send_fin(header.id, fail(access));
  return std::nullopt;
}

// The region may have been closed since. The access happened all the same.
void serve_notice(Peer& peer, const wire::Header& header, Bytes payload) {
  peer.ep().count_received();
  const wire::Target target = take<wire::Target>(payload).value_or(wire::Target{});
  const uint64_t right = header.type == wire::Type::write_notice ? FI_REMOTE_WRITE : FI_REMOTE_READ;
  report_access(peer, header, FI_RMA | right, target.size,
                peer.ep().domain().regions().find(target.key));
}

void serve_write(Peer& peer, const wire::Header& header, Bytes payload) {
  auto access = check_access(peer, header, payload, FI_REMOTE_WRITE);
  if (!access) return;
  const bool in_order = header.flags & wire::kInOrder;
  if (!(header.flags & wire::kRts) && (in_order || access->memory.scatter(payload.data()))) {
    const Status written = in_order ? access->memory.scatter_now(payload.data()) : Status();
    access->memory.count_eager();
    peer.send_fin(header.id, written);
    if (written) report_access(peer, header, FI_RMA | FI_REMOTE_WRITE, *access);
    return;
  }
  peer.ep()
      .requests()
      .create<WriteTargetOp>(peer, header, std::move(*access))
      .begin(header.id, header, payload);
}

void serve_read(Peer& peer, const wire::Header& header, Bytes payload) {
  auto access = check_access(peer, header, payload, FI_REMOTE_READ);
  if (access) peer.ep().requests().create<ReadTargetOp>(peer, header, std::move(*access)).advance();
}

}  // namespace xe::rdm

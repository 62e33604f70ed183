// Chooses the path of each RMA operation, keeps its place in the order, and reports its end.
#include "rdm/rma_op.hpp"

#include "rdm/direct_transfer.hpp"
#include "rdm/fetch_op.hpp"
#include "rdm/tx_op.hpp"
#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::rdm {
namespace {

// What the operations of a call with several ranges share. The one that ends last reports the call.
struct Parts {
  size_t unfinished;
  Status status{};
};

// An operation's place among the parts of its call.
struct Part {
  std::shared_ptr<Parts> all;
  uint64_t offset = 0;
  bool is_last = true;
};

class SoftwareWrite;
class SoftwareRead;

class RmaOp final : public Request, public Operation {
 public:
  RmaOp(Peer& peer, const RmaCall& call, Memory&& memory, Part part);
  // NOLINTNEXTLINE(bugprone-exception-escape): as for Memory.
  ~RmaOp() override = default;

  void use_software(std::string reason) { software_reason_ = std::move(reason); }
  void on_software_done(const Status& status);

  bool start() override;
  void advance() override;
  void on_lost(const Error& why) override;
  bool on_packet(const wire::Header& /*header*/, Bytes /*payload*/) override { return false; }
  // It keeps a copy of an inject's payload, so it can always be queued.
  void discard() override {}

 private:
  bool start_direct(const std::shared_ptr<Grant>& grant);
  bool start_software();
  bool follows_other_parts() const {
    return part_.all && part_.is_last && part_.all->unfinished > 1;
  }
  wire::Header for_target(wire::Header header) const;
  void enter(RmaPath path, bool unordered);
  void leave();
  void end_direct();
  void finish(Status status);

  RmaCall call_;
  Memory memory_;
  Part part_;
  AwaitedPeer::Wait wait_;
  std::optional<RmaPath> path_;  // It is set while the peer's RmaOrder counts this operation.
  bool unordered_ = false;
  bool notifies_ = false;
  bool unsent_inject_ = false;
  std::optional<std::string> software_reason_;
  std::optional<DirectTransfer> direct_;
  // These are requests of their own. Each lasts until it calls on_software_done().
  SoftwareWrite* write_ = nullptr;
  SoftwareRead* read_ = nullptr;
  std::array<std::byte, wire::kInjectLimit> injected_;
};

class SoftwareWrite final : public TxOp {
 public:
  SoftwareWrite(Peer& peer, RmaOp& owner, const Memory& payload)
      : TxOp(peer, Memory(payload)), owner_(owner) {}

  bool is_eager() const {
    return select_protocol(Traffic::rma, memory().size(), memory().on_host(), 0,
                           peer().eager_limits()) == Protocol::eager;
  }

  // Returns false if the first packet cannot be sent yet.
  bool send(wire::Header header, const wire::Target& target) {
    header.id = id();
    if (!is_eager()) return send_rts(header, bytes_of(target)) == SendResult::sent;
    if (peer().rma_order().is_strict()) header.flags |= wire::kInOrder;
    return send_eager(header, bytes_of(target), true) != SendResult::try_again;
  }

 private:
  void on_complete(const Status& status) override { owner_.on_software_done(status); }

  RmaOp& owner_;
};

class SoftwareRead final : public FetchOp {
 public:
  SoftwareRead(Peer& peer, RmaOp& owner, const Memory& result)
      : FetchOp(peer, Memory(result)), owner_(owner) {}

 private:
  void on_complete(const Status& status) override { owner_.on_software_done(status); }

  RmaOp& owner_;
};

RmaOp::RmaOp(Peer& peer, const RmaCall& call, Memory&& memory, Part part)
    : Request(peer),
      Operation({call.writes ? &peer.ep().bindings().write : &peer.ep().bindings().read,
                 call.context, call.kind(), call.flags & ~FI_INJECT}),
      call_(call),
      memory_(std::move(memory)),
      part_(std::move(part)),
      wait_(peer.awaited().wait()) {
  if (!memory_.on_host() && settings().staging == Staging::always) {
    use_software(std::string(text_of(StagingReason::forced)));
  }
  if (!(call.flags & FI_INJECT)) return;
  memory_.gather(injected_.data());
  memory_ = Memory(gpu::host_span(injected_.data(), call.target.size));
  unsent_inject_ = true;
  peer.ep().inject_queued();
}

bool RmaOp::start() {
  if (!software_reason_) {
    const auto grant = peer().grants().find_or_request(peer(), call_.target.key);
    if (!grant) return false;
    if (grant->covers(call_.target, call_.right())) return start_direct(grant);
    use_software(grant->refusal);
  }
  return start_software();
}

bool RmaOp::start_direct(const std::shared_ptr<Grant>& grant) {
  const RmaOrder& order = peer().rma_order();
  notifies_ =
      part_.is_last && ((grant->counted & call_.right()) || (call_.flags & FI_REMOTE_CQ_DATA));
  // An empty access never reaches the transport, which would keep it behind the others.
  const bool would_overtake =
      memory_.size() == 0 && order.is_strict() && !order.is_idle(RmaPath::direct);
  if (!order.allows(RmaPath::direct, !call_.writes) || would_overtake ||
      (notifies_ && (follows_other_parts() || !peer().has_room_for_notice())) ||
      !peer().messages_have_arrived()) {
    return false;
  }
  DirectTransfer& transfer = direct_.emplace(*this, grant, call_, memory_);
  transfer.advance();
  if (!transfer.has_begun() && !transfer.has_ended()) {
    direct_.reset();
    return false;
  }
  if (const auto& error = transfer.error(); error && transfer.has_ended()) {
    use_software(error->cause);
    direct_.reset();
    return start_software();
  }
  wait_.reset();
  enter(RmaPath::direct, !transfer.is_handed_over());
  if (transfer.has_ended()) end_direct();
  return true;
}

bool RmaOp::start_software() {
  if (!peer().may_use_software(!call_.writes) || follows_other_parts()) return false;
  Scheduler& requests = peer().ep().requests();
  if (call_.writes && !write_) write_ = &requests.create<SoftwareWrite>(peer(), *this, memory_);
  if (!call_.writes && !read_) read_ = &requests.create<SoftwareRead>(peer(), *this, memory_);
  const bool in_order = call_.writes && write_->is_eager();
  const bool sent =
      call_.writes
          ? write_->send(for_target(call_.header(wire::Type::write)), call_.target)
          : read_->send_request(for_target(call_.header(wire::Type::read)), bytes_of(call_.target));
  if (!sent || is_retired()) return sent;
  peer().ep().count_sent();
  enter(RmaPath::software, !in_order);
  if (std::exchange(unsent_inject_, false)) peer().ep().inject_sent();
  return true;
}

// The target hears of a call with its last part, unless another part has failed.
wire::Header RmaOp::for_target(wire::Header header) const {
  if (!part_.is_last || (part_.all && !part_.all->status)) header.flags = wire::kPartial;
  header.tag = part_.offset;
  return header;
}

void RmaOp::enter(RmaPath path, bool unordered) {
  path_ = path;
  unordered_ = unordered;
  peer().add_rma(path, !call_.writes, unordered);
}

void RmaOp::leave() {
  if (path_) peer().remove_rma(*path_, !call_.writes, unordered_);
  path_.reset();
}

void RmaOp::advance() {
  if (!direct_) return;
  direct_->advance();
  if (direct_->has_ended()) return end_direct();
  if (unordered_ && direct_->is_handed_over()) {
    leave();
    enter(RmaPath::direct, false);
  }
}

void RmaOp::end_direct() {
  const std::optional<Error> error = direct_ ? direct_->error() : std::nullopt;
  direct_.reset();
  leave();
  if (const auto& lost = peer().error(); error && lost) return finish(Failure(*lost));
  if (error) {
    use_software(error->cause);
    wait_ = peer().awaited().wait();
    return peer().restart(*this);
  }
  peer().ep().count_direct_rma(memory_.size());
  if (notifies_) peer().send_notice(for_target(call_.notice()), call_.target);
  finish({});
}

void RmaOp::on_software_done(const Status& status) {
  if (status) count_software_rma(memory_.size(), software_reason_.value_or(""));
  leave();
  finish(status);
}

void RmaOp::on_lost(const Error& why) {
  if (write_ != nullptr || read_ != nullptr) return;
  if (!direct_) return finish(Failure(why));
  direct_->give_up(why);
  advance();
}

void RmaOp::finish(Status status) {
  if (std::exchange(unsent_inject_, false)) peer().ep().inject_sent();
  wait_.reset();
  retire();
  if (part_.all) {
    if (part_.all->status) part_.all->status = std::move(status);
    if (--part_.all->unfinished != 0) return peer().forget_op(*this);
    status = part_.all->status;
  }
  peer().complete_op(*this, status);
}

}  // namespace

void start_rma(Peer& peer, const RmaCall& call, std::span<const wire::Target> targets,
               const Memory& memory) {
  Part part{targets.size() > 1 ? std::make_shared<Parts>(Parts{targets.size()}) : nullptr};
  for (const wire::Target& target : targets) {
    part.is_last = &target == &targets.back();
    RmaCall one = call;
    one.target = target;
    if (!part.is_last) one.flags |= FI_MORE;
    if (&target != &targets.front()) one.flags &= ~FI_FENCE;
    (void)peer.submit(
        peer.ep().requests().create<RmaOp>(peer, one, memory.part(part.offset, target.size), part));
    part.offset += target.size;
  }
  // Grants, bounce buffers and notices take further steps, which must not wait for a poll.
  if (peer.ep().requests().size() != 0) peer.ep().domain().wakeup().service().keep_awake();
}

void repeat_in_software(Peer& peer, const RmaCall& call, const void* local, const Error& why) {
  auto& op = peer.ep().requests().create<RmaOp>(
      peer, call, Memory(gpu::host_span(local, call.target.size)), Part{});
  op.use_software(why.cause);
  peer.adopt(op);
  if (const auto& lost = peer.error()) op.on_lost(*lost);
}

}  // namespace xe::rdm

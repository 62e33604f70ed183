// A Peer is this endpoint's state for one remote endpoint: the channel to it, its eager credit, the
// sends that wait for it, and its open requests. peer.cpp sends, and dispatch.cpp receives.
#pragma once

#include <rdma/fabric.h>

#include <list>
#include <optional>

#include "rdm/ep_context.hpp"
#include "rdm/grant_cache.hpp"
#include "rdm/matcher.hpp"
#include "rdm/protocol_select.hpp"
#include "rdm/rma_order.hpp"
#include "transport/shm/ring.hpp"
#include "transport/transport.hpp"

namespace xe::rdm {

class Operation;
class Receiver;
struct PendingListTag;

// Says how the completion of one send, RMA or atomic is to be reported.
struct OpContext {
  const CompletionBinding* binding;
  void* context;
  uint64_t kind;   // The completion's flags.
  uint64_t flags;  // FI_COMPLETION, FI_INJECT, FI_FENCE and the completion level.
};

// A send, RMA or atomic that the application posted. Operations to one peer start in the order in
// which they were posted.
class Operation : public ListHook<PendingListTag> {
 public:
  const OpContext& op_context() const { return op_context_; }

  // Starts any copy that start() would otherwise wait for. It is called while the operation is
  // queued.
  virtual void prepare() {}
  // Sends the first packet. Returns false if it cannot be sent yet.
  virtual bool start() = 0;
  // Ends an operation that has not started, without reporting a completion.
  virtual void discard() = 0;

 protected:
  explicit Operation(const OpContext& op_context) : op_context_(op_context) {}
  ~Operation() = default;

 private:
  friend class Peer;

  OpContext op_context_;
  uint64_t sequence_ = 0;  // Its place in the order of submission; zero if it was adopted.
  bool started_ = false;
  bool restarted_ = false;
};

class Peer final : public transport::ChannelHandler,
                   public SourceQueues,
                   public transport::InjectHandler {
 public:
  // The most operations that may wait to start. Started ones have no such limit, because a receiver
  // that wants the last message first would otherwise never get it.
  static constexpr size_t kMaxPendingOps = 4096;

  Peer(EpContext& ep, Receiver& receiver, const wire::Address& address);

  EpContext& ep() const { return ep_; }
  const wire::Address& address() const { return address_; }
  bool is_local() const { return local_; }
  // Returns null until a connection has been started or accepted.
  transport::Channel* channel() const { return channel_; }
  void attach(transport::Channel& channel, bool local);

  // Returns why the peer was lost, or nothing while it has not been.
  const std::optional<Error>& error() const { return error_; }
  // Returns `error` with this peer's address in front of its cause.
  Error with_peer_name(const Error& error) const;
  // Closes the channel because of `why`, and ignores further packets. The transport calls lost()
  // later.
  void disconnect(Error why);

  // The peer's index in the address vector, which completions report under FI_SOURCE.
  fi_addr_t fi_addr() const { return fi_addr_; }
  void set_fi_addr(fi_addr_t number) { fi_addr_ = number; }

  const EagerLimits& eager_limits() const { return eager_limits_; }
  // Returns the largest payload that travels in one packet.
  size_t eager_limit(bool on_host) const { return eager_limits_.max_size(on_host); }
  // Charges an eager message that has been sent against the peer's credit.
  void spend_credit(size_t size) {
    if (size > wire::kInjectLimit) eager_limits_.credit -= size;
  }
  // Notes that an eager message from the peer has been consumed, so that it gets its credit back.
  void return_credit(size_t size) {
    if (size > wire::kInjectLimit) [[unlikely]]
      owe_credit(size);
  }
  // These count the sends that wait for their receive only for lack of credit.
  void add_send_without_credit() { ++sends_without_credit_; }
  void remove_send_without_credit() {
    --sends_without_credit_;
    ticks_without_credit_ = 0;
  }
  // Called each second. Tells the user if none of those sends has ended for long.
  void report_credit_stall();

  // Returns whether a message with these flags, which must include FI_SEND, may skip the queue and
  // complete without a request.
  bool can_send_fast(uint64_t flags) const { return !(flags & slow_path_mask_); }
  // The fast path: sends an eager message from host memory straight to the channel. Returns false,
  // having done nothing, if the message needs a request or has to wait.
  bool try_send_eager(const wire::Header& header, Bytes payload, uint64_t flags) {
    if (!can_send_fast(flags)) return false;
    // An oversized inject is left to the slow path, which reports the error.
    if (payload.size() > wire::kInjectLimit && (flags & FI_INJECT)) return false;
    // can_send_fast() has excluded the flags that affect the choice, so none is tested again.
    if (select_protocol(Traffic::message, payload.size(), true, 0, eager_limits_) !=
        Protocol::eager) {
      return false;
    }
    if (!channel_->send(header, {}, payload)) return false;
    spend_credit(payload.size());
    note_message_sent();
    return true;
  }
  // The same for at most kFewBytes to a peer on this node. It calls no function.
  bool has_ring() const { return ring_ != nullptr; }
  [[gnu::always_inline]] bool try_send_inline(const wire::Header& header, Bytes payload,
                                              uint64_t flags) {
    if (!can_send_fast(flags) || !ring_->push_without_wakeup(header, payload)) return false;
    note_message_sent();
    return true;
  }
  // Returns whether an eager message with these flags completes only when the peer's FIN arrives.
  bool needs_acknowledgement(uint64_t flags) const;

  // Sends one packet, with a checksum if those are on. Returns false if the channel cannot take it
  // now.
  bool try_send(const wire::Header& header, Bytes body = {}, Bytes payload = {}) {
    return checksums_ ? try_send_with_checksum(header, body, payload)
                      : channel_->send(header, body, payload);
  }
  // Sends a control packet, or queues a copy of it if the channel is full. Control packets keep
  // their own order, but may overtake operations that have not started.
  void send_ctrl(const wire::Header& header, Bytes body = {}, Bytes payload = {}) {
    if (error_ || (pending_ctrl_.empty() && try_send(header, body, payload))) return;
    queue_ctrl(header, body, payload);
  }
  // Sends a control packet that the peer is not waiting for. If it has to be queued, the service
  // threads of both sides see to it.
  void send_unprompted(const wire::Header& header, Bytes body = {});
  // Sends a FIN with `status` to the peer's request `id`. It does nothing if `id` is zero.
  void send_fin(uint32_t id, const Status& status);

  // Returns whether another operation may be submitted.
  bool has_room() const;
  // Starts an operation, or queues it behind earlier ones. An inject cannot be queued, since its
  // buffer is the caller's again on return: it is discarded, and the call fails with FI_EAGAIN.
  Status submit(Operation& operation);
  // Reports the completion of a submitted operation. It is called once for each.
  void complete_op(Operation& operation, const Status& status);

  // Ends a submitted operation without a report.
  void forget_op(Operation& operation);
  // Queues a started operation again. Restarted ones go first, in the order of their submission.
  void restart(Operation& operation);
  // Does the same for a new operation that takes over from one of the fast path.
  void adopt(Operation& operation);

  GrantCache& grants() { return grants_; }
  AwaitedPeer& awaited() { return awaited_; }
  const RmaOrder& rma_order() const { return rma_order_; }
  // These count an RMA or atomic from its start to its end; see RmaOrder.
  void add_rma(RmaPath path, bool reads, bool unordered = false) {
    bool changed = rma_order_.add(path, reads) && affects_fast_path(path);
    if (unordered) changed |= rma_order_.add_unordered(path, reads);
    if (changed) update_fast_path();
  }
  void remove_rma(RmaPath path, bool reads, bool unordered = false) {
    bool changed = rma_order_.remove(path, reads) && affects_fast_path(path);
    if (unordered) changed |= rma_order_.remove_unordered(path, reads);
    if (changed) update_fast_path();
  }
  // Returns whether the order lets a message, an atomic or RMA in software start now. A queued
  // notice belongs to an earlier operation.
  bool may_use_software(bool reads) const {
    return rma_order_.allows(RmaPath::software, reads) && !unprompted_wait_;
  }
  // Returns whether a small direct access may skip the queue.
  bool can_access_fast() const { return rma_may_skip_queue_ && !message_in_flight_; }
  // RMA follows messages, so a direct access waits until the last one has reached the peer.
  void note_message_sent() { message_in_flight_ = true; }
  bool messages_have_arrived();
  // Tells the target of a direct access that it counts, or that has CQ data.
  void send_notice(const wire::Header& header, const wire::Target& target);
  bool has_been_notified() const { return has_been_notified_; }
  bool has_room_for_notice() const { return pending_ctrl_.size() < kMaxPendingOps; }

  // Retries the queued control packets and operations. Returns whether anything was sent.
  bool progress_pending();
  bool has_pending() const { return !pending_ctrl_.empty() || !pending_ops_.empty(); }
  size_t pending_ctrl_count() const { return pending_ctrl_.size(); }

  // EpContext calls this when it takes the peer off its list of peers with pending sends.
  void on_unlisted() { in_pending_list_ = false; }

  void deliver(const wire::Header& header, Bytes payload) override;
  void lost(const Error& why) override;
  transport::Awaited awaits() const override;
  void injects_done(uint32_t writes, size_t bytes) override;
  void inject_failed(uint64_t address, uint64_t key, Bytes payload, const Error& why) override;

  // Records an open request. It leaves the list by itself when it retires.
  void add_request(Request& request) { requests_.push_back(request); }
  // Calls `visit` for each open request. `visit` may retire the one that it is given.
  template <class Visit>
  void for_each_request(Visit visit) {
    for (auto next = requests_.begin(); next != requests_.end();) visit(*next++);
  }

  // Each direction has its own credits, so that sends cannot starve the receives that they wait
  // for.
  BounceCredits& tx_bounce_credits() { return tx_bounce_credits_; }
  BounceCredits& rx_bounce_credits() { return rx_bounce_credits_; }
  // Direct RMA has its own too, since messages hold theirs until the peer has polled.
  BounceCredits& rma_bounce_credits() { return rma_bounce_credits_; }

 private:
  // Every message has this flag, so setting it in `slow_path_mask_` turns the fast path off.
  static constexpr uint64_t kEveryMessage = FI_SEND;

  struct CtrlPacket {
    wire::Header header;
    std::vector<std::byte> payload;
  };

  void dispatch(const wire::Header& header, Bytes payload);
  void validate_and_dispatch(const wire::Header& header, Bytes payload);
  bool continue_exchange(const wire::Header& header, Bytes payload);
  bool try_send_with_checksum(const wire::Header& header, Bytes body, Bytes payload);
  void queue_ctrl(const wire::Header& header, Bytes body, Bytes payload);
  void owe_credit(size_t size);
  bool may_start(const Operation& operation) const;
  bool start(Operation& operation);
  bool affects_fast_path(RmaPath path) const {
    return path == RmaPath::software || rma_order_.is_strict();
  }
  void update_fast_path();

  fi_addr_t fi_addr_ = FI_ADDR_NOTAVAIL;
  bool in_pending_list_ = false;
  List<Request, PeerListTag> requests_;
  BounceCredits tx_bounce_credits_;
  BounceCredits rx_bounce_credits_;
  BounceCredits rma_bounce_credits_;

  transport::Channel* channel_ = nullptr;
  shm::Producer* ring_ = nullptr;
  // A message with any of these flags takes the slow path. update_fast_path() folds every other
  // condition into it, so that the fast path makes one test.
  uint64_t slow_path_mask_ = ~uint64_t{0};
  // What deliver() compares a header with. Once the peer is disconnected, no header matches it.
  uint64_t plain_message_ = wire::first_word({.type = wire::Type::message});
  EagerLimits eager_limits_;
  EpContext& ep_;
  Receiver& receiver_;
  size_t owed_credit_ = 0;
  uint32_t sends_without_credit_ = 0;
  uint32_t ticks_without_credit_ = 0;
  bool local_ = false;
  bool checksums_;
  bool disconnecting_ = false;
  bool rma_may_skip_queue_ = false;
  bool message_in_flight_ = false;

  std::list<CtrlPacket> pending_ctrl_;
  List<Operation, PendingListTag> pending_ops_;
  uint64_t submitted_ = 0;
  size_t operations_ = 0;
  size_t started_operations_ = 0;
  RmaOrder rma_order_;
  GrantCache grants_;
  AwaitedPeer awaited_;
  AwaitedPeer::Wait unprompted_wait_;  // Held while such a packet is queued.
  bool has_been_notified_ = false;

  wire::Address address_;
  std::optional<Error> error_;
};

}  // namespace xe::rdm

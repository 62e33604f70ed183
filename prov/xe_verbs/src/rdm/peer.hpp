// This endpoint's dealings with one other: what waits to be sent, and what is unfinished.
#pragma once

#include <rdma/fabric.h>

#include <list>
#include <optional>

#include "rdm/matcher.hpp"
#include "rdm/workshop.hpp"
#include "transport/transport.hpp"

namespace xe::rdm {

class Operation;
class Receiver;
struct InBacklog;

// What the application asked of one send, RMA or atomic.
struct Ticket {
  const Outlet* outlet;
  void* context;
  uint64_t kind;   // The completion's flags.
  uint64_t flags;  // FI_COMPLETION, FI_INJECT, FI_FENCE and the completion level.
};

// Something the application posted. Operations to one peer start in the order they were posted.
class Operation : public ListHook<InBacklog> {
 public:
  const Ticket& ticket() const { return ticket_; }
  bool is_rma() const { return ticket_.kind & (FI_RMA | FI_ATOMIC); }

  // Begins any copy that start() would otherwise wait for.
  virtual void prepare() {}
  // Sends the first packet; false if it cannot yet.
  virtual bool start() = 0;
  // Ends an operation that has not started, and reports nothing.
  virtual void withdraw() = 0;

 protected:
  explicit Operation(const Ticket& ticket) : ticket_(ticket) {}
  ~Operation() = default;

 private:
  friend class Peer;

  Ticket ticket_;
  bool started_ = false;
};

class Peer final : public transport::ChannelHandler, public SourceQueues {
 public:
  // Operations that have not started. Started ones have no such limit, or a receiver that wants
  // the last message first would never get it.
  static constexpr size_t kMaxBacklog = 4096;

  Peer(Workshop& shop, Receiver& receiver, const wire::Address& address);

  Workshop& shop() const { return shop_; }
  const wire::Address& address() const { return address_; }
  bool is_local() const { return local_; }
  transport::Channel* channel() const { return channel_; }
  void attach(transport::Channel& channel, bool local);

  // Set once the peer is gone.
  const std::optional<Error>& loss() const { return loss_; }
  // The error with this peer's name in front.
  Error blame(const Error& error) const;
  void disconnect(Error why);

  // The largest message that travels in one packet.
  size_t eager_limit(bool on_host) const { return on_host ? host_eager_limit_ : wire::kEagerLimit; }
  bool has_credit(size_t size) const { return size <= wire::kInjectLimit || size <= credit_; }
  void spend_credit(size_t size) {
    if (size > wire::kInjectLimit) credit_ -= size;
  }
  void return_credit(size_t size) {
    if (size > wire::kInjectLimit) [[unlikely]]
      owe_credit(size);
  }

  // Sends a message from host memory if that needs no task and no waiting. The flags have FI_SEND.
  bool sends_plainly(uint64_t flags) const { return !(flags & unplain_flags_); }
  bool send_plainly(const wire::Header& header, Bytes payload, uint64_t flags) {
    if (!sends_plainly(flags)) return false;
    if (payload.size() > wire::kInjectLimit &&
        (payload.size() > std::min(credit_, host_eager_limit_) || (flags & FI_INJECT))) {
      return false;
    }
    if (!channel_->send(header, {}, payload)) return false;
    spend_credit(payload.size());
    return true;
  }
  // Whether a message with these flags has to be acknowledged.
  bool needs_acknowledgement(uint64_t flags) const;

  // False where the channel cannot take the packet now.
  bool try_send(const wire::Header& header, Bytes body = {}, Bytes payload = {});
  // Sends a packet that continues an exchange, now or later. It may overtake the backlog.
  void answer(const wire::Header& header, Bytes body = {}, Bytes payload = {});
  // Ends the peer's task `id`, if it has one.
  void finish(uint32_t id, const Status& status);

  // Whether the peer can be given another operation.
  bool has_room() const;
  // False, with the operation withdrawn, if it is an inject that cannot start now.
  bool submit(Operation& operation);
  // Reports a submitted operation, once.
  void conclude(Operation& operation, const Status& status);

  // Sends what waits. Returns whether anything went.
  bool flush();
  bool is_congested() const { return !answers_.empty() || !backlog_.empty(); }
  size_t waiting_answers() const { return answers_.size(); }

  void deliver(const wire::Header& header, Bytes payload) override;
  void lost(const Error& why) override;

  fi_addr_t source = FI_ADDR_NOTAVAIL;  // Its number in the address vector, under FI_SOURCE.
  bool is_listed = false;               // In Workshop::congested.
  List<Task, OfPeer> tasks;
  Quota source_chunks;
  Quota sink_chunks;

 private:
  // Always among a message's flags, so that setting it in unplain_flags_ stops every message.
  static constexpr uint64_t kEveryMessage = FI_SEND;

  struct Answer {
    wire::Header header;
    std::vector<std::byte> payload;
  };

  void dispatch(const wire::Header& header, Bytes payload);
  void owe_credit(size_t size);
  bool may_start(const Operation& operation) const;
  bool start(Operation& operation);
  void review();

  transport::Channel* channel_ = nullptr;
  uint64_t unplain_flags_ = ~uint64_t{0};
  size_t credit_;
  size_t host_eager_limit_ = wire::kEagerLimit;
  Workshop& shop_;
  Receiver& receiver_;
  size_t owed_credit_ = 0;
  bool local_ = false;
  bool checksums_;
  bool abandoned_ = false;

  std::list<Answer> answers_;
  List<Operation, InBacklog> backlog_;
  size_t operations_ = 0;
  size_t started_operations_ = 0;
  size_t started_rma_ = 0;

  wire::Address address_;
  std::optional<Error> loss_;
};

}  // namespace xe::rdm

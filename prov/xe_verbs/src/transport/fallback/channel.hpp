// The fallback transport's connection to one peer: its numbered frames, and its reads of host
// memory. Device memory is refused at both ends, so the protocol stages it.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

#include "transport/fallback/core_endpoint.hpp"
#include "transport/fallback/frame.hpp"
#include "util/async_thread.hpp"

namespace xe::fallback {

class Channel;

// A send, receive or read that the provider has. Its address is the operation's context.
struct Operation {
  fi_context2 context{};
  Channel* channel = nullptr;  // It is null for a receive and for a refusal.
  transport::Completion* completion =
      nullptr;              // Only a read has one, or a push that stands for one.
  bool is_receive = false;  // Of a frame.
  bool is_push_receive = false;
  bool is_push_send = false;
  std::vector<std::byte> buffer;
};

// What the channels of one endpoint share. The provider's endpoint must be closed first.
struct Shared {
  Operation& take_operation();
  void give_back(Operation& operation) { free.push_back(&operation); }
  size_t operations_in_use() const { return operations.size() - free.size(); }

  CoreEndpoint* core = nullptr;
  wire::Address self;
  std::list<Operation> operations;
  std::vector<Operation*> free;
  // The channels that have yet to post their hello or a push, or to report their loss.
  std::vector<Channel*> unsettled;
  size_t unposted_pushes = 0;  // Incoming ones, which need a poll although nothing arrives.
  size_t kept_push_bytes = 0;
  std::vector<std::byte> dropped_push;  // Pushes that there is no room to keep all arrive here.
};

class Channel final : public transport::Channel {
 public:
  Channel(Shared& shared, const wire::Address& peer, fi_addr_t number);

  bool send(const wire::Header& header, Bytes body, Bytes payload) override;
  bool send_offer(const wire::Header& header, Bytes body, Bytes payload,
                  const wire::RemoteBuffer& granted, const gpu::Span& memory) override;
  Result<transport::ReadGrant> grant_read(const gpu::Span& memory) override;
  transport::ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                            transport::Completion& completion) override;
  // The peer's watcher starts its service thread for any packet that is left waiting.
  bool wake_peer() override { return true; }
  void disconnect(Error why) override;

  void attach(transport::ChannelHandler& handler) { handler_ = &handler; }

  void receive(const Frame& frame, Bytes rest);
  // Handles the completion of anything but the receive of a frame.
  void on_completed(Operation& operation, size_t size, const Status& status);
  // Posts the hello and any push, or reports the loss. Returns whether nothing is left to do.
  bool settle();
  void on_tick();

  bool is_lost() const { return loss_.has_value(); }
  bool is_idle() const { return loss_ || outstanding_ == 0; }
  // Returns whether every packet has reached the peer. It becomes true by polling.
  bool drained();
  // Tells the peer that the endpoint is closing. Returns false if it must be called again.
  bool send_closed();

 private:
  bool post(Frame::Kind kind, std::initializer_list<Bytes> parts = {}, uint64_t flags = 0);
  bool accept_result(Operation& operation, const char* call, ssize_t result);
  bool has_greeted();
  void handle(Frame::Kind kind, Bytes rest);
  void deliver(Bytes packet);
  void lose(Error why);

  // A push that has been offered, and that no read has finished with.
  struct IncomingPush {
    enum State { unposted, for_read, to_keep, to_drop, kept };

    Push push;
    uint32_t frames_received;  // With its offer.
    Clock::time_point offered_at;
    std::vector<std::byte> head;
    State state = unposted;
    Operation* operation = nullptr;
    std::vector<std::byte> bytes{};
    uint32_t ticks = 0;
  };
  using IncomingPushes = std::list<IncomingPush>;

  // These are in channel_push.cpp.
  bool post_push();
  bool wants_pushes() const;
  bool awaits_unread_push() const;
  void on_offer(const Push& push, Bytes rest);
  std::optional<transport::ReadStart> read_push(const wire::RemoteBuffer& from, uint64_t offset,
                                                const gpu::Span& into,
                                                transport::Completion& completion);
  bool post_push_receive(IncomingPush& incoming, IncomingPush::State state, void* into);
  bool post_late_push_receives();
  void on_push_received(Operation& operation, size_t size, const Status& status);
  void forget(IncomingPushes::iterator incoming);
  void cancel_pushes();
  bool age_pushes();

  Shared& shared_;
  wire::Address peer_;
  fi_addr_t number_;
  transport::ChannelHandler* handler_ = nullptr;
  uint32_t sent_ = 0;
  uint32_t received_ = 0;
  size_t outstanding_ = 0;
  bool sent_hello_ = false;
  bool sent_closed_ = false;
  bool has_unconfirmed_packets_ = false;
  bool discards_frames_ = false;  // Set by disconnect(), and when the loss is reported.
  bool is_reported_ = false;
  std::optional<Error> loss_;
  // Frames that completed before earlier ones, by number.
  std::map<uint32_t, std::pair<Frame::Kind, std::vector<std::byte>>> early_;

  bool may_push_ = false;  // Each frame of the peer's allows one push, or none.
  IncomingPushes incoming_pushes_;
  size_t outgoing_pushes_ = 0;             // The provider reads the application's memory for each.
  Clock::time_point awaits_pushes_until_;  // It is set when this side gives the channel up.
  std::optional<std::pair<uint64_t, Bytes>> unposted_push_;  // Its tag and its bytes.

  // The provider refuses to send although it holds nothing of ours, as while it connects.
  bool is_refused_ = false;
  uint32_t received_at_tick_ = 0;
  uint32_t silent_ticks_ = 0;
  uint32_t stalled_ticks_ = 0;
};

}  // namespace xe::fallback

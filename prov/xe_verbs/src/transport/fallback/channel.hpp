// The fallback transport's connection to one peer: its numbered frames, and its reads of host
// memory. Device memory is refused at both ends, so the protocol stages it.
#pragma once

#include <list>
#include <map>
#include <vector>

#include "transport/fallback/core_endpoint.hpp"
#include "transport/fallback/frame.hpp"

namespace xe::fallback {

class Channel;

// A send, receive or read that the provider has. Its address is the operation's context.
struct Operation {
  fi_context2 context{};
  Channel* channel = nullptr;                   // It is null for a receive and for a refusal.
  transport::Completion* completion = nullptr;  // Only a read has one.
  bool is_receive = false;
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
  // The channels that have yet to send their hello, or to report their loss.
  std::vector<Channel*> unsettled;
};

class Channel final : public transport::Channel {
 public:
  Channel(Shared& shared, const wire::Address& peer, fi_addr_t number);

  bool send(const wire::Header& header, Bytes body, Bytes payload) override;
  Result<transport::ReadGrant> grant_read(const gpu::Span& memory) override;
  transport::ReadStart read(const wire::RemoteBuffer& from, uint64_t offset, const gpu::Span& into,
                            transport::Completion& completion) override;
  // The peer's watcher starts its service thread for any packet that is left waiting.
  bool wake_peer() override { return true; }
  void disconnect(Error why) override;

  void attach(transport::ChannelHandler& handler) { handler_ = &handler; }

  void receive(const Frame& frame, Bytes rest);
  // Handles the completion of a send or a read.
  void on_completed(Operation& operation, const Status& status);
  // Sends the hello or reports the loss. Returns whether neither is left to do.
  bool settle();
  void on_tick();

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
  void lose(Error why);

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

  // The provider refuses to send although it holds nothing of ours, as while it connects.
  bool is_refused_ = false;
  uint32_t received_at_tick_ = 0;
  uint32_t silent_ticks_ = 0;
  uint32_t stalled_ticks_ = 0;
};

}  // namespace xe::fallback

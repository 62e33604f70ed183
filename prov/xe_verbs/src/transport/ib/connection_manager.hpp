// The connection manager (CM) of one endpoint. It sets up RC connections by exchanging messages
// over UD QPs, sets them up again when they break, and owns the resulting channels. It runs on the
// async thread, so that it answers even while the application computes.
#pragma once

#include <map>
#include <mutex>
#include <vector>

#include "transport/ib/cm_connection.hpp"

namespace xe::ib {

// Its state is touched only on the async thread or under with_async_blocked. The exception is the
// event queue, which has its own lock.
class ConnectionManager final : public Connector, private CmScheduler {
 public:
  explicit ConnectionManager(Iface& iface);
  ~ConnectionManager() { stop(); }

  // Opens the UD QPs, names them in `self`, and starts to accept connections.
  Status start(wire::Address& self);

  // Returns the channel to `address`, which the peer may already have connected.
  Result<Channel*> channel_to(const wire::Address& address);

  void request_connection(const Channel& channel) override;
  void check_peer(const Channel& channel) override;
  void on_drained(const Channel& channel, bool reconnects, bool failure) override;
  void disconnect(const Channel& channel) override;
  void wake_peer(const Channel& channel) override;

  // Establishes a channel on which a packet has arrived before the peer's RTU.
  void on_first_packet(const Channel& channel);

  // Removes and returns the queued events, oldest first.
  std::vector<CmEvent> take_events();

  // Polls the UD QPs, in case a CQ notification could not be armed. The async thread calls it
  // periodically.
  void poll();

  // Stops answering and retransmitting. The transport calls it when it is destroyed.
  void stop();
  // After stop(), sends a REJ to each peer that our DREQ has not reached.
  void send_final_rejects();

 private:
  Clock::time_point now() const override { return Clock::now(); }
  bool has_free_qp() override;
  size_t qp_limit() const override { return context_.iface.qp_limit(); }

  void update(const Channel& channel, const std::function<void(CmConnection&)>& change);
  void after_input();
  CmConnection& connection_to(const wire::Address& address);
  void receive(size_t rail, const UdQp::Datagram& datagram);
  void answer(size_t rail, const UdQp::Datagram& datagram, const CmHeader& header, CmType type,
              RejectReason why = RejectReason::none);
  void post_event(CmEvent event);

  CmContext context_;
  // The key is the peer's endpoint id.
  std::map<uint64_t, std::unique_ptr<CmConnection>> connections_;
  std::mutex events_mutex_;
  std::vector<CmEvent> events_;
  // Drives the scheduler. It runs only while that has work.
  std::optional<AsyncHandler> timer_;
  bool stopped_ = false;
};

}  // namespace xe::ib

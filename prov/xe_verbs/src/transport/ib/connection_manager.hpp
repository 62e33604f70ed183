// The connection manager (CM) of one endpoint. It sets up RC connections by exchanging REQ, REP,
// RTU and REJ messages over a UD QP, and owns the resulting channels. It runs on the async thread,
// so that it answers even while the application computes.
#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "transport/ib/channel.hpp"
#include "transport/ib/cm_state_machine.hpp"
#include "transport/ib/ud_qp.hpp"

namespace xe::ib {

// Its state is touched only on the async thread or under with_async_blocked. The exception is the
// event queue, which has its own lock.
class ConnectionManager {
 public:
  // Tells the polling thread that a connection has changed state. `why` is set for `disconnected`.
  struct Event {
    enum class Kind { qps_created, established, disconnected };
    Kind kind;
    Channel* channel;
    Error why{};
  };

  explicit ConnectionManager(Iface& iface) : iface_(iface) {}
  ~ConnectionManager() { stop(); }

  // Opens the UD QP, fills in the GID, LID and QP number of `self`, and starts to accept
  // connections.
  Status start(wire::Address& self);

  // Returns the channel to `address`. It starts a handshake unless the peer has already started
  // one.
  Result<Channel*> connect(const wire::Address& address);

  // Establishes a channel on which a packet has arrived before the peer's RTU.
  void on_first_packet(const Channel& channel);

  // Ends the CM's part in a closing channel. It sends the channel's REJ, if it has one, and rejects
  // the peer's messages from then on.
  void disconnect(const Channel& channel);

  // Sends the channel's peer a WAKE. It may be lost, so the caller repeats it while it waits.
  void wake_peer(const Channel& channel);

  // Removes and returns the queued events, oldest first.
  std::vector<Event> take_events();

  // Polls the UD QP, in case a CQ notification could not be armed. The async thread calls it
  // periodically.
  void poll() { ud_qp_.poll(); }

  // Stops answering and retransmitting. The transport calls it when it is destroyed.
  void stop();
  // After stop(), sends a REJ to each peer that our DREQ has not reached.
  void send_final_rejects();

 private:
  struct Connection {
    Channel channel;
    CmStateMachine state_machine;
    // Our side's QPs. It lists no rails until they have been created.
    ConnectionInfo info{};
    // The address of the peer's UD QP. It is kept during the handshake, and after a WAKE.
    Destination destination{};
    // Why the last CM message could not be sent. A timeout quotes it.
    std::string last_error{};

    bool has_qps() const { return info.rail_count > 0; }
  };

  Result<Connection*> add_connection(const wire::Address& address);
  Status create_qps(Connection& connection);
  void receive(const UdQp::Datagram& datagram);
  void reject(const UdQp::Datagram& datagram, const CmHeader& header, RejectReason why);
  void handle_message(Connection& connection, const CmMessage& message);
  void apply(Connection& connection, const CmStateMachine::Step& step);
  void send(Connection& connection, CmType type, RejectReason why = RejectReason::aborted);
  void on_timer();
  void post_event(Event event);

  Iface& iface_;
  wire::Address self_;
  // The key is the peer's endpoint id.
  std::map<uint64_t, std::unique_ptr<Connection>> connections_;
  size_t connections_with_qps_ = 0;
  std::deque<Connection*> connecting_;
  std::mutex events_mutex_;
  std::vector<Event> events_;
  UdQp ud_qp_;
  // Drives retransmission. It runs only while `connecting_` is not empty.
  AsyncHandler timer_;
};

}  // namespace xe::ib

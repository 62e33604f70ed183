// The connection manager's side of one connection: it carries out, with verbs, what the state
// machine decides. It is used only on the async thread or under with_async_blocked.
#pragma once

#include "transport/ib/channel.hpp"
#include "transport/ib/cm_ports.hpp"
#include "transport/ib/cm_scheduler.hpp"

namespace xe::ib {

// What the CM tells the polling thread of a connection.
struct CmEvent {
  enum class Kind {
    qp_connected,  // The main QP can receive, and now belongs to the polling thread.
    established,
    drain,
    peer_closed,
    silent,
    disconnected,
  };

  Kind kind;
  Channel* channel;
  Error why{};            // For `silent` and `disconnected`.
  ConnectionInfo peer{};  // For `qp_connected` and `peer_closed`.
  Path path{};            // For `qp_connected`.
};

// What the connections of one endpoint share.
struct CmContext {
  Iface& iface;
  CmScheduler& scheduler;
  CmPorts ports{};
  wire::Address self{};
  std::function<void(CmEvent)> post_event{};
};

class CmConnection final : public CmStateMachine {
 public:
  CmConnection(CmContext& context, const wire::Address& peer);

  Channel& channel() { return channel_; }

  void receive(const CmMessage& message);
  // Sets the count of packets that later messages give the peer, while there is no connected QP.
  void set_packets_received(uint32_t count) { own_.packets_received = count; }
  // Sends a WAKE, or a REJ with this reason.
  void send_notice(CmType type, RejectReason why);

 private:
  bool create_qp() override;
  bool connect_qp(const CmMessage& message) override;
  bool send(CmType type, Path path) override;
  void send_probes() override;
  void report(Event event, const CmMessage* message) override;

  Status try_send(CmType type, Path path, RejectReason why);
  void on_qp_error(const Error& error);
  Error timed_out() const;

  CmContext& context_;
  Channel channel_;
  RailList peer_rails_;
  bool has_been_established_ = false;
  // What our messages say of the connection, apart from the generations and the rails.
  ConnectionInfo own_;
  // The peer's UD QP on `destination_path_`. It is kept during a handshake, and after a WAKE.
  Destination destination_;
  Path destination_path_;
  // Why the last QP or message failed. A timeout quotes it.
  std::string last_error_;
};

}  // namespace xe::ib

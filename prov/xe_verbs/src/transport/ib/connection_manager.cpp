// The connection manager: it feeds CM messages and timer ticks to each connection's state machine,
// and carries out the resulting steps.
#include "transport/ib/connection_manager.hpp"

#include "util/counters.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"

namespace xe::ib {
namespace {

using namespace std::chrono_literals;

Error timed_out(const std::string& last_error) {
  return {
      FI_ETIMEDOUT,
      fmt::format("the peer did not answer within {} ms (FI_XE_VERBS_CONNECT_TIMEOUT){}{}",
                  settings().connect_timeout.count(), last_error.empty() ? "" : ": ", last_error)};
}

}  // namespace

Status ConnectionManager::start(wire::Address& self) {
  Status status;
  with_async_blocked([&] {
    const Rail& rail = iface_.rails().front();
    status = ud_qp_.start(rail, [this](const auto& datagram) { receive(datagram); });
    if (!status) return;
    self.gid = rail.port().gid;
    self.lid = rail.port().attributes.lid;
    self.queue_pair = ud_qp_.qp_num();
    self_ = self;
  });
  return status;
}

Result<Channel*> ConnectionManager::connect(const wire::Address& address) {
  if (address.queue_pair == 0) return fail(FI_EHOSTUNREACH, "the peer has no RDMA NIC");
  if (address.queue_pair > kMax24Bit) return fail(FI_EINVAL, "the peer's address is damaged");
  Result<Channel*> result;
  with_async_blocked([&] {
    const auto known = connections_.find(address.endpoint);
    result = (known != connections_.end() ? known->second.get() : add_connection(address))
                 .map([&](Connection* connection) {
                   if (known == connections_.end()) {
                     apply(*connection, connection->state_machine.on_timer(Clock::now()));
                   }
                   return &connection->channel;
                 });
  });
  return result;
}

void ConnectionManager::on_first_packet(const Channel& channel) {
  with_async_blocked([&] {
    Connection& connection = *connections_.at(channel.peer().endpoint);
    apply(connection, connection.state_machine.on_packet());
  });
}

void ConnectionManager::disconnect(const Channel& channel) {
  with_async_blocked([&] {
    Connection& connection = *connections_.at(channel.peer().endpoint);
    const bool told = connection.state_machine.state() == CmStateMachine::State::disconnected;
    connection.state_machine.disconnect();
    if (!told && channel.reject_reason() != RejectReason::none) {
      send(connection, CmType::rej, channel.reject_reason());
    }
    connection.destination = {};
  });
}

void ConnectionManager::wake_peer(const Channel& channel) {
  with_async_blocked(
      [&] { send(*connections_.at(channel.peer().endpoint), CmType::wake, RejectReason::none); });
}

std::vector<ConnectionManager::Event> ConnectionManager::take_events() {
  const std::lock_guard lock(events_mutex_);
  return std::exchange(events_, {});
}

void ConnectionManager::stop() {
  with_async_blocked([&] {
    ud_qp_.stop();
    timer_ = {};
  });
}

void ConnectionManager::send_final_rejects() {
  // Each send to a host that has gone can take a second, so the whole loop gets a deadline.
  const auto deadline = Clock::now() + 1s;
  for (const auto& [endpoint, connection] : connections_) {
    const RejectReason reason = connection->channel.final_reject_reason();
    if (reason == RejectReason::none ||
        connection->state_machine.state() == CmStateMachine::State::disconnected) {
      continue;
    }
    if (Clock::now() > deadline) break;
    send(*connection, CmType::rej, reason);
    ud_qp_.wait_for_sends();
  }
}

Result<ConnectionManager::Connection*> ConnectionManager::add_connection(
    const wire::Address& address) {
  std::unique_ptr<Connection> connection(
      new Connection{{iface_, address}, {Clock::now(), settings().connect_timeout, random_id()}});
  if (connecting_.empty()) {
    const Status started = store(timer_, AsyncHandler::every(10ms, [this] { on_timer(); }));
    if (!started) return fail(started);
  }
  const auto position = connections_.emplace(address.endpoint, std::move(connection)).first;
  Connection* added = position->second.get();
  // If locked memory has run out while messages in flight hold some, it will come back. The
  // connection is then kept, and each retransmission tries to create the QPs again.
  if (const Status status = create_qps(*added);
      !status && (status.error().code != FI_ENOMEM || !mr::holds_host_registrations())) {
    connections_.erase(position);
    return fail(status);
  }
  connecting_.push_back(added);
  return added;
}

// Creates the channel's QPs, unless it has them already.
Status ConnectionManager::create_qps(Connection& connection) {
  if (connection.has_qps()) return {};
  Status status = store(connection.info, connection.channel.create_qps(connections_with_qps_));
  if (!status) {
    connection.last_error = status.error().cause;
    return status;
  }
  ++connections_with_qps_;
  post_event({Event::Kind::qps_created, &connection.channel});
  return {};
}

// Validates a datagram and routes it to its connection. A REQ from a new peer creates one.
void ConnectionManager::receive(const UdQp::Datagram& datagram) {
  const auto message = parse_cm_message(datagram.bytes);
  if (!message) return;
  const CmHeader& header = message->header;
  if (const RejectReason why = check_recipient(header, identity(self_));
      why != RejectReason::none) {
    return reject(datagram, header, why);
  }
  if (header.type == CmType::wake) return iface_.wake_service();
  if (const auto known = connections_.find(header.from.endpoint); known != connections_.end()) {
    Connection& connection = *known->second;
    if (identity(connection.channel.peer()) == header.from) handle_message(connection, *message);
  } else if (header.type != CmType::req) {
    reject(datagram, header, RejectReason::aborted);
  } else if (const auto connection = add_connection(message->sender)) {
    handle_message(**connection, *message);
  } else {
    tell_user("cannot set up a connection: " + connection.error().cause);
    reject(datagram, header, RejectReason::no_resources);
  }
}

// Answers a message that belongs to no connection with a REJ. The REJ only echoes the identities
// that the sender wrote, so it does not reveal our token.
void ConnectionManager::reject(const UdQp::Datagram& datagram, const CmHeader& header,
                               RejectReason why) {
  if (!has_body(header.type)) return;
  if (why == RejectReason::version && header.to == identity(self_)) {
    tell_user("refusing a connection: " + explain_reject(header).cause);
  }
  if (const auto sender = ud_qp_.sender_of(datagram)) {
    ud_qp_.send(*sender, make_reject(header.from, header.to, why).bytes());
  }
}

// Runs the connection's state machine on a message from its peer.
void ConnectionManager::handle_message(Connection& connection, const CmMessage& message) {
  const bool needs_qps =
      message.header.type != CmType::rej && connection.state_machine.in_progress();
  // Without QPs the message is dropped. The peer will retransmit it.
  if (needs_qps && !create_qps(connection)) return;
  const auto step = connection.state_machine.on_message(message.header.type, Clock::now());
  if (step.disconnected) {
    return post_event(
        {Event::Kind::disconnected, &connection.channel, explain_reject(message.header)});
  }
  if (const Status connected =
          step.connect ? connection.channel.connect(connection.info, message.info) : Status();
      !connected) {
    tell_user("cannot set up a connection: " + connected.error().cause);
    connection.state_machine.disconnect();
    send(connection, CmType::rej, RejectReason::no_resources);
    return post_event({Event::Kind::disconnected, &connection.channel, connected.error()});
  }
  apply(connection, step);
}

// Sends the step's message, and tells the polling thread of any change of state.
void ConnectionManager::apply(Connection& connection, const CmStateMachine::Step& step) {
  if (step.send) send(connection, *step.send);
  if (step.established) {
    count(Counter::connections);
    post_event({Event::Kind::established, &connection.channel});
  }
  if (step.disconnected && !connection.has_qps()) {
    tell_user("cannot set up a connection: " + connection.last_error);
  }
  if (step.disconnected) {
    post_event({Event::Kind::disconnected, &connection.channel, timed_out(connection.last_error)});
  }
  if (!connection.state_machine.in_progress()) connection.destination = {};
}

// Sends one CM message. A failure is only recorded: retransmission covers it as it does a lost
// datagram.
void ConnectionManager::send(Connection& connection, CmType type, RejectReason why) {
  const wire::Address& address = connection.channel.peer();
  CmMessage message = make_reject(identity(address), identity(self_), why);
  message.header.type = type;
  if (has_body(type)) {
    if (!create_qps(connection)) return;
    message = {
        {.type = type, .to = identity(address), .from = identity(self_)}, self_, connection.info};
  }
  Status status;
  if (!connection.destination.ah) {
    status = store(connection.destination,
                   ud_qp_.destination(address.gid, address.lid, address.queue_pair));
  }
  if (status) status = ud_qp_.send(connection.destination, message.bytes());
  connection.last_error = status ? "" : status.error().cause;
}

void ConnectionManager::on_timer() {
  // If this process was stopped, answers may be waiting. Read them before declaring a timeout.
  ud_qp_.poll();
  // Sending to a host that does not answer is slow. After 50 ms the remaining connections wait for
  // the next tick, so that the async thread's other callbacks can run.
  const auto start = Clock::now();
  auto now = start;
  for (size_t left = connecting_.size(); left > 0 && now - start < 50ms; --left) {
    Connection* connection = connecting_.front();
    connecting_.pop_front();
    apply(*connection, connection->state_machine.on_timer(now));
    if (connection->state_machine.in_progress()) connecting_.push_back(connection);
    now = Clock::now();
  }
  if (connecting_.empty()) timer_ = {};
}

void ConnectionManager::post_event(Event event) {
  {
    const std::lock_guard lock(events_mutex_);
    events_.push_back(std::move(event));
  }
  iface_.request_slow_progress();
}

}  // namespace xe::ib

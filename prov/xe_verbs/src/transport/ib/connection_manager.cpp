// The connection manager: it routes CM messages and the polling thread's requests to each
// connection's state machine, and keeps the scheduler's timer running.
#include "transport/ib/connection_manager.hpp"

#include "transport/ib/advertised_rails.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"

namespace xe::ib {

using namespace std::chrono_literals;

ConnectionManager::ConnectionManager(Iface& iface)
    : CmScheduler(settings().connect_timeout), context_{iface, *this} {
  context_.post_event = [this](CmEvent event) { post_event(std::move(event)); };
}

Status ConnectionManager::start(wire::Address& self) {
  Status status;
  with_async_blocked([&] {
    status = context_.ports.start(
        context_.iface.rails(),
        [this](size_t rail, const auto& datagram) { receive(rail, datagram); });
    if (!status) return;
    advertise_rails(context_.ports.own_rails(), self);
    context_.self = self;
  });
  return status;
}

CmConnection& ConnectionManager::connection_to(const wire::Address& address) {
  const auto known = connections_.find(address.endpoint);
  if (known != connections_.end()) return *known->second;
  auto connection = std::make_unique<CmConnection>(context_, address);
  return *connections_.emplace(address.endpoint, std::move(connection)).first->second;
}

Result<Channel*> ConnectionManager::channel_to(const wire::Address& address) {
  if (!address.has_nic()) return fail(FI_EHOSTUNREACH, "the peer has no RDMA NIC");
  Channel* channel = nullptr;
  with_async_blocked([&] { channel = &connection_to(address).channel(); });
  return channel;
}

void ConnectionManager::update(const Channel& channel,
                               const std::function<void(CmConnection&)>& change) {
  with_async_blocked([&] {
    change(*connections_.at(channel.peer().endpoint));
    after_input();
  });
}

// If the timer cannot be started, the next input tries again, and so does poll().
void ConnectionManager::after_input() {
  if (stopped_) return;
  start_queued();
  if (timer_ || !has_work()) return;
  auto timer = AsyncHandler::every(10ms, [this] {
    // If this process was stopped, answers may be waiting. Read them before declaring a timeout.
    poll();
    on_timer();
    if (!has_work()) timer_.reset();
  });
  if (timer) timer_ = std::move(*timer);
}

void ConnectionManager::poll() {
  for (UdQp& ud_qp : context_.ports.all()) ud_qp.poll();
  after_input();
}

bool ConnectionManager::has_free_qp() {
  if (context_.iface.free_qps() > 0) return true;
  context_.iface.report_qp_shortage();
  return false;
}

void ConnectionManager::request_connection(const Channel& channel) {
  update(channel, std::mem_fn(&CmConnection::request));
}

void ConnectionManager::check_peer(const Channel& channel) {
  update(channel, std::mem_fn(&CmConnection::check_peer));
}

void ConnectionManager::on_first_packet(const Channel& channel) {
  update(channel, std::mem_fn(&CmConnection::on_packet));
}

void ConnectionManager::on_drained(const Channel& channel, bool reconnects, bool failure) {
  update(channel, [&](CmConnection& connection) {
    connection.set_packets_received(channel.packets_received());
    connection.on_drained(reconnects, failure);
  });
}

void ConnectionManager::disconnect(const Channel& channel) {
  update(channel, [&](CmConnection& connection) {
    const bool told = connection.state() == CmConnection::State::disconnected;
    connection.disconnect();
    if (told || channel.reject_reason() == RejectReason::none) return;
    connection.send_notice(CmType::rej, channel.reject_reason());
  });
}

void ConnectionManager::wake_peer(const Channel& channel) {
  update(channel, [](CmConnection& peer) { peer.send_notice(CmType::wake, RejectReason::none); });
}

std::vector<CmEvent> ConnectionManager::take_events() {
  const std::lock_guard lock(events_mutex_);
  return std::exchange(events_, {});
}

void ConnectionManager::post_event(CmEvent event) {
  {
    const std::lock_guard lock(events_mutex_);
    events_.push_back(std::move(event));
  }
  context_.iface.request_slow_progress();
}

void ConnectionManager::stop() {
  with_async_blocked([&] {
    for (UdQp& ud_qp : context_.ports.all()) ud_qp.stop();
    timer_.reset();
    stopped_ = true;
  });
}

void ConnectionManager::send_final_rejects() {
  // Each send to a host that has gone can take a second, so the whole loop gets a deadline.
  const auto deadline = Clock::now() + 1s;
  for (const auto& [endpoint, connection] : connections_) {
    const RejectReason reason = connection->channel().final_reject_reason();
    if (reason == RejectReason::none || connection->state() == CmConnection::State::disconnected) {
      continue;
    }
    if (Clock::now() > deadline) break;
    connection->send_notice(CmType::rej, reason);
    context_.ports.at(connection->path().own).wait_for_sends();
  }
}

// Validates a datagram and routes it to its connection. A REQ from a new peer creates one.
void ConnectionManager::receive(size_t rail, const UdQp::Datagram& datagram) {
  auto message = parse_cm_message(datagram.bytes);
  if (!message) return;
  CmHeader& header = message->header;
  header.to_rail = rail;
  if (const RejectReason why = check_recipient(header, identity(context_.self));
      why != RejectReason::none) {
    if (!has_body(header.type)) return;
    if (why == RejectReason::version && header.to == identity(context_.self)) {
      tell_user("refusing a connection: " + explain_reject(header).cause);
    }
    return answer(rail, datagram, header, CmType::rej, why);
  }
  if (header.type == CmType::wake) return context_.iface.wake_service();
  if (header.type == CmType::probe) return answer(rail, datagram, header, CmType::alive);
  if (const auto known = connections_.find(header.from.endpoint); known != connections_.end()) {
    if (identity(known->second->channel().peer()) == header.from) known->second->receive(*message);
  } else if (header.type == CmType::req) {
    connection_to(message->sender).receive(*message);
  } else if (has_body(header.type)) {
    answer(rail, datagram, header, CmType::rej, RejectReason::aborted);
  }
  after_input();
}

// Answers a message that needs no connection. The answer only echoes the identities that the sender
// wrote, so it does not reveal our token.
void ConnectionManager::answer(size_t rail, const UdQp::Datagram& datagram, const CmHeader& header,
                               CmType type, RejectReason why) {
  const CmHeader reply{.type = type,
                       .reason = why,
                       .from_rail = header.to_rail,
                       .to_rail = header.from_rail,
                       .to = header.from,
                       .from = header.to};
  UdQp& ud_qp = context_.ports.at(rail);
  if (const auto sender = ud_qp.sender_of(datagram)) ud_qp.send(*sender, bytes_of(reply));
}

}  // namespace xe::ib

// Creates and connects a channel's main QP, builds the CM's messages, and reports its events.
#include "transport/ib/cm_connection.hpp"

#include "transport/ib/advertised_rails.hpp"
#include "util/counters.hpp"
#include "util/log.hpp"
#include "util/random.hpp"
#include "util/settings.hpp"

namespace xe::ib {

CmConnection::CmConnection(CmContext& context, const wire::Address& peer)
    : CmStateMachine(context.scheduler, context.self.endpoint < peer.endpoint, random_id()),
      context_(context),
      channel_(context.iface, peer),
      peer_rails_(advertised_rails(peer)) {}

void CmConnection::receive(const CmMessage& message) {
  if (has_body(message.header.type)) peer_rails_ = message.info.rails;
  if (message.header.from_rail >= peer_rails_.count) return;
  on_message(message);
  if (state() == State::idle || state() == State::established) destination_ = {};
}

bool CmConnection::create_qp() {
  Rail& rail = context_.iface.rails()[path().own];
  const Status status = channel_.create_main_qp(rail, own_);
  if (!status) on_qp_error(status.error());
  return status.has_value();
}

bool CmConnection::connect_qp(const CmMessage& message) {
  const Status status =
      channel_.connect_main_qp(message.info.rails.rails[path().peer], message.info.qp);
  if (status) {
    context_.post_event({CmEvent::Kind::qp_connected, &channel_, {}, message.info, path()});
  } else {
    on_qp_error(status.error());
  }
  return status.has_value();
}

// Ends the connection, unless waiting may help: for a link to come back, for transfers to release
// locked memory, or for idle connections to be closed.
void CmConnection::on_qp_error(const Error& error) {
  last_error_ = error.cause;
  Rail& rail = context_.iface.rails()[path().own];
  const bool is_unreachable = error.code == ETIMEDOUT || error.code == ENETUNREACH ||
                              error.code == EHOSTUNREACH || !rail.is_up();
  const bool is_short = error.code == FI_ENOMEM &&
                        (mr::holds_host_registrations() || context_.iface.lower_qp_limit(rail));
  if (is_unreachable || is_short || has_been_established_) return;
  tell_user("cannot set up a connection: " + error.cause);
  disconnect();
  send_notice(CmType::rej, RejectReason::no_resources);
  context_.post_event({CmEvent::Kind::disconnected, &channel_, error});
}

Status CmConnection::try_send(CmType type, Path path, RejectReason why) {
  CmMessage message{{.type = type,
                     .reason = why,
                     .from_rail = path.own,
                     .to_rail = path.peer,
                     .to = identity(channel_.peer()),
                     .from = identity(context_.self)},
                    context_.self,
                    own_};
  message.info.generation = generation();
  message.info.peer_generation = peer_generation();
  message.info.rails = context_.ports.own_rails();
  UdQp& ud_qp = context_.ports.at(path.own);
  if (destination_.ah && path == destination_path_) {
    return ud_qp.send(destination_, message.bytes());
  }
  const auto destination = ud_qp.destination(peer_rails_.rails[path.peer]);
  if (!destination) return fail(destination);
  if (path == this->path()) {
    destination_ = *destination;
    destination_path_ = path;
  }
  return ud_qp.send(*destination, message.bytes());
}

// A failure is only recorded: retransmission covers it as it does a lost datagram.
bool CmConnection::send(CmType type, Path path) {
  const Status status =
      try_send(type, path, type == CmType::rej ? RejectReason::aborted : RejectReason::none);
  last_error_ = status ? "" : status.error().cause;
  return status.has_value();
}

void CmConnection::send_notice(CmType type, RejectReason why) { (void)try_send(type, path(), why); }

// Once a path has worked, the rails of the two sides are known to pair up along its route. Until
// then any of ours may be the one that reaches any of the peer's.
void CmConnection::send_probes() {
  const size_t own_rails = context_.iface.rails().size();
  if (own_rails * peer_rails_.count == 1) return;
  const bool is_paired = own_rails == peer_rails_.count && has_been_established_;
  const bool is_self = channel_.peer().endpoint == context_.self.endpoint;
  for (size_t own = 0; own < own_rails; ++own) {
    for (size_t peer = 0; peer < peer_rails_.count; ++peer) {
      if (is_paired && (own + path().peer) % own_rails != (peer + path().own) % own_rails) continue;
      if (is_self && own != peer) continue;
      (void)try_send(CmType::probe, {uint8_t(own), uint8_t(peer)}, RejectReason::none);
    }
  }
}

Error CmConnection::timed_out() const {
  const std::string detail = last_error_.empty() ? "" : ": " + last_error_;
  const auto limit = settings().connect_timeout.count();
  if (!has_been_established_) {
    return {FI_ETIMEDOUT,
            fmt::format("the peer did not answer within {} ms (FI_XE_VERBS_CONNECT_TIMEOUT){}",
                        limit, detail)};
  }
  const Rail& rail = context_.iface.rails()[path().own];
  return {FI_EHOSTUNREACH,
          fmt::format("the peer has not answered for {} ms (FI_XE_VERBS_CONNECT_TIMEOUT): {} {}{}",
                      limit,
                      rail.is_up() ? "it has died, or the link is down beyond"
                                   : "the link is down at our own port",
                      rail.port().name(), detail)};
}

void CmConnection::report(Event event, const CmMessage* message) {
  using Kind = CmEvent::Kind;
  switch (event) {
    case Event::established:
      count(std::exchange(has_been_established_, true) ? Counter::reconnections
                                                       : Counter::connections);
      return context_.post_event({Kind::established, &channel_});
    case Event::drain:
      context_.post_event({Kind::drain, &channel_});
      return context_.iface.wake_service();
    case Event::peer_closed:
      return context_.post_event({Kind::peer_closed, &channel_, {}, message->info});
    case Event::silent:
      return context_.post_event({Kind::silent, &channel_, timed_out()});
    case Event::timed_out:
      if (generation() == 0) tell_user("cannot set up a connection: " + last_error_);
      return context_.post_event({Kind::disconnected, &channel_, timed_out()});
    case Event::rejected:
      return context_.post_event({Kind::disconnected, &channel_, explain_reject(message->header)});
  }
}

}  // namespace xe::ib

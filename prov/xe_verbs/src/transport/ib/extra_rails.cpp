// Offers, tests and drops the QPs on a channel's extra rails.
#include "transport/ib/extra_rails.hpp"

#include "util/log.hpp"

namespace xe::ib {
namespace {

using Kind = ControlPacket::Kind;

void close_into(RcQp& qp, std::vector<Slice>& unfinished) {
  for (const WrResources& resources : qp.close()) unfinished.push_back(resources.slice);
}

}  // namespace

Status ExtraRails::open(RcQp& qp, size_t position, uint32_t sends) {
  if (iface_.free_qps() == 0) return fail(FI_ENOSPC, "FI_XE_VERBS_MAX_QPS has been reached");
  Status status;
  with_async_blocked([&] {
    status = qp.open(iface_.rails()[route_.at(position).own], position, {.sends = sends}, owner_);
  });
  if (!status) qp.close();
  return status;
}

void ExtraRails::offer() {
  for (size_t position = 1; position < route_.size(); ++position) {
    ExtraRail& rail = at(position);
    if (rail.state != State::closed || Clock::now() < rail.next_offer) continue;
    if (!open(rail.qp, position, 15)) {
      rail.next_offer = Clock::now() + std::chrono::seconds(1);
      continue;
    }
    rail.state = State::offered;
    const QpId own = rail.qp.id();
    sender_.send_control({Kind::rail_offer, uint16_t(position), {own.qp_num, own.first_psn}});
  }
}

void ExtraRails::on_offer(const ControlPacket& offer) {
  const QpId peer{offer.values[0], offer.values[1]};
  QpId own;
  if (is_position(offer.position) && is_valid(peer)) {
    RcQp& responder = at(offer.position).responder;
    responder.close();
    if (open(responder, offer.position, 1) &&
        responder.connect(route_.peer_at(offer.position), peer)) {
      own = responder.id();
    } else {
      responder.close();
    }
  }
  sender_.send_control({Kind::rail_answer,
                        offer.position,
                        {own.qp_num, own.first_psn, peer.qp_num, peer.first_psn}});
}

// An answer can be to an offer from before a reconnection, whose QP has gone.
void ExtraRails::on_answer(const ControlPacket& answer) {
  if (!is_position(answer.position)) return;
  ExtraRail& rail = at(answer.position);
  const auto [qp_num, first_psn, offered_qp_num, offered_psn] = answer.values;
  if (rail.state != State::offered || rail.qp.id() != QpId{offered_qp_num, offered_psn}) return;
  const RailInfo& peer = route_.peer_at(answer.position);
  Status status = is_valid(QpId{qp_num, first_psn})
                      ? rail.qp.connect(peer, {qp_num, first_psn})
                      : fail(FI_ECONNREFUSED, "the peer has no queue pair for it");
  if (status) status = check_verb("ibv_post_send", rail.qp.read_keepalive_byte());
  rail.state = State::testing;
  if (!status) drop(rail.qp, status.error());
}

RcQp* ExtraRails::least_busy(RcQp* best, size_t rails) {
  for (ExtraRail& rail : std::span(rails_).first(rails - 1)) {
    if (rail.state != State::ready || !rail.qp.has_room_to_read()) continue;
    if (best == nullptr || rail.qp.reads() < best->reads()) best = &rail.qp;
  }
  return best;
}

bool ExtraRails::has_reads() const {
  return std::ranges::any_of(rails_, [](const ExtraRail& rail) { return rail.qp.reads() != 0; });
}

std::vector<Slice> ExtraRails::drop(RcQp& qp, const Error& why) {
  constexpr unsigned kMaxDoublings = 6;
  log_warn("not using {} for a peer for now: {}", qp.rail().port().name(), why.cause);
  ExtraRail& rail = at(qp.position());
  rail.state = State::closed;
  rail.next_offer =
      Clock::now() + std::chrono::seconds(5 << std::min(rail.failures++, kMaxDoublings));
  std::vector<Slice> unfinished;
  close_into(qp, unfinished);
  return unfinished;
}

std::vector<Slice> ExtraRails::drop_on_failed_nics() {
  std::vector<Slice> unfinished;
  for (ExtraRail& rail : rails_) {
    if (!rail.qp.is_open() || !rail.qp.rail().nic().failed()) continue;
    std::ranges::copy(drop(rail.qp, {FI_EIO, "its NIC has failed"}),
                      std::back_inserter(unfinished));
  }
  return unfinished;
}

std::vector<Slice> ExtraRails::close() {
  std::vector<Slice> unfinished;
  for (ExtraRail& rail : rails_) {
    rail.state = State::closed;
    close_into(rail.qp, unfinished);
  }
  return unfinished;
}

void ExtraRails::close_responders() {
  for (ExtraRail& rail : rails_) rail.responder.close();
}

}  // namespace xe::ib

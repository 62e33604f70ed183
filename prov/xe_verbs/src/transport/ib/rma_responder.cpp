// Creates the QPs that answer a peer's RMA, and notes how far they had come when they close.
#include "transport/ib/rma_responder.hpp"

#include "util/settings.hpp"

namespace xe::ib {

Result<RmaQpList> RmaQpList::unpack(Bytes bytes) {
  const auto list = take<RmaQpList>(bytes);
  const auto is_qp = [](const QpId& qp) { return is_valid(qp); };
  if (list && list->count != 0 && list->count <= kMaxRails &&
      std::ranges::all_of(std::span(list->qps).first(list->count), is_qp)) {
    return *list;
  }
  return fail(EPROTO, "the peer has no queue pairs for RMA");
}

Result<transport::RmaSetup> RmaResponder::accept(Iface& iface, const Route& route, Bytes offer) {
  if (offer.empty()) return {};
  const auto peer = RmaQpList::unpack(offer);
  if (!peer) return fail(peer);
  qps_.clear();
  RmaQpList own;
  const RcQpConfig config{
      .sends = 1,
      .remote_access = IBV_ACCESS_REMOTE_READ |
                       (settings().remote_write ? unsigned{IBV_ACCESS_REMOTE_WRITE} : 0U)};
  for (size_t position = 0; position < std::min<size_t>(route.size(), peer->count); ++position) {
    if (position != 0 && iface.free_qps() == 0) break;
    RcQp& qp = qps_.emplace_back();
    Status status;
    with_async_blocked(
        [&] { status = qp.open(iface.rails()[route.at(position).own], position, config, *this); });
    if (status) status = qp.connect(route.peer_at(position), peer->qps[position]);
    if (!status) qps_.pop_back();
    if (!status && position == 0) return fail(status);
    if (!status) break;
    own.qps[own.count++] = qp.id();
  }
  return own.pack();
}

void RmaResponder::close() {
  if (qps_.empty()) return;
  final_psns_.fill(kUnknownPsn);
  // In the error state a QP takes no late packet, so its PSN is final.
  for (RcQp& qp : qps_) {
    if (qp.move_to_error()) final_psns_[qp.position()] = qp.expected_psn().value_or(kUnknownPsn);
  }
  qps_.clear();
}

}  // namespace xe::ib

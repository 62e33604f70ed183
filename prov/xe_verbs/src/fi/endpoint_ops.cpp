// Implements fi_xe_verbs_ep_ops, the per-endpoint extensions of fi_ext_xe_verbs.h.
#include <rdma/fi_ext_xe_verbs.h>

#include <string_view>

#include "fi/endpoint.hpp"

namespace xe::fi {
namespace {

int query_peer(fid_ep* handle, uint64_t number, fi_xe_verbs_kind kind, fi_xe_verbs_peer* info) {
  Endpoint& endpoint = endpoint_of(handle);
  const Domain::Lock lock(*endpoint.domain);
  if (!endpoint.enabled) return -FI_EOPBADSTATE;
  const auto peer = endpoint.rdm.peer_at(number);
  if (!peer) return log_and_return(peer.error());
  const bool same_node = (*peer)->address().node == endpoint.rdm.address().node;
  // Except over verbs, the eager limit depends on the connection, so the peer is connected first.
  const wire::Address& address = (*peer)->address();
  if (endpoint.rdm.shares_memory_with(address) ||
      (endpoint.rdm.uses_fallback() && (address.flags & wire::kFallback))) {
    if (const auto connected = endpoint.rdm.connect(**peer); !connected) {
      return log_and_return(connected.error());
    }
  }
  *info = {same_node, rdm::kMaxMessage, (*peer)->eager_limit(kind <= FI_XE_VERBS_HOST_USM)};
  return 0;
}

int query_traffic(fid_ep* handle, fi_xe_verbs_traffic* traffic) {
  Endpoint& endpoint = endpoint_of(handle);
  const Domain::Lock lock(*endpoint.domain);
  const rdm::EpContext& ep = endpoint.rdm.ep();
  *traffic = {ep.sent(), ep.received(), endpoint.rdm.pending()};
  return 0;
}

constinit fi_xe_verbs_ep_ops table{sizeof(fi_xe_verbs_ep_ops), kNoThrow<query_peer>,
                                   kNoThrow<query_traffic>};

}  // namespace

int open_endpoint_ops(fid* /*endpoint*/, const char* name, uint64_t /*flags*/, void** ops,
                      void* /*context*/) {
  if (std::string_view(name) != FI_XE_VERBS_EP_OPS) return -FI_ENOSYS;
  *ops = &table;
  return 0;
}

}  // namespace xe::fi

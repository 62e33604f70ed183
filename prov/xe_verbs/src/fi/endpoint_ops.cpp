// The endpoint half of fi_ext_xe_verbs.h.
#include <rdma/fi_ext_xe_verbs.h>

#include <string_view>

#include "fi/endpoint.hpp"

namespace xe::fi {
namespace {

int query_peer(fid_ep* handle, uint64_t number, fi_xe_verbs_kind kind, fi_xe_verbs_peer* info) {
  Endpoint& endpoint = endpoint_of(handle);
  const Domain::Lock lock(*endpoint.domain);
  if (!endpoint.enabled) return -FI_EOPBADSTATE;
  const auto peer = endpoint.engine.peer_at(number);
  if (!peer) return log_and_return(peer.error());
  const bool same_node = (*peer)->address().node == endpoint.engine.address().node;
  // The size of a ring is settled when it is made; a NIC's packets are all alike.
  if (endpoint.engine.shares_memory_with((*peer)->address())) {
    if (const auto connected = endpoint.engine.connect(**peer); !connected) {
      return log_and_return(connected.error());
    }
  }
  *info = {same_node, rdm::kMaxMessage, (*peer)->eager_limit(kind <= FI_XE_VERBS_HOST_USM)};
  return 0;
}

int query_traffic(fid_ep* handle, fi_xe_verbs_traffic* traffic) {
  Endpoint& endpoint = endpoint_of(handle);
  const Domain::Lock lock(*endpoint.domain);
  const rdm::Workshop& shop = endpoint.engine.shop();
  *traffic = {shop.sent, shop.received, endpoint.engine.pending()};
  return 0;
}

constinit fi_xe_verbs_ep_ops table{sizeof(fi_xe_verbs_ep_ops), kGuarded<query_peer>,
                                   kGuarded<query_traffic>};

}  // namespace

int open_endpoint_ops(fid* /*endpoint*/, const char* name, uint64_t /*flags*/, void** ops,
                      void* /*context*/) {
  if (std::string_view(name) != FI_XE_VERBS_EP_OPS) return -FI_ENOSYS;
  *ops = &table;
  return 0;
}

}  // namespace xe::fi

// fi_getinfo: whether the provider meets the hints, and what it then offers.
#include "fi/info.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "fi/capabilities.hpp"
#include "fi/names.hpp"
#include "rdm/memory.hpp"
#include "rdm/named_service.hpp"
#include "transport/ib/open.hpp"
#include "util/guard.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"
#include "wire/packets.hpp"

namespace xe::fi {
namespace {

// Queues grow as needed; this is the depth that a program should plan for.
constexpr size_t kQueueDepth = 1024;
constexpr size_t kDeepestQueue = 1024 * 1024;
constexpr size_t kManyObjects = 1024 * 1024;

// The hints, with zeros, which ask for nothing, in place of whatever is missing.
struct Wishes {
  explicit Wishes(const fi_info* hints) : given(hints != nullptr) {
    if (hints == nullptr) return;
    info = *hints;
    if (hints->tx_attr) tx = *hints->tx_attr;
    if (hints->rx_attr) rx = *hints->rx_attr;
    if (hints->ep_attr) ep = *hints->ep_attr;
    if (hints->domain_attr) domain = *hints->domain_attr;
    if (hints->fabric_attr) fabric = *hints->fabric_attr;
  }

  NameFormat names() const { return NameFormat(info.addr_format); }
  uint64_t caps() const { return info.caps | tx.caps | rx.caps | domain.caps; }

  bool given;
  fi_info info{};
  fi_tx_attr tx{};
  fi_rx_attr rx{};
  fi_ep_attr ep{};
  fi_domain_attr domain{};
  fi_fabric_attr fabric{};
};

bool names_another(const char* name) { return name && std::string_view(name) != kProviderName; }

// The first hint that cannot be met, or null.
const char* unmet(const Wishes& wish) {
  constexpr uint64_t kOrders = kFreeOrders | kCostlyOrders;
  const std::pair<bool, const char*> refusals[] = {
      // Refusing the other types is also what keeps rxm and rxd from layering over us.
      {wish.ep.type != FI_EP_UNSPEC && wish.ep.type != FI_EP_RDM, "endpoint type"},
      {wish.caps() & ~kCaps, "capabilities"},
      {!NameFormat::is_supported(wish.info.addr_format), "address format"},
      // A sender is known by its own address, not by its service.
      {wish.names().is_socket() && (wish.caps() & FI_SOURCE), "FI_SOURCE with socket addresses"},
      {wish.ep.protocol != FI_PROTO_UNSPEC && wish.ep.protocol != FI_PROV_SPECIFIC, "protocol"},
      {wish.ep.protocol_version > wire::kVersion, "protocol version"},
      {wish.ep.max_msg_size > rdm::kMaxMessage, "max_msg_size"},
      {wish.ep.tx_ctx_cnt > 1 || wish.ep.rx_ctx_cnt > 1, "scalable or shared contexts"},
      {wish.domain.max_ep_tx_ctx > 1 || wish.domain.max_ep_rx_ctx > 1, "scalable endpoints"},
      {wish.domain.max_ep_stx_ctx != 0 || wish.domain.max_ep_srx_ctx != 0, "shared contexts"},
      {wish.ep.auth_key_size != 0 || wish.domain.auth_key_size != 0, "authorization keys"},
      {(wish.tx.op_flags & ~kTransmitFlags) || (wish.rx.op_flags & ~kReceiveFlags), "op_flags"},
      {(wish.tx.msg_order | wish.rx.msg_order) & ~kOrders, "msg_order"},
      {(wish.tx.comp_order | wish.rx.comp_order) != 0, "comp_order"},
      {wish.tx.inject_size > wire::kInjectLimit, "inject_size"},
      {std::max(wish.tx.size, wish.rx.size) > kDeepestQueue, "queue size"},
      {std::max(wish.tx.iov_limit, wish.rx.iov_limit) > rdm::kMaxSegments, "iov_limit"},
      {wish.tx.rma_iov_limit > 1 || wish.domain.mr_iov_limit > 1, "rma_iov_limit or mr_iov_limit"},
      {wish.domain.cq_data_size > sizeof(uint64_t), "cq_data_size"},
      {wish.domain.mr_key_size > sizeof(uint64_t), "mr_key_size"},
      {names_another(wish.domain.name) || names_another(wish.fabric.name), "domain or fabric name"},
  };
  for (const auto& [refused, name] : refusals) {
    if (refused) return name;
  }
  return nullptr;
}

// Primary capabilities only as asked for; an interface with no direction gets every direction.
uint64_t granted_caps(const Wishes& wish) {
  uint64_t caps = wish.caps();
  if (caps == 0) return wish.names().is_socket() ? kCaps & ~FI_SOURCE : kCaps;
  if (!(caps & kInterfaces)) caps |= kInterfaces;
  if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & kMessageDirections)) caps |= kMessageDirections;
  if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & kAccessDirections)) caps |= kAccessDirections;
  return caps | kDomainCaps;
}

// No mode is required: the provider works with whichever of its preferences the program shares.
int granted_mr_mode(const Wishes& wish, uint32_t version, uint64_t caps) {
  const int offered = wish.domain.mr_mode;
  if (offered == FI_MR_BASIC || offered == FI_MR_SCALABLE) return offered;
  if (version != 0 && version < FI_VERSION(1, 5)) return FI_MR_BASIC;
  if (!(caps & (FI_RMA | FI_ATOMIC))) return 0;
  return wish.given ? offered & kPreferredMrMode : kPreferredMrMode;
}

template <class Enum>
Enum wished_or(Enum wished, Enum fallback) {
  return wished != Enum{} ? wished : fallback;
}

template <class T>
T* allocated(T* pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return pointer;
}

void describe_endpoint(fi_info& info, const Wishes& wish) {
  const uint64_t orders = kFreeOrders | wish.tx.msg_order | wish.rx.msg_order;
  fi_tx_attr& tx = *info.tx_attr;
  tx.caps = info.caps & kTransmitCaps;
  tx.op_flags = wish.tx.op_flags;
  tx.msg_order = orders;
  tx.inject_size = wire::kInjectLimit;
  tx.size = std::max(wish.tx.size, kQueueDepth);
  tx.iov_limit = rdm::kMaxSegments;
  tx.rma_iov_limit = 1;

  fi_rx_attr& rx = *info.rx_attr;
  rx.caps = info.caps & kReceiveCaps;
  rx.op_flags = wish.rx.op_flags;
  rx.msg_order = orders;
  rx.size = std::max(wish.rx.size, kQueueDepth);
  rx.iov_limit = rdm::kMaxSegments;

  fi_ep_attr& ep = *info.ep_attr;
  ep.type = FI_EP_RDM;
  ep.protocol = FI_PROV_SPECIFIC;
  ep.protocol_version = wire::kVersion;
  ep.max_msg_size = rdm::kMaxMessage;
  ep.max_order_raw_size = ep.max_order_war_size = ep.max_order_waw_size = rdm::kMaxMessage;
  // Alternating bits: 64 fields of one bit, so any format fits.
  ep.mem_tag_format = wished_or<uint64_t>(wish.ep.mem_tag_format, 0xaaaaaaaaaaaaaaaa);
  ep.tx_ctx_cnt = ep.rx_ctx_cnt = 1;
}

void describe_domain(fi_info& info, const Wishes& wish, uint32_t version) {
  fi_domain_attr& domain = *info.domain_attr;
  domain.domain = wish.domain.domain;
  domain.name = allocated(::strdup(kProviderName));
  domain.threading = wished_or(wish.domain.threading, FI_THREAD_SAFE);
  domain.control_progress = wished_or(wish.domain.control_progress, FI_PROGRESS_AUTO);
  domain.data_progress = wished_or(wish.domain.data_progress, FI_PROGRESS_MANUAL);
  domain.resource_mgmt = wished_or(wish.domain.resource_mgmt, FI_RM_ENABLED);
  domain.av_type = wish.domain.av_type;
  domain.mr_mode = granted_mr_mode(wish, version, info.caps);
  domain.mr_key_size = domain.cq_data_size = sizeof(uint64_t);
  domain.cq_cnt = domain.cntr_cnt = domain.ep_cnt = domain.mr_cnt = kManyObjects;
  domain.tx_ctx_cnt = domain.rx_ctx_cnt = kManyObjects;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = domain.mr_iov_limit = 1;
  domain.caps = kDomainCaps;
  domain.max_err_data = wire::kMaxCause;

  // prov_name stays null: the core would put ours after it.
  info.fabric_attr->fabric = wish.fabric.fabric;
  info.fabric_attr->name = allocated(::strdup(kProviderName));
}

Status describe_addresses(fi_info& info, const Wishes& wish, const char* node, const char* service,
                          uint64_t flags) {
  const NameFormat names = wish.names();
  const auto one = [&](bool is_source, void*& field, size_t& size, const void* hinted,
                       size_t hinted_size) -> Status {
    const bool is_named = (node || service) && is_source == ((flags & FI_SOURCE) != 0);
    if (!is_named && hinted == nullptr && !is_source) return {};
    Result<wire::Address> address = rdm::unbound_service();
    if (is_named) {
      address = rdm::name_service(node, service, is_source, flags & FI_NUMERICHOST);
    } else if (hinted != nullptr) {
      address = names.parse(bytes_at(hinted, hinted_size));
    }
    if (!address) return fail(address);
    if (names.is_socket() && !rdm::is_ipv4(*address))
      return fail(FI_EINVAL, "the node has no IPv4 address");
    size = names.size();
    field = allocated(std::malloc(size));  // The core frees it.
    names.write(*address, field, &size);
    return {};
  };
  return one(true, info.src_addr, info.src_addrlen, wish.info.src_addr, wish.info.src_addrlen)
      .and_then([&] {
        return one(false, info.dest_addr, info.dest_addrlen, wish.info.dest_addr,
                   wish.info.dest_addrlen);
      });
}

}  // namespace

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* hints, fi_info** out) {
  const Wishes wish(hints);
  if (const char* hint = unmet(wish)) {
    log_info("the hints cannot be met: {}", hint);
    return -FI_ENODATA;
  }
  if (const auto checked = check_settings(); !checked) return log_and_return(checked.error());

  // Only the core knows how large the attribute structs are in the running libfabric.
  std::unique_ptr<fi_info, void (*)(fi_info*)> info(allocated(fi_allocinfo()), fi_freeinfo);
  info->caps = granted_caps(wish);
  if (wish.names().is_socket()) info->addr_format = FI_SOCKADDR_IN;
  describe_endpoint(*info, wish);
  describe_domain(*info, wish, version);
  if (const auto named = describe_addresses(*info, wish, node, service, flags); !named) {
    log_warn("{}", named.error().cause);
    return -FI_ENODATA;
  }
  info->nic = ib::describe_nic();
  *out = info.release();
  return 0;
}

}  // namespace xe::fi

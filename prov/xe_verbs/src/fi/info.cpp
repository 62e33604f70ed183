// Implements fi_getinfo: it checks the application's hints, and describes what the provider offers
// for them.
#include "fi/info.hpp"

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "fi/capabilities.hpp"
#include "fi/endpoint.hpp"
#include "fi/names.hpp"
#include "fi/rma.hpp"
#include "rdm/memory.hpp"
#include "rdm/named_service.hpp"
#include "transport/ib/open.hpp"
#include "util/exceptions.hpp"
#include "util/log.hpp"
#include "util/settings.hpp"
#include "wire/packets.hpp"

namespace xe::fi {
namespace {

// Queues grow as needed; this is the depth that a program should plan for.
constexpr size_t kQueueDepth = 1024;
constexpr size_t kDeepestQueue = 1024 * 1024;
constexpr size_t kManyObjects = 1024 * 1024;

// A copy of the application's hints in which missing parts are zero, which asks for nothing.
struct Hints {
  explicit Hints(const fi_info* requested) : given(requested != nullptr) {
    if (requested == nullptr) return;
    info = *requested;
    if (requested->tx_attr) tx = *requested->tx_attr;
    if (requested->rx_attr) rx = *requested->rx_attr;
    if (requested->ep_attr) ep = *requested->ep_attr;
    if (requested->domain_attr) domain = *requested->domain_attr;
    if (requested->fabric_attr) fabric = *requested->fabric_attr;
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

// Grants primary capabilities only where they were asked for. An interface that was asked for with
// no direction gets every direction.
uint64_t granted_caps(const Hints& hints) {
  uint64_t caps = hints.caps();
  if (caps == 0) return hints.names().is_socket() ? kCaps & ~FI_SOURCE : kCaps;
  if (!(caps & kInterfaces)) caps |= kInterfaces;
  if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & kMessageDirections)) caps |= kMessageDirections;
  if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & kAccessDirections)) caps |= kAccessDirections;
  return caps | kDomainCaps;
}

// One attribute limits both RMA and atomics, and an atomic takes a single range.
size_t max_rma_ranges(uint64_t caps) { return (caps & FI_ATOMIC) ? 1 : kMaxRmaRanges; }

// Returns the name of the first hint that cannot be met, or null.
const char* unmet(const Hints& hints) {
  constexpr uint64_t kOrders = kFreeOrders | kCostlyOrders;
  const std::pair<bool, const char*> checks[] = {
      // Refusing the other types is also what keeps rxm and rxd from layering over us.
      {hints.ep.type != FI_EP_UNSPEC && hints.ep.type != FI_EP_RDM, "endpoint type"},
      {hints.caps() & ~kCaps, "capabilities"},
      {!NameFormat::is_supported(hints.info.addr_format), "address format"},
      // A sender is known by its own address, not by its service.
      {hints.names().is_socket() && (hints.caps() & FI_SOURCE), "FI_SOURCE with socket addresses"},
      {hints.ep.protocol != FI_PROTO_UNSPEC && hints.ep.protocol != FI_PROV_SPECIFIC, "protocol"},
      {hints.ep.protocol_version > wire::kVersion, "protocol version"},
      {hints.ep.max_msg_size > rdm::kMaxMessage, "max_msg_size"},
      {hints.ep.tx_ctx_cnt > 1 || hints.ep.rx_ctx_cnt > 1, "scalable or shared contexts"},
      {hints.domain.max_ep_tx_ctx > 1 || hints.domain.max_ep_rx_ctx > 1, "scalable endpoints"},
      {hints.domain.max_ep_stx_ctx != 0 || hints.domain.max_ep_srx_ctx != 0, "shared contexts"},
      {hints.ep.auth_key_size != 0 || hints.domain.auth_key_size != 0, "authorization keys"},
      {(hints.tx.op_flags & ~kTransmitFlags) || (hints.rx.op_flags & ~kReceiveFlags), "op_flags"},
      {(hints.tx.msg_order | hints.rx.msg_order) & ~kOrders, "msg_order"},
      {(hints.tx.comp_order | hints.rx.comp_order) != 0, "comp_order"},
      {hints.tx.inject_size > wire::kInjectLimit, "inject_size"},
      {std::max(hints.tx.size, hints.rx.size) > kDeepestQueue, "queue size"},
      {std::max(hints.tx.iov_limit, hints.rx.iov_limit) > rdm::kMaxSegments, "iov_limit"},
      {hints.tx.rma_iov_limit > max_rma_ranges(granted_caps(hints)) ||
           hints.domain.mr_iov_limit > 1,
       "rma_iov_limit or mr_iov_limit"},
      {hints.domain.cq_data_size > sizeof(uint64_t), "cq_data_size"},
      {hints.domain.mr_key_size > sizeof(uint64_t), "mr_key_size"},
      {names_another(hints.fabric.name), "fabric name"},
  };
  for (const auto& [refused, name] : checks) {
    if (refused) return name;
  }
  return nullptr;
}

// The provider requires no MR mode. It uses those of its preferred modes that the program supports.
int granted_mr_mode(const Hints& hints, uint32_t version, uint64_t caps) {
  const int offered = hints.domain.mr_mode;
  if (offered == FI_MR_BASIC || offered == FI_MR_SCALABLE) return offered;
  if (version != 0 && version < FI_VERSION(1, 5)) return FI_MR_BASIC;
  if (!(caps & (FI_RMA | FI_ATOMIC))) return 0;
  return hints.given ? offered & kPreferredMrMode : kPreferredMrMode;
}

template <class Enum>
Enum hinted_or(Enum hinted, Enum fallback) {
  return hinted != Enum{} ? hinted : fallback;
}

template <class T>
T* allocated(T* pointer) {
  if (pointer == nullptr) throw std::bad_alloc();
  return pointer;
}

void describe_endpoint(fi_info& info, const Hints& hints) {
  const uint64_t orders = kFreeOrders | hints.tx.msg_order | hints.rx.msg_order;
  fi_tx_attr& tx = *info.tx_attr;
  tx.caps = info.caps & kTransmitCaps;
  tx.op_flags = hints.tx.op_flags;
  tx.msg_order = orders;
  tx.inject_size = wire::kInjectLimit;
  tx.size = std::max(hints.tx.size, kQueueDepth);
  tx.iov_limit = rdm::kMaxSegments;
  tx.rma_iov_limit = max_rma_ranges(info.caps);

  fi_rx_attr& rx = *info.rx_attr;
  rx.caps = info.caps & kReceiveCaps;
  rx.op_flags = hints.rx.op_flags;
  rx.msg_order = orders;
  rx.size = std::max(hints.rx.size, kQueueDepth);
  rx.iov_limit = rdm::kMaxSegments;

  fi_ep_attr& ep = *info.ep_attr;
  ep.type = FI_EP_RDM;
  ep.protocol = FI_PROV_SPECIFIC;
  ep.protocol_version = wire::kVersion;
  ep.max_msg_size = rdm::kMaxMessage;
  ep.max_order_raw_size = ep.max_order_war_size = ep.max_order_waw_size = rdm::kMaxMessage;
  // Alternating bits describe 64 fields of one bit each, so any tag format fits.
  ep.mem_tag_format = hinted_or<uint64_t>(hints.ep.mem_tag_format, 0xaaaaaaaaaaaaaaaa);
  ep.tx_ctx_cnt = ep.rx_ctx_cnt = 1;
}

void describe_domain(fi_info& info, const Hints& hints, uint32_t version, const std::string& name) {
  fi_domain_attr& domain = *info.domain_attr;
  domain.domain = hints.domain.domain;
  domain.name = allocated(::strdup(name.c_str()));
  domain.threading = hinted_or(hints.domain.threading, FI_THREAD_SAFE);
  domain.control_progress = hinted_or(hints.domain.control_progress, FI_PROGRESS_AUTO);
  domain.data_progress = hinted_or(hints.domain.data_progress, FI_PROGRESS_MANUAL);
  domain.resource_mgmt = hinted_or(hints.domain.resource_mgmt, FI_RM_ENABLED);
  domain.av_type = hints.domain.av_type;
  domain.mr_mode = granted_mr_mode(hints, version, info.caps);
  domain.mr_key_size = domain.cq_data_size = sizeof(uint64_t);
  domain.cq_cnt = domain.cntr_cnt = domain.ep_cnt = domain.mr_cnt = kManyObjects;
  domain.tx_ctx_cnt = domain.rx_ctx_cnt = kManyObjects;
  domain.max_ep_tx_ctx = domain.max_ep_rx_ctx = domain.mr_iov_limit = 1;
  domain.caps = kDomainCaps;
  domain.max_err_data = wire::kMaxCause;

  // prov_name stays null: the core would put ours after it.
  info.fabric_attr->fabric = hints.fabric.fabric;
  info.fabric_attr->name = allocated(::strdup(kProviderName));
}

Status describe_addresses(fi_info& info, const Hints& hints, const char* node, const char* service,
                          uint64_t flags) {
  const NameFormat names = hints.names();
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
  return one(true, info.src_addr, info.src_addrlen, hints.info.src_addr, hints.info.src_addrlen)
      .and_then([&] {
        return one(false, info.dest_addr, info.dest_addrlen, hints.info.dest_addr,
                   hints.info.dest_addrlen);
      });
}

// The default domain comes first, and then one for each NIC. MPICH would choose among those by the
// CPU's place and use only one, so under the glue it is offered the default alone. A NIC on
// another fabric than the default's must be asked for by name, or ranks could choose differently.
std::vector<std::string> domains_for(const Hints& hints) {
  const bool is_named = hints.domain.name != nullptr;
  std::vector<std::string> names;
  if (!opening_for_mpi || is_named) names = ib::usable_nics(is_named);
  names.insert(names.begin(), kProviderName);
  if (is_named) {
    std::erase_if(names, [&](const std::string& name) { return name != hints.domain.name; });
  }
  return names;
}

}  // namespace

bool names_another(const char* name) { return name && std::string_view(name) != kProviderName; }

int get_info(uint32_t version, const char* node, const char* service, uint64_t flags,
             const fi_info* requested, fi_info** out) {
  const Hints hints(requested);
  if (const char* hint = unmet(hints)) {
    log_info("the hints cannot be met: {}", hint);
    return -FI_ENODATA;
  }
  if (const auto checked = check_settings(); !checked) return log_and_return(checked.error());

  const std::vector<std::string> domains = domains_for(hints);
  if (domains.empty()) {
    log_info("the hints cannot be met: domain name");
    return -FI_ENODATA;
  }
  std::unique_ptr<fi_info, void (*)(fi_info*)> list(nullptr, fi_freeinfo);
  for (auto name = domains.rbegin(); name != domains.rend(); ++name) {
    // Only the core knows how large the attribute structs are in the running libfabric.
    fi_info* info = allocated(fi_allocinfo());
    info->next = list.release();
    list.reset(info);
    info->caps = granted_caps(hints);
    if (hints.names().is_socket()) info->addr_format = FI_SOCKADDR_IN;
    describe_endpoint(*info, hints);
    describe_domain(*info, hints, version, *name);
    if (const auto named = describe_addresses(*info, hints, node, service, flags); !named) {
      log_warn("{}", named.error().cause);
      return -FI_ENODATA;
    }
    info->nic = ib::describe_nic(*name == kProviderName ? "" : *name);
  }
  *out = list.release();
  return 0;
}

}  // namespace xe::fi

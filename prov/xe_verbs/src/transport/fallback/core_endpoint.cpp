// Opens the other provider's objects, and converts its names and keys.
#include "transport/fallback/core_endpoint.hpp"

#include <rdma/fi_cm.h>

#include <algorithm>

#include "common/hidden_providers.hpp"
#include "util/random.hpp"

namespace xe::fallback {
namespace {

// An address has room for this much of a name. That holds an IPv6 socket address with no scope.
constexpr size_t kNameOffset = offsetof(wire::Address, gid);
constexpr size_t kNameSize = sizeof(wire::Address) - kNameOffset;
using Name = std::array<std::byte, FI_NAME_MAX>;

template <class Object, class Open>
Status open_into(Owned<Object>& owner, const char* name, Open open) {
  Object* object = nullptr;
  Status status = check_call(name, open(&object));
  if (status) owner.reset(object);
  return status;
}

Owned<fi_info> make_hints(const std::string& provider) {
  Owned<fi_info> hints(fi_allocinfo());
  if (!hints) throw std::bad_alloc();
  hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_SEND | FI_RECV | FI_READ | FI_REMOTE_READ;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
  hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
  hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = ::strdup(provider.c_str());
  return hints;
}

// A layered provider, such as tcp;ofi_rxm, is listed first, but cannot open a core that is hidden.
fi_info* first_unlayered(fi_info* list) {
  for (fi_info* info = list; info != nullptr; info = info->next) {
    if (std::strchr(info->fabric_attr->prov_name, ';') == nullptr) return info;
  }
  return list;
}

}  // namespace

Status check_call(const char* name, ssize_t result) {
  if (result >= 0) return {};
  return fail(static_cast<int>(-result), "{}: {}", name, fi_strerror(static_cast<int>(-result)));
}

Result<std::unique_ptr<CoreEndpoint>> CoreEndpoint::open(const std::string& provider) {
  auto endpoint = std::make_unique<CoreEndpoint>();
  Status status = open_into(endpoint->domain_->info, "fi_getinfo", [&](fi_info** info) {
    return fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), nullptr, nullptr,
                      kIncludeHidden, make_hints(provider).get(), info);
  });
  if (status) status = endpoint->open_objects();
  if (!status) return fail(status);
  return endpoint;
}

Status CoreEndpoint::open_objects() {
  fi_info* info = info_ = first_unlayered(domain_->info.get());
  fi_av_attr av_attr{};
  fi_cq_attr cq_attr{};
  cq_attr.format = FI_CQ_FORMAT_MSG;
  cq_attr.wait_obj = FI_WAIT_FD;
  Status status = open_into(domain_->fabric, "fi_fabric",
                            [&](auto out) { return fi_fabric(info->fabric_attr, out, nullptr); });
  if (status) {
    status = open_into(domain_->domain, "fi_domain", [&](auto out) {
      return fi_domain(domain_->fabric.get(), info, out, nullptr);
    });
  }
  if (!status) return status;
  fid_domain* domain = domain_->domain.get();
  status = open_into(av_, "fi_av_open",
                     [&](auto out) { return fi_av_open(domain, &av_attr, out, nullptr); });
  if (status) {
    status = open_into(cq_, "fi_cq_open",
                       [&](auto out) { return fi_cq_open(domain, &cq_attr, out, nullptr); });
  }
  if (status) {
    status = open_into(ep_, "fi_endpoint",
                       [&](auto out) { return fi_endpoint(domain, info, out, nullptr); });
  }
  if (status) status = check_call("fi_ep_bind", fi_ep_bind(ep(), &av_->fid, 0));
  if (status) status = check_call("fi_ep_bind", fi_ep_bind(ep(), &cq_->fid, FI_TRANSMIT | FI_RECV));
  if (status) status = check_call("fi_enable", fi_enable(ep()));
  return status ? check_call("fi_control", fi_control(&cq_->fid, FI_GETWAIT, &wait_fd_)) : status;
}

bool CoreEndpoint::is_quiet() {
  fid* queue = &cq_->fid;
  return fi_cq_read(cq(), nullptr, 0) == -FI_EAGAIN &&
         fi_trywait(domain_->fabric.get(), &queue, 1) == 0;
}

Status CoreEndpoint::write_name(wire::Address& address) {
  Name name{};
  size_t size = name.size();
  if (Status named = check_call("fi_getname", fi_getname(&ep_->fid, name.data(), &size)); !named) {
    return named;
  }
  const auto is_zero = [](std::byte byte) { return byte == std::byte{0}; };
  if (!std::ranges::all_of(std::span(name).subspan(kNameSize), is_zero)) {
    return fail(FI_ETOOSMALL, "its endpoints' names have more than {} bytes", kNameSize);
  }
  std::memcpy(reinterpret_cast<std::byte*>(&address) + kNameOffset, name.data(), kNameSize);
  address.flags |= wire::kFallback;
  return {};
}

Result<fi_addr_t> CoreEndpoint::insert(const wire::Address& peer) {
  alignas(uint64_t) Name name{};
  std::memcpy(name.data(), bytes_of(peer).subspan(kNameOffset).data(), kNameSize);
  fi_addr_t number = FI_ADDR_NOTAVAIL;
  if (fi_av_insert(av_.get(), name.data(), 1, &number, 0, nullptr) == 1) return number;
  return fail(FI_EINVAL,
              "{} does not take its address: give every rank the same FI_XE_VERBS_FALLBACK",
              info_->fabric_attr->prov_name);
}

// The key is random, since anyone who can reach the endpoint could try to read with it.
Result<transport::ReadGrant> CoreEndpoint::register_for_reads(const gpu::Span& memory) {
  const auto held = std::make_shared<std::pair<std::shared_ptr<Domain>, Owned<fid_mr>>>();
  held->first = domain_;
  const uint64_t id = random_id();
  const Status status = open_into(held->second, "fi_mr_reg", [&](auto out) {
    return fi_mr_reg(domain_->domain.get(), memory.address, memory.size, FI_REMOTE_READ, 0, id, 0,
                     out, nullptr);
  });
  if (!status) return fail(status);
  const bool is_virtual = info_->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
  transport::ReadGrant grant{
      {is_virtual ? reinterpret_cast<uintptr_t>(memory.address) : 0, memory.size}, held};
  const GrantAccess access{fi_mr_key(held->second.get()), id};
  std::memcpy(grant.buffer.access.data(), &access, sizeof access);
  return grant;
}

}  // namespace xe::fallback

// Implements fid_mr. The kind of memory is never taken from the `iface` attribute, because MPI
// libraries leave it unset; the driver is asked at each use, or at a peer's first RMA. Until then a
// registration pins nothing and costs a few words, which suits a library that registers for every
// message and closes only at the end.
#include "fi/memory_region.hpp"

#include "fi/capabilities.hpp"
#include "fi/counter.hpp"
#include "fi/domain.hpp"
#include "gpu/query_pointer.hpp"
#include "util/random.hpp"

namespace xe::fi {
namespace {

constexpr uint64_t kRemoteAccess = FI_REMOTE_READ | FI_REMOTE_WRITE;

struct MemoryRegion : fid_mr {
  using Handle = fid_mr;

  Ref<Domain> domain;
  Ref<EventCounter> counter;
  std::shared_ptr<rdm::Region> region = std::make_shared<rdm::Region>();
};

// Ends the direct accesses to a region. Those that follow ask for a new grant.
void revoke_grants(Domain& domain, const MemoryRegion& registration) {
  for (rdm::RdmEndpoint* endpoint : domain.endpoints())
    endpoint->grantor().revoke(registration.key, *registration.region);
  registration.region->exposed.reset();
  domain.wait_for_revocations();
}

// Closes a region. It returns only when no peer's access touches the memory any more.
int close(fid* handle) {
  const std::unique_ptr<MemoryRegion> registration(&object_of<MemoryRegion>(handle));
  Domain& domain = *registration->domain;
  const Domain::Lock lock(domain);
  domain.resources().regions().remove(registration->key);
  revoke_grants(domain, *registration);
  while (registration->region.use_count() > 1) {
    for (rdm::RdmEndpoint* endpoint : domain.endpoints())
      endpoint->on_region_closed(*registration->region);
    domain.progress();
  }
  return 0;
}

int bind(fid* handle, fid* other, uint64_t flags) {
  if (other->fclass == FI_CLASS_EP) return 0;
  auto& registration = object_of<MemoryRegion>(handle);
  if (other->fclass != FI_CLASS_CNTR || registration.counter) return -FI_EINVAL;
  if (flags != FI_REMOTE_WRITE) return -FI_EBADFLAGS;
  auto& counter = object_of<EventCounter>(other);
  if (&*counter.domain != &*registration.domain) return -FI_EDOMAIN;
  const Domain::Lock lock(*registration.domain);
  registration.counter = Ref(counter);
  registration.region->writes = &counter.cntr;
  revoke_grants(*registration.domain, registration);
  return 0;
}

int control(fid* handle, int command, void* argument) {
  if (command == FI_ENABLE || command == FI_REFRESH) return 0;
  if (command != FI_GET_RAW_MR) return -FI_ENOSYS;
  const auto& registration = object_of<MemoryRegion>(handle);
  const auto& raw = *static_cast<struct fi_mr_raw_attr*>(argument);
  if (std::exchange(*raw.key_size, sizeof registration.key) < sizeof registration.key) {
    return -FI_ETOOSMALL;
  }
  std::memcpy(raw.raw_key, &registration.key, sizeof registration.key);
  *raw.base_addr = registration.region->remote_base;
  return 0;
}

constinit fi_ops object_ops{sizeof(fi_ops), kNoThrow<close>, kNoThrow<bind>, kNoThrow<control>,
                            kUnsupported,   nullptr,         kUnsupported};

Status describe(rdm::Region& region, const fi_mr_attr& attr, bool is_dmabuf) {
  if (attr.iov_count > 1) return fail(FI_EINVAL, "a region is one range, not {}", attr.iov_count);
  region.access = attr.access;
  if (attr.iov_count == 0) return {};
  if (!is_dmabuf) {
    region.address = static_cast<std::byte*>(attr.mr_iov->iov_base);
    region.size = attr.mr_iov->iov_len;
    return {};
  }
  const auto& dmabuf = *reinterpret_cast<const MrDmabuf*>(attr.mr_iov);
  return gpu::adopt_dmabuf(dmabuf.fd, dmabuf.base_addr, dmabuf.offset, dmabuf.len)
      .map([&](gpu::Span span) {
        region.address = span.address;
        region.size = span.size;
        region.dmabuf = std::move(span);
      });
}

int register_with(fid* handle, const fi_mr_attr* attr, uint64_t flags, fid_mr** out) {
  auto& domain = object_of<Domain>(handle);
  if (attr == nullptr) return -FI_EINVAL;
  const uint32_t version = domain.api_version();
  if (version >= FI_VERSION(1, 10) && attr->iface != FI_HMEM_SYSTEM && attr->iface != FI_HMEM_ZE) {
    return log_and_return(fail(FI_ENOSYS, "the only device memory supported is FI_HMEM_ZE"));
  }
  auto registration = std::make_unique<MemoryRegion>();
  rdm::Region& region = *registration->region;
  const auto described = describe(region, *attr, version >= kApi1_20 && (flags & kMrDmabuf));
  if (!described) return log_and_return(described.error());
  region.remote_base =
      (domain.mr_mode & FI_MR_VIRT_ADDR) ? reinterpret_cast<uint64_t>(region.address) : 0;

  // The application's choice of key matters only where a peer can use it.
  const bool keeps_key = !(domain.mr_mode & FI_MR_PROV_KEY) && (attr->access & kRemoteAccess);
  const Domain::Lock lock(domain);
  registration->key = keeps_key ? attr->requested_key : random_id() >> 1;
  if (!domain.resources().regions().add(registration->key, registration->region)) return -FI_ENOKEY;
  // From now on a pointer may be in a dma-buf, which the fast path cannot tell.
  if (region.dmabuf.allocation) domain.update_fast_path();
  if (attr->access & kRemoteAccess) domain.enable_service();
  registration->mem_desc = &region;
  registration->domain = Ref(domain);
  return release_to_caller(std::move(registration), FI_CLASS_MR, object_ops, attr->context, out);
}

int register_vector(fid* handle, const iovec* ranges, size_t count, uint64_t access,
                    uint64_t offset, uint64_t key, uint64_t flags, fid_mr** out, void* context) {
  const fi_mr_attr attr{ranges,  count, access,  offset,         key,
                        context, 0,     nullptr, FI_HMEM_SYSTEM, {}};
  return register_with(handle, &attr, flags, out);
}

int register_range(fid* handle, const void* address, size_t size, uint64_t access, uint64_t offset,
                   uint64_t key, uint64_t flags, fid_mr** out, void* context) {
  const iovec range{const_cast<void*>(address), size};
  return register_vector(handle, &range, 1, access, offset, key, flags & ~kMrDmabuf, out, context);
}

}  // namespace

constinit fi_ops_mr registration_ops{sizeof(fi_ops_mr), kNoThrow<register_range>,
                                     kNoThrow<register_vector>, kNoThrow<register_with>};

}  // namespace xe::fi

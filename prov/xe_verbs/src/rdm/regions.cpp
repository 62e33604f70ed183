// Implements the checks of remote accesses and the classification of local buffers.
#include "rdm/regions.hpp"

#include "util/settings.hpp"
#include "util/staging_reason.hpp"

namespace xe::rdm {
namespace {

Failure too_large() {
  return fail(FI_EMSGSIZE, "a buffer is past the limit of {} bytes", kMaxMessage);
}

}  // namespace

bool Regions::add(uint64_t key, const std::shared_ptr<Region>& region) {
  if (!by_key_.try_emplace(key, region).second) return false;
  dmabufs_ += region->dmabuf.allocation != nullptr;
  return true;
}

void Regions::remove(uint64_t key) {
  dmabufs_ -= by_key_.extract(key).mapped()->dmabuf.allocation != nullptr;
}

Result<transport::ExposedRegion*> Regions::expose(Region& region) const {
  if (region.exposed) return &*region.exposed;
  if (region.size == 0) return fail(FI_EINVAL, "the region is empty");
  auto span = query_in_region(&region, region.address, region.size);
  if (!span) return fail(FI_EINVAL, "the region is not one allocation");
  if (!span->on_host() && settings().staging == Staging::always) {
    return fail(FI_EPERM, StagingReason::forced);
  }
  return &region.exposed.emplace(
      transport::ExposedRegion{std::move(*span),
                               (region.access & FI_REMOTE_READ) != 0,
                               (region.access & FI_REMOTE_WRITE) && settings().remote_write,
                               {}});
}

Result<Access> Regions::access(const wire::Target& target, uint64_t rights) const {
  const auto found = by_key_.find(target.key);
  if (found == by_key_.end()) return fail(FI_EKEYREJECTED, "no open region has the key given");
  const Region& region = *found->second;
  if (const uint64_t missing = rights & ~region.access) {
    return fail(FI_EACCES, "the region was registered without {}",
                (missing & FI_REMOTE_WRITE) ? "FI_REMOTE_WRITE" : "FI_REMOTE_READ");
  }
  const uint64_t offset = target.address - region.remote_base;
  if (!region.holds(offset, target.size)) {
    return fail(FI_EACCES, "{} bytes at offset {} lie outside the region of {} bytes", target.size,
                static_cast<int64_t>(offset), region.size);
  }
  auto span = query_in_region(&region, region.at(offset), target.size);
  if (!span) return fail(span);
  return Access{found->second, Memory(std::move(*span))};
}

Result<gpu::Span> Regions::query_in_region(const Region* region, const void* address,
                                           size_t size) const {
  if (size > kMaxMessage) return too_large();
  if (region != nullptr && region->dmabuf.allocation) {
    const uint64_t offset = static_cast<const std::byte*>(address) - region->address;
    if (!region->holds(offset, size)) {
      return fail(FI_EINVAL, "the buffer lies outside the region of its descriptor");
    }
    return region->dmabuf.part(offset, size);
  }
  auto span = gpu::query_pointer(address, size);
  if (span && span->on_host() && size != 0 && !is_worth_remote_read(size)) {
    gpu::HostPages::add(address);
  }
  return span;
}

Result<Memory> Regions::query_pointer(std::span<const iovec> ranges,
                                      void* const* descriptors) const {
  if (ranges.size() > kMaxSegments) {
    return fail(FI_EINVAL, "a vector of {} buffers is past the limit of {}", ranges.size(),
                kMaxSegments);
  }
  Result<Memory> memory;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (ranges[i].iov_len > kMaxMessage - memory->size()) return too_large();
    auto span = query_pointer(ranges[i].iov_base, ranges[i].iov_len, descriptor(descriptors, i));
    if (!span) return fail(span);
    memory->append(std::move(*span));
  }
  return memory;
}

}  // namespace xe::rdm

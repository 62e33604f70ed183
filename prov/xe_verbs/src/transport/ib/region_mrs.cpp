// Registers a region for direct RMA.
#include "transport/ib/region_mrs.hpp"

#include <map>

#include "gpu/device_allocation.hpp"
#include "topo/limits.hpp"
#include "transport/ib/packed_rkeys.hpp"

namespace xe::ib {
namespace {

// The bytes of host memory that regions have locked, counted once for each NIC as the kernel does.
constinit std::atomic<uint64_t> locked_bytes{0};

// Returns the address by which peers name the region's first byte. No two regions ever share an
// address, because a NIC can give the rkey of a closed region to a new one, and a late access must
// fail even then. The low bits of `offset` are kept, so that huge pages stay aligned.
uint64_t unique_address(uint64_t offset, size_t size) {
  constexpr uint64_t kHugePage = 2 * kMiB;
  static constinit std::atomic<uint64_t> next{kGiB};
  return next.fetch_add(round_up(size, kHugePage) + kHugePage) + offset % kHugePage;
}

// A write to device memory is flushed by a read of it.
bool is_readable(const transport::ExposedRegion& region) {
  return region.readable || (region.writable && !region.memory.on_host());
}

class RegionMrs {
 public:
  explicit RegionMrs(const gpu::Span& memory)
      : offset_(memory.on_host() ? reinterpret_cast<uintptr_t>(memory.address)
                                 : memory.address - memory.allocation->base()),
        address_(unique_address(offset_, memory.size)) {}
  RegionMrs(const RegionMrs&) = delete;
  RegionMrs& operator=(const RegionMrs&) = delete;
  ~RegionMrs() { locked_bytes -= locked_; }

  uint64_t address() const { return address_; }

  Result<uint32_t> rkey(Nic& nic, const transport::ExposedRegion& region) {
    mr::MrRef& known = mrs_[&nic];
    if (known) return known->rkey;
    // These MRs are strictly ordered.
    const bool readable = is_readable(region);
    const unsigned access =
        (readable ? IBV_ACCESS_REMOTE_READ : 0) |
        (region.writable ? IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_LOCAL_WRITE : 0);
    return store(known, region.memory.on_host() ? register_host(nic, region.memory, access)
                                                : register_device(nic, region.memory, access))
        .map([&] { return known->rkey; });
  }

 private:
  // Regions get a quarter of the locked-memory limit, which leaves the caches and queues theirs.
  Result<mr::MrRef> register_host(Nic& nic, const gpu::Span& memory, unsigned access) {
    if (ibv_is_fork_initialized() == IBV_FORK_DISABLED) {
      return fail(FI_EOPNOTSUPP, "a fork would move registered pages, as before Linux 5.12");
    }
    if (topo::locked_memory_is_limited() &&
        locked_bytes + memory.size > topo::locked_memory_limit() / 4) {
      return mr::out_of_locked_memory();
    }
    auto made = nic.adopt(
        "ibv_reg_mr", ibv_reg_mr_iova2(nic.pd(), memory.address, memory.size, address_, access));
    if (!made) return made;
    locked_ += memory.size;
    locked_bytes += memory.size;
    return made;
  }

  // The cached MR of the whole allocation comes first, since its cache knows what may be
  // registered.
  Result<mr::MrRef> register_device(Nic& nic, const gpu::Span& memory, unsigned access) const {
    return mr::register_span(nic, memory, mr::Access::read)
        .and_then([&](const mr::MrRef&) { return memory.allocation->dmabuf(); })
        .and_then([&](int dmabuf) {
          return nic.adopt("ibv_reg_dmabuf_mr", ibv_reg_dmabuf_mr(nic.pd(), offset_, memory.size,
                                                                  address_, dmabuf, int(access)));
        });
  }

  uint64_t offset_;  // In the address space, or in the dma-buf.
  uint64_t address_;
  uint64_t locked_ = 0;
  std::map<const Nic*, mr::MrRef> mrs_;
};

}  // namespace

Result<wire::RemoteBuffer> expose_region(transport::ExposedRegion& region, const Iface& iface,
                                         size_t first_rail) {
  if (Status allowed = iface.check_p2p(region.memory); !allowed) return fail(allowed);
  const std::deque<Rail>& rails = iface.rails();
  if (!region.registrations) region.registrations = std::make_shared<RegionMrs>(region.memory);
  auto& mrs = *static_cast<RegionMrs*>(region.registrations.get());
  // A striped write is flushed by a read on each rail, so it needs the right to read.
  const bool may_stripe = region.memory.size >= kMinStriped && is_readable(region);
  PackedRkeys keys{.first_rail = static_cast<uint16_t>(first_rail)};
  for (; keys.rails < (may_stripe ? rails.size() : 1); ++keys.rails) {
    const auto rkey = mrs.rkey(rails[(first_rail + keys.rails) % rails.size()].nic(), region);
    if (!rkey && keys.rails == 0) return fail(rkey);
    if (!rkey) break;
    keys.rkeys[keys.rails] = *rkey;
  }
  return keys.describe(mrs.address(), region.memory);
}

}  // namespace xe::ib

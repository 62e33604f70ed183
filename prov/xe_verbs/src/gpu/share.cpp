#include "gpu/share.hpp"

#include "common/bytes.hpp"
#include "gpu/device_allocation.hpp"
#include "gpu/dmabuf_import.hpp"
#include "gpu/fd_client.hpp"
#include "gpu/fd_server.hpp"
#include "gpu/p2p_probe.hpp"
#include "gpu/query_pointer.hpp"
#include "util/counters.hpp"
#include "util/staging_reason.hpp"
#include "util/unix_socket.hpp"

namespace xe::gpu {
namespace {

// These values are also the version of the handle's layout.
enum class HandleType : uint64_t { device_memory = 0x3176'6564'6578, segment = 0x3167'6573'6578 };

struct Handle {
  HandleType type;
  FdKey fd_key;
  uint64_t offset;  // For a segment, this is its size.
  Uuid owner;       // An index would not do, since each process may see its own selection of GPUs.
};
static_assert(sizeof(Handle) <= sizeof(SharedHandle));
static_assert(std::has_unique_object_representations_v<Handle>);

SharedHandle pack(const Handle& handle) {
  SharedHandle packed;
  std::memcpy(packed.bytes.data(), &handle, sizeof handle);
  return packed;
}

Result<Handle> unpack(const SharedHandle& packed, HandleType type) {
  Bytes bytes = packed.bytes;
  const auto handle = take<Handle>(bytes);
  if (handle && handle->type == type) return *handle;
  return fail(FI_EINVAL, "the handle is not one of shared {}",
              type == HandleType::segment ? "host memory" : "device memory");
}

// The cache of imports, by device and secret. A secret is never used again, so a hit is always the
// right memory.
IdleCache& imports() {
  static IdleCache& instance = *new IdleCache(IdleCache::users_limits());
  return instance;
}

void drop_imports(uint64_t secret) {
  imports().drop([&](const IdleCache::Key& key, const Cached&) { return key.second == secret; });
}

Result<std::shared_ptr<DeviceAllocation>> import_reply(const Handle& handle, const FdReply& reply,
                                                       Device& device) {
  // share() offers two dma-bufs: the allocation's, and that of the owner's peer-access probe
  // buffer.
  if (reply.descriptors.size() != 2) return fail(FI_EINVAL, StagingReason::bad_handle);
  auto reachable =
      check_imported_access(device, handle.owner, reply.descriptors[1].get(), reply.probe_slot);
  if (!reachable) return fail(reachable);
  auto allocation = import_dmabuf(device, reply.descriptors[0].get());
  if (!allocation) return fail(allocation);
  Export none{{(*allocation)->address(), (*allocation)->size()},
              fail(FI_EOPNOTSUPP, StagingReason::imported_memory)};
  return DeviceAllocation::own(std::move(*allocation), std::move(none));
}

// Other fetches and imports give their descriptors back when their transfers end. But a window may
// hold an import for good, so the wait for them has a limit.
bool descriptors_may_return(std::optional<Clock::time_point>& short_since) {
  constexpr std::chrono::seconds kLongestWait{10};
  if (!has_pending_fetches() && imports().empty()) return false;
  short_since = short_since.value_or(Clock::now());
  return Clock::now() - *short_since < kLongestWait;
}

Result<std::shared_ptr<DeviceAllocation>> find_or_import(const Handle& handle, Device& device) {
  const IdleCache::Key key{&device, handle.fd_key.secret};
  if (auto known = imports().find<DeviceAllocation>(key)) return known;
  if (auto reachable = known_peer_access(device, handle.owner); !reachable) return fail(reachable);

  // One thread imports; the others then find its result.
  static constinit std::mutex importing;
  static constinit std::optional<Clock::time_point> short_since;
  const std::lock_guard lock(importing);
  if (auto known = imports().find<DeviceAllocation>(key)) return known;
  const auto reply = fetch_fds(handle.fd_key, drop_imports);
  // Peers need the last descriptors to connect and to fetch from us.
  if (reply && is_near_descriptor_limit(reply->descriptors.back().get())) imports().drop_idle();
  auto cached = reply ? import_reply(handle, *reply, device) : fail(reply);
  if (cached) {
    count(Counter::imports);
    (void)imports().insert(key, *cached);
    short_since.reset();
  } else if (cached.error().code == FI_EMFILE &&
             (imports().drop_idle() || descriptors_may_return(short_since))) {
    return fail(FI_EAGAIN, "other imports are making room");
  }
  return cached;
}

Result<std::shared_ptr<DeviceAllocation>> find_here(const Handle& handle, Device* device) {
  const auto owner = exported_object(handle.fd_key);
  if (!owner) return fail(owner);
  auto cached = std::dynamic_pointer_cast<DeviceAllocation>(*owner);
  if (!cached) return fail(FI_EINVAL, StagingReason::bad_handle);
  if (device != nullptr) {
    if (auto reachable = check_peer_access(*device, *cached->device()); !reachable) {
      return fail(reachable);
    }
  }
  return cached;
}

Result<std::shared_ptr<DeviceAllocation>> find_allocation(const Handle& handle, Device* device) {
  if (exported_here(handle.fd_key)) return find_here(handle, device);
  if (!present()) return fail(FI_ENODEV, StagingReason::receiver_has_no_gpu);
  if (device == nullptr) device = device_of_uuid(handle.owner);
  return find_or_import(handle, device != nullptr ? *device : *devices().front());
}

struct Segment final : Cached {
  UniqueFd fd;  // Only the creator keeps it open.
  Mapping mapping;
  Span span;
  std::shared_ptr<FdExport> fd_export;
};

struct PinnedSegment final : Cached {
  Buffer memory;
};

Result<std::shared_ptr<Segment>> attach_segment(int fd, size_t size) {
  auto mapping = map_segment(fd, size);
  if (!mapping) return fail(mapping);
  auto segment = std::make_shared<Segment>();
  segment->mapping = std::move(*mapping);
  segment->span = host_span(segment->mapping.data(), size);
  return segment;
}

}  // namespace

Result<SharedHandle> share(const Span& memory) {
  if (memory.on_host()) return fail(FI_EINVAL, "the memory is not on a device");
  DeviceAllocation& cached = *memory.allocation;
  const auto dmabuf = cached.dmabuf();
  if (!dmabuf) return fail(dmabuf);
  if (cached.cpu_only()) return fail(FI_EOPNOTSUPP, StagingReason::dmabuf_not_importable);

  static constinit char key = 0;
  const auto fd_export = cached.attachment(&key, [&]() -> Result<std::shared_ptr<void>> {
    const auto probe_buffer = probe_buffer_of(*cached.device());
    if (!probe_buffer) return fail(probe_buffer);
    return FdExport::make(cached.shared_from_this(),
                          {cached.dmabuf().value(), (*probe_buffer)->dmabuf.get()});
  });
  if (!fd_export) return fail(fd_export);
  return pack({HandleType::device_memory, static_cast<const FdExport*>(fd_export->get())->fd_key(),
               static_cast<uint64_t>(memory.address - cached.base()),
               cached.device()->info().uuid});
}

Result<Span> open_shared(const SharedHandle& packed, size_t size, Device* device) {
  const auto handle = unpack(packed, HandleType::device_memory);
  if (!handle) return fail(handle);
  auto cached = find_allocation(*handle, device);
  if (!cached) return fail(cached);
  const size_t total = (*cached)->size();
  if (handle->offset > total || size > total - handle->offset) {
    return fail(FI_EINVAL, StagingReason::outside_shared_memory);
  }
  std::byte* address = (*cached)->base() + handle->offset;
  return Span{address, size, Kind::device, std::move(*cached)};
}

Result<SharedSegment> create_shared_segment(size_t size) {
  auto fd = create_segment("xe_verbs-shared", size);
  if (!fd) return fail(fd);
  const auto attached = attach_segment(fd->get(), size);
  if (!attached) return fail(attached);
  const auto& segment = *attached;
  segment->fd = std::move(*fd);
  auto fd_export = FdExport::make(segment, {segment->fd.get()});
  if (!fd_export) return fail(fd_export);
  segment->fd_export = std::move(*fd_export);
  return SharedSegment{Buffer(segment, &segment->span),
                       pack({HandleType::segment, segment->fd_export->fd_key(), size, {}})};
}

Result<Buffer> open_shared_segment(const SharedHandle& packed, size_t size) {
  const auto handle = unpack(packed, HandleType::segment);
  if (!handle) return fail(handle);
  const auto reply = fetch_fds(handle->fd_key);
  if (!reply) return fail(reply);
  const auto segment = attach_segment(reply->descriptors.front().get(), size);
  if (!segment) return fail(segment);
  return Buffer(*segment, &(*segment)->span);
}

Result<Buffer> open_pinned_segment(const SharedHandle& packed) {
  const auto handle = unpack(packed, HandleType::segment);
  if (!handle) return fail(handle);
  const IdleCache::Key key{nullptr, handle->fd_key.secret};
  auto segment = imports().find<PinnedSegment>(key);
  if (!segment) {
    const auto opened = open_shared_segment(packed, handle->offset);
    if (!opened) return fail(opened);
    segment = std::make_shared<PinnedSegment>();
    segment->memory = pin(*opened);
    (void)imports().insert(key, segment);
  }
  return Buffer(segment, segment->memory.get());
}

}  // namespace xe::gpu

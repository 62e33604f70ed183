#include "gpu/share.hpp"

#include "common/bytes.hpp"
#include "gpu/import.hpp"
#include "gpu/offer.hpp"
#include "gpu/peer.hpp"
#include "gpu/query_pointer.hpp"
#include "gpu/storage.hpp"
#include "util/counters.hpp"

namespace xe::gpu {
namespace {

// Also the version of the layout.
enum class Sort : uint64_t { device_memory = 0x3176'6564'6578, segment = 0x3167'6573'6578 };

struct Handle {
  Sort sort;
  Ticket ticket;
  uint64_t offset;  // For a segment, its size.
  Uuid owner;       // Not an index: each process may see its own selection of GPUs.
};
static_assert(sizeof(Handle) <= sizeof(SharedHandle));
static_assert(std::has_unique_object_representations_v<Handle>);

SharedHandle pack(const Handle& handle) {
  SharedHandle packed;
  std::memcpy(packed.bytes.data(), &handle, sizeof handle);
  return packed;
}

Result<Handle> unpack(const SharedHandle& packed, Sort sort) {
  Bytes bytes = packed.bytes;
  const auto handle = take<Handle>(bytes);
  if (handle && handle->sort == sort) return *handle;
  return fail(FI_EINVAL, "the handle is not one of shared {}",
              sort == Sort::segment ? "host memory" : "device memory");
}

// By device and secret. A secret is never used again, so a hit is always the right memory.
IdleCache& imports() {
  static IdleCache& instance = *new IdleCache(IdleCache::users_limits());
  return instance;
}

void drop_imports(uint64_t secret) {
  imports().drop([&](const IdleCache::Key& key, const Cached&) { return key.second == secret; });
}

Result<std::shared_ptr<Storage>> import_delivery(const Handle& handle, const Delivery& delivery,
                                                 Device& device) {
  if (delivery.descriptors.size() != 2) return fail(FI_EINVAL, "the handle is malformed");
  auto reachable = check_imported_access(device, handle.owner, delivery.descriptors[1].get(),
                                         delivery.sample_slot);
  if (!reachable) return fail(reachable);
  auto allocation = import_dmabuf(device, delivery.descriptors[0].get());
  if (!allocation) return fail(allocation);
  Export none{{(*allocation)->address(), (*allocation)->size()},
              fail(FI_EOPNOTSUPP, "the memory is another process's")};
  return Storage::own(std::move(*allocation), std::move(none));
}

Result<std::shared_ptr<Storage>> find_or_import(const Handle& handle, Device& device) {
  const IdleCache::Key key{&device, handle.ticket.secret};
  if (auto known = imports().find<Storage>(key)) return known;
  if (auto reachable = known_peer_access(device, handle.owner); !reachable) return fail(reachable);

  // One thread imports; the others then find its result.
  static constinit std::mutex importing;
  const std::lock_guard lock(importing);
  if (auto known = imports().find<Storage>(key)) return known;
  const auto delivery = fetch_offer(handle.ticket, drop_imports);
  auto storage = delivery ? import_delivery(handle, *delivery, device) : fail(delivery);
  if (storage) {
    count(Counter::imports);
    (void)imports().insert(key, *storage);
  } else if (storage.error().code == FI_EMFILE && imports().drop_idle()) {
    return fail(FI_EAGAIN, "idle imports have made room");
  }
  return storage;
}

Result<std::shared_ptr<Storage>> find_here(const Handle& handle, Device* device) {
  const auto owner = offered_owner(handle.ticket);
  if (!owner) return fail(owner);
  auto storage = std::dynamic_pointer_cast<Storage>(*owner);
  if (!storage) return fail(FI_EINVAL, "the handle is malformed");
  if (device != nullptr) {
    if (auto reachable = check_peer_access(*device, *storage->device()); !reachable) {
      return fail(reachable);
    }
  }
  return storage;
}

Result<std::shared_ptr<Storage>> find_storage(const Handle& handle, Device* device) {
  if (offered_here(handle.ticket)) return find_here(handle, device);
  if (!present()) return fail(FI_ENODEV, "the receiving process sees no GPU");
  if (device == nullptr) device = device_of_uuid(handle.owner);
  return find_or_import(handle, device != nullptr ? *device : *devices().front());
}

struct Segment final : Cached {
  UniqueFd fd;  // The creator's only.
  Mapping mapping;
  Span span;
  std::shared_ptr<Offer> offer;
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
  Storage& storage = Storage::of(memory);
  const auto dmabuf = storage.dmabuf();
  if (!dmabuf) return fail(dmabuf);
  if (storage.cpu_only()) return fail(FI_EOPNOTSUPP, "no GPU can import the dma-buf");

  static constinit char key = 0;
  const auto offer = storage.attachment(&key, [&]() -> Result<std::shared_ptr<void>> {
    const auto sample = sample_of(*storage.device());
    if (!sample) return fail(sample);
    return Offer::make(storage.shared_from_this(),
                       {storage.dmabuf().value(), (*sample)->dmabuf.get()});
  });
  if (!offer) return fail(offer);
  return pack({Sort::device_memory, static_cast<const Offer*>(offer->get())->ticket(),
               static_cast<uint64_t>(memory.address - storage.base()),
               storage.device()->info().uuid});
}

Result<Span> open_shared(const SharedHandle& packed, size_t size, Device* device) {
  const auto handle = unpack(packed, Sort::device_memory);
  if (!handle) return fail(handle);
  auto storage = find_storage(*handle, device);
  if (!storage) return fail(storage);
  const size_t total = (*storage)->size();
  if (handle->offset > total || size > total - handle->offset) {
    return fail(FI_EINVAL, "the range lies outside the shared memory");
  }
  std::byte* address = (*storage)->base() + handle->offset;
  return Span{address, size, Kind::device, std::move(*storage)};
}

Result<SharedSegment> create_shared_segment(size_t size) {
  auto fd = create_segment("xe_verbs-shared", size);
  if (!fd) return fail(fd);
  const auto attached = attach_segment(fd->get(), size);
  if (!attached) return fail(attached);
  const auto& segment = *attached;
  segment->fd = std::move(*fd);
  auto offer = Offer::make(segment, {segment->fd.get()});
  if (!offer) return fail(offer);
  segment->offer = std::move(*offer);
  return SharedSegment{Buffer(segment, &segment->span),
                       pack({Sort::segment, segment->offer->ticket(), size, {}})};
}

Result<Buffer> open_shared_segment(const SharedHandle& packed, size_t size) {
  const auto handle = unpack(packed, Sort::segment);
  if (!handle) return fail(handle);
  const auto delivery = fetch_offer(handle->ticket);
  if (!delivery) return fail(delivery);
  const auto segment = attach_segment(delivery->descriptors.front().get(), size);
  if (!segment) return fail(segment);
  return Buffer(*segment, &(*segment)->span);
}

Result<Buffer> open_pinned_segment(const SharedHandle& packed) {
  const auto handle = unpack(packed, Sort::segment);
  if (!handle) return fail(handle);
  const IdleCache::Key key{nullptr, handle->ticket.secret};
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

#include "gpu/buffer.hpp"

#include <unistd.h>

#include "gpu/device_allocation.hpp"
#include "gpu/driver.hpp"
#include "gpu/query_pointer.hpp"
#include "util/counters.hpp"

namespace xe::gpu {
namespace {

// These are ordinary pages that every driver has been told to pin. Host USM would not do as well:
// where the driver maps it from a buffer object, neither a NIC nor another process can pin it.
struct PinnedPages {
  ~PinnedPages() {
    for (const Driver* driver : pinned_by) {
      call_driver(driver->unpin_host, driver->native_handle, pages->address);
    }
  }

  Buffer pages;
  std::vector<const Driver*> pinned_by;
};

struct Pages {
  Mapping mapping;
  Span span;
};

struct HostUsm {
  ~HostUsm() {
    if (span.address != nullptr) XE_ZE_RESULT(zeMemFree, context, span.address);
  }

  ze_context_handle_t context = nullptr;
  Span span;
};

}  // namespace

Result<Buffer> allocate_host_usm(const Driver& driver, size_t size) {
  const auto memory = std::make_shared<HostUsm>();
  memory->context = driver.context;
  const auto description =
      described<ze_host_mem_alloc_desc_t>(ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
  void* address = nullptr;
  auto made = XE_ZE(zeMemAllocHost, driver.context, &description, size, ::getpagesize(), &address);
  if (!made) return fail(made);
  memory->span = {static_cast<std::byte*>(address), size, Kind::host_usm, nullptr};
  return Buffer(memory, &memory->span);
}

Result<Buffer> allocate_exportable(Device& device, size_t size) {
  auto allocation = OwnedAllocation::exportable(device, size);
  if (!allocation) return fail(allocation);
  std::byte* address = (*allocation)->address();
  Export exported = export_own_memory(**allocation);
  if (!exported.dmabuf) return fail(exported.dmabuf);
  auto cached = DeviceAllocation::own(std::move(*allocation), std::move(exported));
  if (!cached) return fail(cached);
  count(Counter::exports);
  return std::make_shared<const Span>(Span{address, size, Kind::device, std::move(*cached)});
}

Result<Buffer> allocate_pinned(size_t size) {
  if (present() && drivers().front()->pin_host == nullptr) {
    return allocate_host_usm(*drivers().front(), size);
  }
  auto mapping = Mapping::anonymous(size);
  if (!mapping) return fail(mapping);
  const auto pages = std::make_shared<Pages>();
  pages->mapping = std::move(*mapping);
  pages->span = host_span(pages->mapping.data(), size);
  return pin(Buffer(pages, &pages->span));
}

Buffer pin(Buffer pages) {
  const auto pinned = std::make_shared<PinnedPages>();
  pinned->pages = std::move(pages);
  const Span& span = *pinned->pages;
  // A driver that declines still copies to and from the pages, only more slowly.
  for (const Driver* driver : drivers()) {
    if (driver->pin_host == nullptr) continue;
    const auto result =
        call_driver(driver->pin_host, driver->native_handle, span.address, span.size);
    if (result == ZE_RESULT_SUCCESS) pinned->pinned_by.push_back(driver);
  }
  return {pinned, &span};
}

}  // namespace xe::gpu

// What the provider keeps about one allocation of device memory: its dma-buf, its CPU mapping and
// its NIC registrations. They are made on first use and destroyed together.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "gpu/dmabuf_export.hpp"
#include "gpu/idle_cache.hpp"
#include "gpu/owned_allocation.hpp"
#include "gpu/span.hpp"
#include "util/mapping.hpp"

namespace xe::gpu {

struct DeviceExtent {
  Extent extent;
  Device* device;
};

// An allocation is what the driver gives one id: a zeMemAllocDevice result, the whole pool that a
// small one was cut from, an import, or a mapping of virtual memory. The cache drops its reference
// when the allocation is idle or freed, and the object lasts while a Span refers to it.
class DeviceAllocation final : public Cached,
                               public std::enable_shared_from_this<DeviceAllocation> {
 public:
  // The caller exports first, while the memory is known to be live. If `owned` is given, the GPU
  // finds the bytes there, and this object keeps it allocated.
  DeviceAllocation(Device* device, Export exported,
                   std::shared_ptr<OwnedAllocation> owned = nullptr)
      : device_(device), owned_(std::move(owned)), export_(std::move(exported)) {}
  ~DeviceAllocation() override;

  // Wraps memory that the provider allocated or imported, so that find_own() finds it by driver
  // and id. An import whose id is Driver::kAnyImport is found by its address instead.
  static Result<std::shared_ptr<DeviceAllocation>> own(std::shared_ptr<OwnedAllocation> owned,
                                                       Export exported);
  static std::shared_ptr<DeviceAllocation> find_own(const IdleCache::Key& key);

  // Returns the device memory behind an address that alias() gave out. It takes no lock when warm.
  static std::optional<Span> behind_alias(const void* address, size_t size);

  // The device is null only for an FI_MR_DMABUF buffer on a machine with no GPU.
  Device* device() const { return device_; }

  const Extent& extent() const { return export_.extent; }
  std::byte* base() const { return export_.extent.base; }
  size_t size() const { return export_.extent.size; }

  // Returns a dma-buf that holds the uncompressed bytes from base() on, or says why there is none.
  // The descriptor stays this object's.
  Result<int> dmabuf() const;
  bool exported() const { return export_.dmabuf.has_value(); }

  // Whether another attempt to export would end the same way, so that this one may be cached.
  bool final() const { return export_.final(); }

  // Keeps something of a higher layer's, such as an MR, for as long as this object lives. `make`
  // runs on the first use of each key. The result may be destroyed on any thread.
  using Attach = std::function<Result<std::shared_ptr<void>>()>;
  Result<std::shared_ptr<void>> attachment(const void* key, const Attach& make);

  // Translates one of the allocation's addresses to the one that a copy engine must be given.
  std::byte* on_device(std::byte* address) const {
    return owned_ ? owned_->address() + (address - base()) : address;
  }

  // Translates it to an address in the CPU mapping, or returns null if there can be no mapping.
  std::byte* on_cpu(const std::byte* address) {
    if (!tried_mapping_.load(std::memory_order_acquire)) map();
    return mapping_ ? mapping_->data() + (address - base()) : nullptr;
  }

  // Does the same for an address that leaves the provider, so that behind_alias() knows it later.
  Result<std::byte*> alias(const std::byte* address);

  // Whether it is a dma-buf from the application that Level Zero did not allocate. The kernel may
  // be free to move such a buffer out of GPU memory.
  bool foreign() const { return foreign_; }

  // Whether it is a foreign dma-buf that no GPU has imported, so that only the CPU can copy it.
  bool cpu_only() const { return cpu_only_; }

  // Whether it is one mapping of virtual memory, so that a range may go on into the next mapping.
  bool is_virtual() const { return is_virtual_; }

  // Whether it stands for several adjacent mappings. It then has no dma-buf of its own, and
  // first_mapping() leads to those of the mappings.
  bool spans_mappings() const { return !mappings_.empty(); }
  const DeviceExtent& mapping_at(const std::byte* address) const;

  // Only the object's maker calls these, before another thread can see it.
  void mark_foreign() { foreign_ = true; }
  void leave_to_cpu() { cpu_only_ = true; }
  void set_virtual() { is_virtual_ = true; }
  void set_mappings(std::vector<DeviceExtent> mappings) { mappings_ = std::move(mappings); }
  void set_driver_id(uint64_t id) { driver_id_ = id; }

  size_t retained() const override { return exported() || owned_ ? size() : 0; }
  bool stale() const override;
  bool is_watched() const override { return driver_id_ && exported(); }

 private:
  void map();

  Device* const device_;
  const std::shared_ptr<OwnedAllocation> owned_;
  const Export export_;
  std::optional<IdleCache::Key> own_key_;
  // The application's memory is live for as long as the driver reports this id for base().
  std::optional<uint64_t> driver_id_;
  std::vector<DeviceExtent> mappings_;
  bool foreign_ = false;
  bool is_virtual_ = false;
  bool cpu_only_ = false;

  std::mutex mapping_mutex_;
  std::atomic<bool> tried_mapping_{false};
  std::atomic<bool> aliased_{false};
  Result<Mapping> mapping_;

  std::mutex attachments_mutex_;
  std::vector<std::pair<const void*, std::shared_ptr<void>>> attachments_;
};

}  // namespace xe::gpu

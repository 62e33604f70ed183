// The one implementation of DeviceAllocation.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "gpu/allocation.hpp"
#include "gpu/device_allocation.hpp"
#include "gpu/export.hpp"
#include "gpu/idle_cache.hpp"
#include "gpu/span.hpp"
#include "util/mapping.hpp"

namespace xe::gpu {

struct DeviceExtent {
  Extent extent;
  Device* device;
};

// The export is made first, while the allocation that led to the storage is known to be live.
class Storage final : public DeviceAllocation,
                      public Cached,
                      public std::enable_shared_from_this<Storage> {
 public:
  // `allocation`, if given, is where the GPU finds the bytes, and is held as long as the storage.
  Storage(Device* device, Export exported, std::shared_ptr<Allocation> allocation = nullptr)
      : device_(device), allocation_(std::move(allocation)), export_(std::move(exported)) {}
  ~Storage() override;

  // Storage around memory of our own, which find_own() then knows by its driver and id. An import
  // whose id is Driver::kAnyImport goes by its address instead.
  static Result<std::shared_ptr<Storage>> own(std::shared_ptr<Allocation> allocation,
                                              Export exported);
  static std::shared_ptr<Storage> find_own(const IdleCache::Key& key);

  // The device memory behind an address that alias() gave out. Takes no lock when warm.
  static std::optional<Span> behind_alias(const void* address, size_t size);

  static Storage& of(const Span& span) { return static_cast<Storage&>(*span.allocation); }

  Device* device() const override { return device_; }
  bool foreign() const override { return foreign_; }
  Result<int> dmabuf() override;
  std::byte* base() const override { return export_.extent.base; }
  size_t size() const override { return export_.extent.size; }
  Result<std::shared_ptr<void>> attachment(const void* key, const Attach& make) override;
  size_t retained() const override { return exported() || allocation_ ? size() : 0; }
  bool stale() const override;
  bool spans_mappings() const override { return !mappings_.empty(); }

  // These three are for the maker of the storage, before anyone else can see it.
  // It is the application's memory, which lives as long as the driver answers with this id.
  void set_driver_id(uint64_t id) { driver_id_ = id; }
  // It is one mapping of virtual memory, so a range may go on into the next.
  void set_virtual() { is_virtual_ = true; }
  // It stands for these adjacent mappings, in order, and has no dma-buf of its own.
  void set_mappings(std::vector<DeviceExtent> mappings) { mappings_ = std::move(mappings); }

  bool is_virtual() const { return is_virtual_; }

  // The mapping that holds one of the storage's addresses. Only if spans_mappings().
  const DeviceExtent& mapping_at(const std::byte* address) const;

  const Extent& extent() const { return export_.extent; }
  bool exported() const { return export_.dmabuf.has_value(); }
  bool final() const { return export_.final(); }

  void mark_foreign() { foreign_ = true; }

  // An adopted dma-buf that no GPU has imported is reached through its mapping alone.
  void leave_to_cpu() { cpu_only_ = true; }
  bool cpu_only() const { return cpu_only_; }

  // Where copy engines find one of the storage's addresses.
  std::byte* on_device(std::byte* address) const {
    return allocation_ ? allocation_->address() + (address - base()) : address;
  }

  // Where the CPU finds it; null if nowhere.
  std::byte* on_cpu(const std::byte* address) {
    if (!tried_mapping_.load(std::memory_order_acquire)) map();
    return mapping_ ? mapping_->data() + (address - base()) : nullptr;
  }

  // The same, for an address that leaves the provider and may come back.
  Result<std::byte*> alias(const std::byte* address);

 private:
  void map();

  Device* const device_;
  const std::shared_ptr<Allocation> allocation_;
  const Export export_;
  std::optional<IdleCache::Key> own_key_;
  bool foreign_ = false;
  std::optional<uint64_t> driver_id_;
  std::vector<DeviceExtent> mappings_;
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

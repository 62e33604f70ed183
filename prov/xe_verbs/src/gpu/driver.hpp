// One Level Zero driver, with the provider's context in it. Intel gives each product family a
// driver handle of its own.
#pragma once

#include <span>

#include "gpu/device.hpp"
#include "gpu/extent.hpp"
#include "gpu/level_zero.hpp"

namespace xe::gpu {

// It lives as long as the process.
class Driver {
 public:
  // Drivers before 23.30 give every import this id, so it does not tell one import from another.
  static constexpr uint64_t kAnyImport = 0xffffffff;

  // What the driver knows of an address, whichever context allocated it.
  struct Properties {
    ze_memory_type_t type = ZE_MEMORY_TYPE_UNKNOWN;
    uint64_t id = 0;  // The chunks of a pool share one id, and recycled memory keeps its id.
    ze_device_handle_t device = nullptr;

    bool names(uint64_t wanted) const { return type != ZE_MEMORY_TYPE_UNKNOWN && id == wanted; }
  };

  Result<Properties> query(const void* address) const {
    auto properties = described<ze_memory_allocation_properties_t>(
        ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
    ze_device_handle_t device = nullptr;
    const auto result =
        XE_ZE_RESULT(zeMemGetAllocProperties, context, address, &properties, &device);
    if (result != ZE_RESULT_SUCCESS) return fail_driver("zeMemGetAllocProperties", result);
    // Drivers before 25.31 give mapped virtual memory a device but no type.
    const bool untyped = properties.type == ZE_MEMORY_TYPE_UNKNOWN && device != nullptr;
    return Properties{untyped ? ZE_MEMORY_TYPE_DEVICE : properties.type, properties.id, device};
  }

  // Returns the live allocation, or the mapping of virtual memory, that holds an address.
  Result<Extent> allocation_at(const void* address) const {
    void* base = nullptr;
    size_t size = 0;
    if (auto got = XE_ZE(zeMemGetAddressRange, context, address, &base, &size); !got) {
      return fail(FI_EFAULT, "{} is not in a live device allocation ({})", address,
                  got.error().cause);
    }
    // Where one physical object is mapped twice, some drivers answer for the other mapping.
    const Extent allocation{static_cast<std::byte*>(base), size};
    if (allocation.holds(address, 1)) return allocation;
    return fail(FI_EFAULT, "the driver gives {} a range that does not hold it", address);
  }

  // From 23.52 to 24.26 an import or a mapping takes the id of the newest allocation.
  bool repeats_ids() const {
    return version >= 0x0103'0000 + 28202 && version < 0x0103'0000 + 30508;
  }

  // Before 22.49 an asynchronous immediate list on a copy engine never empties its command
  // buffer. Once that is full, after some 6,000 copies, every later one also runs the first one
  // again.
  bool replays_copies() const { return version < 0x0103'0000 + 25018; }

  // Returns the Device for a handle in Properties. Shared USM may have none, and gets the driver's
  // first.
  Result<Device*> device_for(ze_device_handle_t device);

  ze_driver_handle_t handle = nullptr;
  ze_context_handle_t context = nullptr;  // The application has contexts of its own.
  uint32_t version = 0;
  Device* first_device = nullptr;

  // Intel's extension functions are null where the driver is too old. Calls to them bypass the
  // loader, which wraps handles when it has found several drivers, so they take these unwrapped
  // ones.
  ze_driver_handle_t native_handle = nullptr;
  ze_context_handle_t native_context = nullptr;
  ze_result_t (*map_to_host)(ze_context_handle_t, const void*, void**, void*) = nullptr;
  ze_result_t (*pin_host)(ze_driver_handle_t, void*, size_t) = nullptr;
  ze_result_t (*unpin_host)(ze_driver_handle_t, void*) = nullptr;
};

// Returns the drivers that have a GPU.
std::span<Driver* const> drivers();

inline ze_device_handle_t handle_of(const Device& device) {
  return static_cast<ze_device_handle_t>(device.handle());
}

// Logs a warning if ZE_AFFINITY_MASK has changed since Level Zero read it.
void warn_of_late_mask();

}  // namespace xe::gpu

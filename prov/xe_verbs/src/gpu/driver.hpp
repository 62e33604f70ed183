// One Level Zero driver: Intel's gives each product family its own.
#pragma once

#include <span>

#include "gpu/device.hpp"
#include "gpu/level_zero.hpp"

namespace xe::gpu {

// Lives as long as the process.
class Driver {
 public:
  // What the driver knows of an address, whichever context allocated it.
  struct Answer {
    ze_memory_type_t type = ZE_MEMORY_TYPE_UNKNOWN;
    uint64_t id = 0;  // Names storage, not an allocation: pools and recycled memory keep theirs.
    ze_device_handle_t device = nullptr;
  };

  Result<Answer> query(const void* address) const {
    auto properties = described<ze_memory_allocation_properties_t>(
        ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES);
    ze_device_handle_t device = nullptr;
    const auto result =
        XE_ZE_RESULT(zeMemGetAllocProperties, context, address, &properties, &device);
    if (result != ZE_RESULT_SUCCESS) return fail_driver("zeMemGetAllocProperties", result);
    return Answer{properties.type, properties.id, device};
  }

  // The device of an Answer. Shared memory with none gets the driver's first.
  Result<Device*> device_for(ze_device_handle_t device);

  ze_driver_handle_t handle = nullptr;
  ze_context_handle_t context = nullptr;  // Ours alone.
  uint32_t version = 0;
  Device* first_device = nullptr;

  // Intel's extensions; null where the driver is too old.
  ze_result_t (*map_to_host)(ze_context_handle_t, const void*, void**, void*) = nullptr;
  ze_result_t (*pin_host)(ze_driver_handle_t, void*, size_t) = nullptr;
  ze_result_t (*unpin_host)(ze_driver_handle_t, void*) = nullptr;
};

// Those that have a GPU.
std::span<Driver* const> drivers();

inline ze_device_handle_t handle_of(const Device& device) {
  return static_cast<ze_device_handle_t>(device.handle());
}

// Logs a warning if ZE_AFFINITY_MASK has changed since Level Zero read it.
void warn_of_late_mask();

}  // namespace xe::gpu

// Ranges made with zeVirtualMemMap. To the driver each mapping is an allocation, with an id that
// no other mapping ever has, and with a dma-buf of its own.
#pragma once

#include "gpu/device_allocation.hpp"
#include "gpu/driver.hpp"

namespace xe::gpu {

// Whether an allocation, as the driver reports it, is a mapping of virtual memory.
Result<bool> is_virtual_mapping(const Driver& driver, const Extent& allocation);

// Makes the DeviceAllocation for a range that runs through adjacent mappings of device memory. It
// exports none of them, so it costs no descriptor however many there are. It fails with FI_EFAULT
// at a hole.
Result<std::shared_ptr<DeviceAllocation>> join_mappings(Driver& driver, const Extent& range);

}  // namespace xe::gpu

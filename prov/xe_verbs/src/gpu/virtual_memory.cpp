#include "gpu/virtual_memory.hpp"

#include "util/staging_reason.hpp"

namespace xe::gpu {
namespace {

// Returns the mapping at an address, or nullopt if no device memory is mapped there.
Result<std::optional<DeviceExtent>> find_mapping(Driver& driver, const std::byte* address) {
  const auto answer = driver.query(address);
  if (!answer) return fail(answer);
  if (answer->type != ZE_MEMORY_TYPE_DEVICE) return std::nullopt;
  const auto extent = driver.allocation_at(address);
  if (!extent) return fail(extent);
  const auto is_virtual = is_virtual_mapping(driver, *extent);
  if (!is_virtual) return fail(is_virtual);
  if (!*is_virtual) return std::nullopt;
  const auto device = driver.device_for(answer->device);
  if (!device) return fail(device);
  return DeviceExtent{*extent, *device};
}

}  // namespace

Result<bool> is_virtual_mapping(const Driver& driver, const Extent& allocation) {
  ze_memory_access_attribute_t access{};
  size_t size = 0;
  const auto result = XE_ZE_RESULT(zeVirtualMemGetAccessAttribute, driver.context, allocation.base,
                                   allocation.size, &access, &size);
  if (result == ZE_RESULT_SUCCESS) return true;
  // The first is the answer for other memory. The others come where there is no virtual memory.
  if (result == ZE_RESULT_ERROR_INVALID_ARGUMENT || result == ZE_RESULT_ERROR_UNSUPPORTED_FEATURE ||
      result == ZE_RESULT_ERROR_UNINITIALIZED) {
    return false;
  }
  return fail_driver("zeVirtualMemGetAccessAttribute", result);
}

Result<std::shared_ptr<DeviceAllocation>> join_mappings(Driver& driver, const Extent& range) {
  std::vector<DeviceExtent> mappings;
  for (size_t covered = 0; covered < range.size;) {
    const std::byte* next = range.base + covered;
    const auto found = find_mapping(driver, next);
    if (!found) return fail(found);
    const std::optional<DeviceExtent>& mapping = *found;
    if (!mapping) {
      return fail(FI_EFAULT, "{} bytes at {} reach {}, where no device memory is mapped",
                  range.size, static_cast<const void*>(range.base), static_cast<const void*>(next));
    }
    covered += mapping->extent.remaining(next);
    mappings.push_back(*mapping);
  }
  auto cached = std::make_shared<DeviceAllocation>(
      mappings.front().device, Export{range, fail(FI_EOPNOTSUPP, StagingReason::several_mappings)});
  cached->set_mappings(std::move(mappings));
  return cached;
}

}  // namespace xe::gpu

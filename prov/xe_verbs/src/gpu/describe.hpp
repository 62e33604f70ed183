// Reads a device's properties from Level Zero and sysfs.
#pragma once

#include "gpu/device.hpp"
#include "gpu/level_zero.hpp"

namespace xe::gpu {

// Fails with FI_ENODEV for a device that is not a GPU.
Result<DeviceInfo> describe_device(ze_device_handle_t device);

// Lists items with a Level Zero call of the form (uint32_t* count, T* items): once for the count,
// and once for the items.
template <class Items, class Call>
Result<Items> list_all(const typename Items::value_type& blank, const Call& call) {
  uint32_t count = 0;
  if (auto counted = call(&count, nullptr); !counted) return fail(counted);
  Items items(count, blank);
  if (count == 0) return items;
  if (auto listed = call(&count, items.data()); !listed) return fail(listed);
  items.resize(count);
  return items;
}

}  // namespace xe::gpu

#include "support/gpus.hpp"

#include "gpu/driver.hpp"

namespace xe::tools {

bool is_integrated(const gpu::Device& device) {
  auto properties = gpu::described<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
  XE_ZE_RESULT(zeDeviceGetProperties, gpu::handle_of(device), &properties);
  return (properties.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED) != 0;
}

}  // namespace xe::tools

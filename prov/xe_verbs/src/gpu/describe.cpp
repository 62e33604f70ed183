#include "gpu/describe.hpp"

#include <cstdlib>
#include <cstring>
#include <fstream>
#include <vector>

#include "util/pci_ids.hpp"

namespace xe::gpu {
namespace {

bool variable_is(const char* name, std::string_view value) {
  const char* text = std::getenv(name);
  return text != nullptr && text == value;
}

// From Xe2 on, the driver compresses by default. A GPU that we do not know is taken to be newer.
bool may_compress(uint32_t pci_device_id) {
  if (variable_is("NEOReadDebugKeys", "1")) {
    if (variable_is("RenderCompressedBuffersEnabled", "0")) return false;
    if (variable_is("RenderCompressedBuffersEnabled", "1")) return true;
  }
  return !is_before_xe2(pci_device_id);
}

std::string pci_address(ze_device_handle_t device) {
  auto pci = described<ze_pci_ext_properties_t>(ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES);
  if (!XE_ZE(zeDevicePciGetPropertiesExt, device, &pci)) return {};
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci.address.domain, pci.address.bus,
                     pci.address.device, pci.address.function);
}

// Device memory lies behind BAR 2, the third line of `resource`.
uint64_t bar_size(const DeviceInfo& info) {
  const std::string folder = "/sys/bus/pci/devices/" + info.pci_address;
  uint32_t id = 0;
  if (!(std::ifstream(folder + "/device") >> std::hex >> id) || id != info.pci_device_id) return 0;
  std::ifstream resources(folder + "/resource");
  uint64_t first = 0;
  uint64_t last = 0;
  uint64_t flags = 0;
  for (int bar = 0; bar <= 2; ++bar) resources >> std::hex >> first >> last >> flags;
  return resources && last > first ? last - first + 1 : 0;
}

}  // namespace

Result<DeviceInfo> describe_device(ze_device_handle_t device) {
  auto properties = described<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
  if (auto got = XE_ZE(zeDeviceGetProperties, device, &properties); !got) return fail(got);
  if (properties.type != ZE_DEVICE_TYPE_GPU) return fail(FI_ENODEV, "not a GPU");

  DeviceInfo info;
  std::memcpy(info.uuid.data(), properties.uuid.id, info.uuid.size());
  info.name.assign(properties.name, ::strnlen(properties.name, sizeof properties.name));
  info.pci_address = pci_address(device);
  info.pci_device_id = properties.deviceId;
  info.largest_allocation = properties.maxMemAllocSize;
  info.may_compress = may_compress(properties.deviceId);
  info.integrated = (properties.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED) != 0;
  if (!info.integrated) info.bar_size = bar_size(info);

  auto module =
      described<ze_device_module_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_MODULE_PROPERTIES);
  info.fp64 = XE_ZE(zeDeviceGetModuleProperties, device, &module) &&
              (module.flags & ZE_DEVICE_MODULE_FLAG_FP64);

  using Memory = ze_device_memory_properties_t;
  const auto memories = list_all<std::vector<Memory>>(
      described<Memory>(ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES),
      [&](uint32_t* count, Memory* items) {
        return XE_ZE(zeDeviceGetMemoryProperties, device, count, items);
      });
  if (memories) {
    for (const Memory& memory : *memories) info.memory_size += memory.totalSize;
  }
  return info;
}

}  // namespace xe::gpu

// Devices and their properties.
#include <level_zero/zes_ddi.h>

#include <cstdio>
#include <cstring>

#include "api/entry.hpp"
#include "run/engine.hpp"

namespace xe::sim {
namespace {

uint64_t memory_of(const Device& device) {
  return device.tiles * (device.driver->xe2 ? 12 * kGiB : 64 * kGiB);
}

void list_devices(const std::vector<Device*>& devices, uint32_t* count, ze_device_handle_t* out) {
  enumerate(count, out, devices.size(),
            [&](auto& handle, uint32_t i) { handle = handle_of(*devices[i]); });
}

void get_devices(ze_driver_handle_t driver, uint32_t* count, ze_device_handle_t* out) {
  list_devices(find<Driver>(driver)->devices, count, out);
}

void get_subdevices(ze_device_handle_t device, uint32_t* count, ze_device_handle_t* out) {
  list_devices(find<Device>(device)->subdevices, count, out);
}

void get_root(ze_device_handle_t handle, ze_device_handle_t* root) {
  Device* parent = find<Device>(handle)->parent;
  *root = parent ? handle_of(*parent) : nullptr;
}

// Intel's layout: identity, PCI address, and last the tile's number from one.
struct Uuid {
  uint16_t vendor, product, revision, domain;
  uint8_t bus, device, function, reserved[4], tile;
};

void get_properties(ze_device_handle_t handle, ze_device_properties_t* properties) {
  const auto device = find<Device>(handle);
  const bool xe2 = device->driver->xe2;
  auto& out = answer(properties);
  out.type = ZE_DEVICE_TYPE_GPU;
  out.vendorId = 0x8086;
  out.deviceId = xe2 ? 0xe20b : 0x0bd5;
  out.flags = device->is_subdevice ? ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE : 0;
  if (settings().integrated == device->card) out.flags |= ZE_DEVICE_PROPERTY_FLAG_INTEGRATED;
  out.subdeviceId = device->is_subdevice ? device->tile : 0;
  out.coreClockRate = 1600;
  out.maxMemAllocSize = memory_of(*device);
  out.maxHardwareContexts = 65536;
  out.numThreadsPerEU = 8;
  out.physicalEUSimdWidth = 16;
  out.numEUsPerSubslice = 8;
  out.numSubslicesPerSlice = xe2 ? 4 : 16;
  out.numSlices = device->tiles * (xe2 ? 5 : 4);
  out.timerResolution = out.stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2 ? 1000000000 : 1;
  out.timestampValidBits = out.kernelTimestampValidBits = 64;
  Uuid uuid{};
  uuid.vendor = out.vendorId;
  uuid.product = out.deviceId;
  uuid.domain = device->pci.domain;
  uuid.bus = device->pci.bus;
  uuid.device = device->pci.device;
  uuid.function = device->pci.function;
  uuid.tile = device->tile + 1;
  std::memcpy(out.uuid.id, &uuid, sizeof out.uuid.id);
  std::snprintf(out.name, sizeof out.name, "Simulated Xe (%s)%s", xe2 ? "battlemage" : "max",
                settings().cuda ? " on CUDA" : "");
}

void get_compute(ze_device_handle_t, ze_device_compute_properties_t* properties) {
  auto& out = answer(properties);
  out.maxTotalGroupSize = out.maxGroupSizeX = out.maxGroupSizeY = out.maxGroupSizeZ = 1024;
  out.maxGroupCountX = out.maxGroupCountY = out.maxGroupCountZ = UINT32_MAX;
  out.maxSharedLocalMemory = 128 * kKiB;
  out.numSubGroupSizes = 2;
  out.subGroupSizes[0] = 16;
  out.subGroupSizes[1] = 32;
}

void get_module_properties(ze_device_handle_t, ze_device_module_properties_t* properties) {
  auto& out = answer(properties);
  out.spirvVersionSupported = ZE_MAKE_VERSION(1, 2);
  out.flags =
      ZE_DEVICE_MODULE_FLAG_FP16 | ZE_DEVICE_MODULE_FLAG_FP64 | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS;
  out.fp16flags = out.fp32flags = out.fp64flags =
      ZE_DEVICE_FP_FLAG_DENORM | ZE_DEVICE_FP_FLAG_INF_NAN | ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST;
  out.maxArgumentsSize = 2048;
}

// Group 0 computes and copies, group 1 is the main copy engine, and Max has link copy engines too.
void get_queue_groups(ze_device_handle_t handle, uint32_t* count,
                      ze_command_queue_group_properties_t* groups) {
  enumerate(count, groups, find<Device>(handle)->queue_groups(), [](auto& group, uint32_t i) {
    answer(&group).flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
    if (i == 0) group.flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
    group.maxMemoryFillPatternSize = i == 0 ? 128 : 1;
    group.numQueues = Device::queues_in(i);
  });
}

void get_memory(ze_device_handle_t handle, uint32_t* count, ze_device_memory_properties_t* all) {
  enumerate(count, all, 1, [&](auto& memory, uint32_t) {
    answer(&memory).totalSize = memory_of(*find<Device>(handle));
    memory.maxClockRate = 3200;
    memory.maxBusWidth = 64;
    std::snprintf(memory.name, sizeof memory.name, "HBM");
  });
}

void get_memory_access(ze_device_handle_t, ze_device_memory_access_properties_t* properties) {
  auto& out = answer(properties);
  out.hostAllocCapabilities = ZE_MEMORY_ACCESS_CAP_FLAG_RW;
  out.deviceAllocCapabilities = out.sharedSingleDeviceAllocCapabilities =
      ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
}

void get_caches(ze_device_handle_t, uint32_t* count, ze_device_cache_properties_t* all) {
  enumerate(count, all, 1, [](auto& cache, uint32_t) { answer(&cache).cacheSize = 16 * kMiB; });
}

void get_images(ze_device_handle_t, ze_device_image_properties_t* properties) {
  answer(properties);
}

void get_external_memory(ze_device_handle_t, ze_device_external_memory_properties_t* properties) {
  auto& out = answer(properties);
  out.memoryAllocationImportTypes = out.memoryAllocationExportTypes =
      ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF;
}

void can_access_peer(ze_device_handle_t handle, ze_device_handle_t other, ze_bool_t* can) {
  const auto device = find<Device>(handle);
  const auto peer = find<Device>(other);
  *can = device->card == peer->card ||
         (device->driver == peer->driver && settings().peer != Peer::none);
}

void get_p2p(ze_device_handle_t device, ze_device_handle_t peer, ze_device_p2p_properties_t* out) {
  ze_bool_t can = 0;
  can_access_peer(device, peer, &can);
  answer(out).flags = can ? ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS : 0;
}

void get_status(ze_device_handle_t handle) {
  const Driver& driver = *find<Device>(handle)->driver;
  require(driver.has_device_status(), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE);
  require(!driver.status_shows_loss() || !is_device_lost(), ZE_RESULT_ERROR_DEVICE_LOST);
}

void get_timestamps(ze_device_handle_t handle, uint64_t* on_host, uint64_t* on_device) {
  find<Device>(handle);
  require(on_host && on_device, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  *on_host = *on_device = device_time();
}

// Core and Sysman have structures of the same shape.
template <class Properties>
void get_pci(ze_device_handle_t handle, Properties* properties) {
  const PciAddress at = find<Device>(handle)->pci;
  answer(properties).address = {at.domain, at.bus, at.device, at.function};
  properties->maxSpeed = {5, 16, 63000000000};
}

void get_sysman_properties(zes_device_handle_t handle, zes_device_properties_t* properties) {
  answer(properties).numSubdevices = find<Device>(handle)->subdevices.size();
  get_properties(handle, &properties->core);
}

void get_fabric_ports(zes_device_handle_t, uint32_t* count, zes_fabric_port_handle_t*) {
  *count = 0;
}

}  // namespace

TABLE(zeGetDeviceProcAddrTable, ze_device_dditable_t) {
  table.pfnGet = ENTRY(zeDeviceGet, get_devices);
  table.pfnGetSubDevices = ENTRY(zeDeviceGetSubDevices, get_subdevices);
  table.pfnGetProperties = ENTRY(zeDeviceGetProperties, get_properties);
  table.pfnGetComputeProperties = ENTRY(zeDeviceGetComputeProperties, get_compute);
  table.pfnGetModuleProperties = ENTRY(zeDeviceGetModuleProperties, get_module_properties);
  table.pfnGetCommandQueueGroupProperties =
      ENTRY(zeDeviceGetCommandQueueGroupProperties, get_queue_groups);
  table.pfnGetMemoryProperties = ENTRY(zeDeviceGetMemoryProperties, get_memory);
  table.pfnGetMemoryAccessProperties = ENTRY(zeDeviceGetMemoryAccessProperties, get_memory_access);
  table.pfnGetCacheProperties = ENTRY(zeDeviceGetCacheProperties, get_caches);
  table.pfnGetImageProperties = ENTRY(zeDeviceGetImageProperties, get_images);
  table.pfnGetExternalMemoryProperties =
      ENTRY(zeDeviceGetExternalMemoryProperties, get_external_memory);
  table.pfnGetP2PProperties = ENTRY(zeDeviceGetP2PProperties, get_p2p);
  table.pfnCanAccessPeer = ENTRY(zeDeviceCanAccessPeer, can_access_peer);
  table.pfnGetGlobalTimestamps = ENTRY(zeDeviceGetGlobalTimestamps, get_timestamps);
  table.pfnGetStatus = ENTRY(zeDeviceGetStatus, get_status);
  table.pfnPciGetPropertiesExt =
      ENTRY(zeDevicePciGetPropertiesExt, get_pci<ze_pci_ext_properties_t>);
  set_later_slot(version, table, 7, 18, ENTRY(zeDeviceGetRootDevice, get_root));
}

TABLE(zesGetDeviceProcAddrTable, zes_device_dditable_t) {
  table.pfnGetProperties = ENTRY(zesDeviceGetProperties, get_sysman_properties);
  table.pfnPciGetProperties = ENTRY(zesDevicePciGetProperties, get_pci<zes_pci_properties_t>);
  table.pfnEnumFabricPorts = ENTRY(zesDeviceEnumFabricPorts, get_fabric_ports);
}

}  // namespace xe::sim

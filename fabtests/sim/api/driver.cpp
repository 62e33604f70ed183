// Initialisation, drivers and contexts.
#include <sys/prctl.h>

#include <cstdio>
#include <cstring>

#include "api/entry.hpp"
#include "core/sycl.hpp"
#include "memory/compression.hpp"
#include "memory/heap.hpp"

namespace xe::sim {
namespace {

void init(ze_init_flags_t flags) {
  require(settings().valid && (flags == 0 || (flags & ZE_INIT_FLAG_GPU_ONLY)) && !drivers().empty(),
          ZE_RESULT_ERROR_UNINITIALIZED);
  require(faults_are_known() && loader_suits_sycl(), ZE_RESULT_ERROR_UNINITIALIZED);
  backing();
  report_at_exit();
}

void get_drivers(uint32_t* count, ze_driver_handle_t* handles) {
  enumerate(count, handles, drivers().size(),
            [](auto& handle, uint32_t i) { handle = handle_of(*drivers()[i]); });
}

// ze_init_driver_type_desc_t, of API 1.10.
struct DriverTypes {
  ze_base_desc_t header;
  uint32_t flags;
};

void init_drivers(uint32_t* count, ze_driver_handle_t* handles, DriverTypes* types) {
  constexpr uint32_t kGpu = 1;
  require(given(types).flags & kGpu, ZE_RESULT_ERROR_UNINITIALIZED);
  init(0);
  get_drivers(count, handles);
}

void get_api_version(ze_driver_handle_t, ze_api_version_t* version) {
  *version = static_cast<ze_api_version_t>(ZE_MAKE_VERSION(1, 6));
}

// As on Intel's driver, the version holds a build number and not the release.
void get_properties(ze_driver_handle_t handle, ze_driver_properties_t* properties) {
  const auto driver = find<Driver>(handle);
  auto& out = answer(properties);
  uint32_t build = 10000 + 10 * driver->release;
  if (driver->replays_copies()) build = 24595;
  if (driver->repeats_ids()) build = 29138;
  out.driverVersion = 0x01030000 + build;
  std::memcpy(out.uuid.id, &out.driverVersion, sizeof out.driverVersion);
  out.uuid.id[8] = driver->xe2 ? 2 : 1;
}

void get_ipc_properties(ze_driver_handle_t, ze_driver_ipc_properties_t* properties) {
  answer(properties).flags = ZE_IPC_PROPERTY_FLAG_MEMORY;
}

void get_extensions(ze_driver_handle_t, uint32_t* count, ze_driver_extension_properties_t* all) {
  static constexpr const char* kNames[] = {
      ZE_PCI_PROPERTIES_EXT_NAME, ZE_MEMORY_COMPRESSION_HINTS_EXT_NAME,
      ZE_MEMORY_FREE_POLICIES_EXT_NAME, ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME,
      ZE_GLOBAL_OFFSET_EXP_NAME};
  enumerate(count, all, std::size(kNames), [](auto& extension, uint32_t i) {
    std::snprintf(extension.name, sizeof extension.name, "%s", kNames[i]);
    extension.version = ZE_MAKE_VERSION(1, 0);
  });
}

void get_extension_function(ze_driver_handle_t handle, const char* name, void** address) {
  require(name && address, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
  *address = std::strcmp(name, XE_SIM_CONTROL) == 0
                 ? const_cast<xe_sim_control*>(&xe_sim_control_table)
                 : memory_extension(*find<Driver>(handle), name);
  require(*address);
}

void get_last_error(ze_driver_handle_t, const char** text) { *text = ""; }

void create_context(ze_driver_handle_t driver, const ze_context_desc_t*,
                    ze_context_handle_t* handle) {
  auto context = std::make_shared<Context>();
  context->driver = find<Driver>(driver).get();
  // Importers of opaque handles take the descriptor from this process.
  if (context->driver->opaque_handles()) prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
  publish(context, handle);
}

void create_context_for(ze_driver_handle_t driver, const ze_context_desc_t* descriptor, uint32_t,
                        ze_device_handle_t*, ze_context_handle_t* handle) {
  create_context(driver, descriptor, handle);
}

// It does not show a lost device.
void get_context_status(ze_context_handle_t handle) { find<Context>(handle); }

template <bool Resident>
void change_residency(ze_context_handle_t handle, ze_device_handle_t, void* pointer, size_t) {
  const auto storage = storage_at(find<Context>(handle)->driver, address_of(pointer));
  require(storage != nullptr);
  if (Resident) make_resident(*storage);
  storage->evicted = !Resident;
}

}  // namespace

TABLE(zeGetGlobalProcAddrTable, ze_global_dditable_t) {
  table.pfnInit = ENTRY(zeInit, init);
  set_later_slot(version, table, 10, 1, ENTRY(zeInitDrivers, init_drivers));
}

TABLE(zeGetDriverProcAddrTable, ze_driver_dditable_t) {
  table.pfnGet = ENTRY(zeDriverGet, get_drivers);
  table.pfnGetApiVersion = ENTRY(zeDriverGetApiVersion, get_api_version);
  table.pfnGetProperties = ENTRY(zeDriverGetProperties, get_properties);
  table.pfnGetIpcProperties = ENTRY(zeDriverGetIpcProperties, get_ipc_properties);
  table.pfnGetExtensionProperties = ENTRY(zeDriverGetExtensionProperties, get_extensions);
  table.pfnGetExtensionFunctionAddress =
      ENTRY(zeDriverGetExtensionFunctionAddress, get_extension_function);
  set_later_slot(version, table, 6, 6, ENTRY(zeDriverGetLastErrorDescription, get_last_error));
}

TABLE(zeGetContextProcAddrTable, ze_context_dditable_t) {
  table.pfnCreate = ENTRY(zeContextCreate, create_context);
  table.pfnCreateEx = ENTRY(zeContextCreateEx, create_context_for);
  table.pfnDestroy = ENTRY(zeContextDestroy, destroy<Context>);
  table.pfnGetStatus = ENTRY(zeContextGetStatus, get_context_status);
  table.pfnMakeMemoryResident = ENTRY(zeContextMakeMemoryResident, change_residency<true>);
  table.pfnEvictMemory = ENTRY(zeContextEvictMemory, change_residency<false>);
}

}  // namespace xe::sim

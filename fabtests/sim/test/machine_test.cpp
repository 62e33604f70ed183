// Profiles, hierarchies, masks, settings and the report.
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <sys/wait.h>

#include <set>
#include <string>

#include "support.hpp"

namespace {

std::string uuid_of(ze_device_handle_t device) {
  auto found = described<ze_device_properties_t>(ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES);
  ZE_APP_CALL(zeDeviceGetProperties, device, &found);
  return {std::begin(found.uuid.id), std::end(found.uuid.id)};
}

uint32_t bus_of(ze_device_handle_t device) {
  auto found = described<ze_pci_ext_properties_t>(ZE_STRUCTURE_TYPE_PCI_EXT_PROPERTIES);
  ZE_APP_CALL(zeDevicePciGetPropertiesExt, device, &found);
  return found.address.bus;
}

uint32_t tiles_of(ze_device_handle_t device) {
  uint32_t count = 0;
  ZE_APP_CALL(zeDeviceGetSubDevices, device, &count, nullptr);
  return count;
}

}  // namespace

TestSuite(machine, .timeout = 60);

Test(machine, flat_tiles_share_a_pci_address_and_differ_by_uuid) {
  const auto all = devices();
  cr_assert_eq(all.size(), 4);
  std::set<std::string> uuids;
  for (auto* device : all) uuids.insert(uuid_of(device));
  cr_assert_eq(uuids.size(), 4);
  cr_assert_eq(bus_of(all[0]), bus_of(all[1]));
  cr_assert_neq(bus_of(all[1]), bus_of(all[2]));
  cr_assert_eq(tiles_of(all[0]), 0);
}

Test(machine, a_flat_mask_counts_tiles) {
  with("ZE_AFFINITY_MASK", "3");
  with("XE_SIM_PCI", "0000:3a:00.0,0000:9a:00.0");
  cr_assert_eq(devices().size(), 1);
  cr_assert_eq(bus_of(devices()[0]), 0x9a);
  cr_assert_eq(uuid_of(devices()[0]).back(), 2);
}

Test(machine, a_composite_mask_counts_cards_and_their_tiles) {
  with("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
  with("XE_SIM_DEVICES", "3");
  with("ZE_AFFINITY_MASK", "0,2.1");
  const auto all = devices();
  cr_assert_eq(all.size(), 2);
  cr_assert_eq(tiles_of(all[0]), 2);
  cr_assert_eq(tiles_of(all[1]), 0);
  cr_assert_eq(bus_of(all[1]), 0x38);
}

Test(machine, each_family_has_a_driver_that_knows_only_its_own_pointers) {
  with("XE_SIM_PROFILE", "mixed");
  const Gpu gpu;
  const auto memory = gpu.alloc(64);
  uint32_t count = 2;
  ze_driver_handle_t both[2] = {};
  ZE_APP_CALL(zeDriverGet, &count, both);
  cr_assert_eq(count, 2);
  auto descriptor = described<ze_context_desc_t>(ZE_STRUCTURE_TYPE_CONTEXT_DESC);
  ze_context_handle_t foreign = nullptr;
  ZE_APP_CALL(zeContextCreate, both[1], &descriptor, &foreign);
  void* base = nullptr;
  cr_assert_neq(zeMemGetAddressRange(foreign, memory.get(), &base, nullptr), ZE_RESULT_SUCCESS);
  cr_assert_eq(properties_of(Gpu(1), memory.get()).type, ZE_MEMORY_TYPE_DEVICE);
}

Test(machine, no_cards_is_no_driver) {
  with("XE_SIM_DEVICES", "0");
  cr_assert_neq(zeInit(0), ZE_RESULT_SUCCESS);
}

Test(machine, a_bad_setting_is_named, .init = cr_redirect_stderr) {
  with("XE_SIM_PEER", "maybe");
  cr_assert_neq(zeInit(0), ZE_RESULT_SUCCESS);
  cr_assert_stderr_eq_str("xe_sim: XE_SIM_PEER=maybe is not accepted; give ok|none|fail|corrupt\n");
}

Test(machine, only_live_settings_change) {
  cr_assert_eq(sim().set("XE_SIM_PROFILE", "battlemage"), -1);
  cr_assert_eq(sim().set("XE_SIM_FAIL", "zeMemFree"), -1);
  cr_assert_eq(sim().set("XE_SIM_FAIL", ""), 0);
}

Test(machine, a_misspelt_function_is_refused) {
  cr_assert_eq(sim().set("XE_SIM_FAIL", "zeMemFee:1"), -1);
  cr_assert_eq(sim().set("XE_SIM_FAIL", "zexMemGetIpcHandles:1"), 0);
  cr_assert(sim().calls("zeMemFee") == UINT64_MAX && sim().calls("zeMemFree") == 0);
}

Test(machine, either_entry_point_initialises) {
  struct {
    uint32_t type = 0x20021;
    const void* next = nullptr;
    uint32_t gpu = 1;
  } wanted;
  uint32_t count = 1;
  ze_driver_handle_t handle = nullptr;
  ZE_APP_CALL(newer<ze_result_t(uint32_t*, void*, void*)>("zeInitDrivers"), &count, &handle,
              &wanted);
  count = 0;
  ZE_APP_CALL(zeDeviceGet, handle, &count, nullptr);
  cr_assert_eq(count, 4);
}

Test(machine, counts_are_printed_at_exit) {
  int ends[2] = {};
  cr_assert_eq(pipe(ends), 0);
  if (fork() == 0) {
    dup2(ends[1], STDERR_FILENO);
    with("XE_SIM_STATS", "1");
    filled(Gpu(), 1000, 1).release();  // NOLINT(bugprone-unused-return-value): left live
    std::exit(0);
  }
  close(ends[1]);
  char line[4096] = {};
  cr_assert_gt(read(ends[0], line, sizeof line - 1), 0);
  wait(nullptr);
  for (const char* part :
       {" host_to_device_bytes=1000 ", " live_allocations=1 ", " zeMemAllocDevice=1"}) {
    cr_assert(std::strstr(line, part), "%s lacks%s", line, part);
  }
}

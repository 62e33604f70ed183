// Hands the loader the function tables of Intel's driver, with the rig's hooks in them.
#include <dlfcn.h>
#include <fmt/core.h>
#include <level_zero/ze_ddi.h>

#include <array>

#include "api/calls.hpp"
#include "api/control.hpp"
#include "api/forward.hpp"
#include "api/hooks.hpp"
#include "core/sycl.hpp"
#include "kernels/built_ins.hpp"

namespace xe::intel {
namespace {

using Text = std::string_view;
using Getter = ze_result_t (*)(ze_api_version_t, void*);

// Tables grow with the API's version, and none comes near this.
constexpr size_t kMaxTable = 128;

// A place in a table. The function's name is "ze", the table's and the member's.
struct Member {
  Text table;
  size_t index;
  Text name;
};

#define MEMBER(Table, type, Name) \
  Member { #Table, offsetof(ze_##type##_dditable_t, pfn##Name) / sizeof(void*), #Name }

// The functions that tests can ask about by name, or that have a hook.
constexpr Member kNamed[] = {
    MEMBER(CommandList, command_list, AppendBarrier),
    MEMBER(CommandList, command_list, AppendLaunchKernel),
    MEMBER(CommandList, command_list, AppendMemoryCopy),
    MEMBER(CommandList, command_list, AppendMemoryCopyFromContext),
    MEMBER(CommandList, command_list, AppendMemoryCopyRegion),
    MEMBER(CommandList, command_list, AppendMemoryFill),
    MEMBER(CommandList, command_list, CreateImmediate),
    {"CommandList", 28, "HostSynchronize"},  // Newer than Debian 12's header.
    MEMBER(CommandQueue, command_queue, ExecuteCommandLists),
    MEMBER(CommandQueue, command_queue, Synchronize),
    MEMBER(Context, context, Create),
    MEMBER(Device, device, CanAccessPeer),
    MEMBER(Device, device, GetStatus),
    MEMBER(Driver, driver, GetExtensionFunctionAddress),
    MEMBER(Event, event, Create),
    MEMBER(Event, event, HostReset),
    MEMBER(Event, event, HostSignal),
    MEMBER(Event, event, HostSynchronize),
    MEMBER(Event, event, QueryStatus),
    MEMBER(Fence, fence, HostSynchronize),
    MEMBER(Kernel, kernel, Create),
    MEMBER(Kernel, kernel, SetArgumentValue),
    MEMBER(Mem, mem, AllocDevice),
    MEMBER(Mem, mem, AllocHost),
    MEMBER(Mem, mem, AllocShared),
    MEMBER(Mem, mem, CloseIpcHandle),
    MEMBER(Mem, mem, Free),
    MEMBER(Mem, mem, FreeExt),
    MEMBER(Mem, mem, GetAddressRange),
    MEMBER(Mem, mem, GetAllocProperties),
    MEMBER(Mem, mem, GetIpcHandle),
    MEMBER(Mem, mem, OpenIpcHandle),
    {"Mem", MEMBER(Mem, mem, FreeExt).index + 1, "PutIpcHandle"},  // Newer than Debian 12's header.
    MEMBER(Module, module, Create),
    MEMBER(Module, module, Destroy),
    MEMBER(Module, module, GetGlobalPointer),
    MEMBER(Module, module, GetNativeBinary),
    MEMBER(PhysicalMem, physical_mem, Create),
    MEMBER(PhysicalMem, physical_mem, Destroy),
    MEMBER(VirtualMem, virtual_mem, GetAccessAttribute),
    MEMBER(VirtualMem, virtual_mem, Map),
    MEMBER(VirtualMem, virtual_mem, Unmap),
};

std::string name_of(Text getter, size_t index) {
  for (const Member& member : kNamed) {
    if (member.index == index && getter == fmt::format("zeGet{}ProcAddrTable", member.table)) {
      return fmt::format("ze{}{}", member.table, member.name);
    }
  }
  return {};
}

// Never closed, since it is called until the process ends.
void* open_driver() {
  if (!sim::loader_suits_sycl()) return nullptr;
  void* const driver = dlopen("libze_intel_gpu.so.1", RTLD_LAZY | RTLD_LOCAL);
  if (driver == nullptr) fmt::print(stderr, "xe_sim: cannot load Intel's driver: {}\n", dlerror());
  report_at_exit();
  return driver;
}

ze_result_t fill_table(const char* name, ze_api_version_t version, void** table) {
  static void* const driver = open_driver();
  if (driver == nullptr) return ZE_RESULT_ERROR_UNINITIALIZED;
  void* const symbol = dlsym(driver, name);
  if (symbol == nullptr) return ZE_RESULT_SUCCESS;  // The loader answers for an empty table.
  set_driver_library(symbol);
  const auto getter = reinterpret_cast<Getter>(symbol);
  if (!Text(name).starts_with("zeGet")) return getter(version, table);  // Sysman, or the tools.

  // The size of the loader's table is unknown, so only what the driver fills in is passed on.
  std::array<void*, kMaxTable> functions{};
  const ze_result_t result = getter(version, functions.data());
  for (size_t index = 0; index < functions.size(); ++index) {
    if (functions[index] == nullptr) continue;
    const std::string function = name_of(name, index);
    table[index] = counting(hooked(function, functions[index]), function);
    if (table[index] == nullptr) return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
  }
  return result;
}

}  // namespace
}  // namespace xe::intel

ze_result_t xe_intel_fill_table(const char* getter, ze_api_version_t version,
                                void* table) noexcept {
  return xe::intel::fill_table(getter, version, static_cast<void**>(table));
}

#include "api/hooks.hpp"

#include <fmt/core.h>

#include "api/calls.hpp"
#include "api/control.hpp"
#include "core/settings.hpp"
#include "gpu/activity.hpp"
#include "kernels/module.hpp"
#include "memory/purpose.hpp"

namespace xe::intel {
namespace {

using Text = std::string_view;

// One of Intel's extensions, which no header of Debian 12's declares.
extern "C" ze_result_t zeIntelMemMapDeviceMemToHost(ze_context_handle_t, const void*, void**,
                                                    void*);

// Each function with a hook, and the hook.
#define XE_HOOKS(X)                                     \
  X(zeCommandListAppendBarrier, Submits)                \
  X(zeCommandListAppendLaunchKernel, Launches)          \
  X(zeCommandListAppendMemoryCopy, Copies)              \
  X(zeCommandListAppendMemoryCopyFromContext, Copies)   \
  X(zeCommandListAppendMemoryCopyRegion, Copies)        \
  X(zeCommandListAppendMemoryFill, Copies)              \
  X(zeCommandQueueExecuteCommandLists, Submits)         \
  X(zeDriverGetExtensionFunctionAddress, OffersControl) \
  X(zeEventHostSignal, Submits)                         \
  X(zeIntelMemMapDeviceMemToHost, MapsForHost)          \
  X(zeMemAllocDevice, AllocatesOnDevice)                \
  X(zeMemAllocHost, AllocatesOnHost)                    \
  X(zeMemAllocShared, AllocatesShared)                  \
  X(zeMemCloseIpcHandle, Frees)                         \
  X(zeMemFree, Frees)                                   \
  X(zeMemFreeExt, Frees)                                \
  X(zeMemGetAddressRange, Queries)                      \
  X(zeMemGetAllocProperties, QueriesProperties)         \
  X(zeMemGetIpcHandle, Exports)                         \
  X(zeMemOpenIpcHandle, Imports)                        \
  X(zeModuleCreate, CreatesModule)                      \
  X(zeModuleDestroy, DestroysModule)                    \
  X(zeModuleGetGlobalPointer, HidesVariables)           \
  X(zePhysicalMemCreate, CreatesPhysicalMemory)         \
  X(zePhysicalMemDestroy, Frees)

constinit decltype(&zeModuleGetNativeBinary) get_native_binary = nullptr;

// An allocation's address or a physical allocation's handle, and whether it is an import. The
// driver may give the same address for several imports.
struct Live {
  std::mutex lock;
  std::multimap<const void*, bool> imported;
};

std::atomic<uint64_t>& level_of(bool imported) {
  return imported ? counts().live_imports : counts().live_allocations;
}

// Returns `result`.
template <class T>
ze_result_t note_new(ze_result_t result, T* const* created, bool imported) {
  if (result != ZE_RESULT_SUCCESS) return result;
  const std::lock_guard held(the<Live>().lock);
  the<Live>().imported.emplace(*created, imported);
  ++(imported ? counts().imports : counts().allocations);
  ++level_of(imported);
  return result;
}

// Whether a descriptor or a property structure has this extension.
bool is_extended(const void* structure, ze_structure_type_t type) {
  for (const auto* next = static_cast<const ze_base_desc_t*>(structure); next != nullptr;
       next = static_cast<const ze_base_desc_t*>(next->pNext)) {
    if (next->stype == type) return true;
  }
  return false;
}

bool is_import(const void* descriptor) {
  return is_extended(descriptor, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_IMPORT_FD);
}

template <class... Arguments>
auto last_of(Arguments... arguments) {
  return std::get<sizeof...(Arguments) - 1>(std::tuple(arguments...));
}

// With direct submission, a call starts work by a store that no system call follows. It may also
// wait for that work before it returns.
struct Submits {
  static ze_result_t call(auto driver, auto... arguments) {
    wake_sleepers();
    const ze_result_t result = driver(arguments...);
    wake_sleepers();
    return result;
  }
};

struct Launches {
  static ze_result_t call(auto driver, auto... arguments) {
    ++counts().kernels;
    return Submits::call(driver, arguments...);
  }
};

struct Copies {
  static ze_result_t call(auto driver, auto... arguments) {
    const Purpose purpose(Purpose::Kind::data_access);
    ++counts().copies;
    return Submits::call(driver, arguments...);
  }
};

struct MapsForHost {
  static ze_result_t call(auto driver, auto... arguments) {
    if (sim::settings().refuse_mappings) return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
    const Purpose purpose(Purpose::Kind::data_access);
    return driver(arguments...);
  }
};

struct OffersControl {
  static ze_result_t call(auto driver, ze_driver_handle_t handle, const char* name,
                          void** address) {
    if (name == nullptr || address == nullptr) return driver(handle, name, address);
    if (Text(name) == XE_SIM_CONTROL) {
      *address = const_cast<xe_sim_control*>(&xe_sim_control_table);
      return ZE_RESULT_SUCCESS;
    }
    const ze_result_t result = driver(handle, name, address);
    if (result == ZE_RESULT_SUCCESS && Text(name) == "zeIntelMemMapDeviceMemToHost") {
      *address = counting(hooked(name, *address), name);
    }
    return result;
  }
};

struct AllocatesOnDevice {
  static ze_result_t call(auto driver, auto context, auto descriptor, size_t size, size_t alignment,
                          auto device, void** pointer) {
    const Purpose purpose(Purpose::Kind::device_allocation);
    return note_new(driver(context, descriptor, size, alignment, device, pointer), pointer,
                    is_import(descriptor));
  }
};

struct AllocatesOnHost {
  static ze_result_t call(auto driver, auto context, auto descriptor, size_t size, size_t alignment,
                          void** pointer) {
    return note_new(driver(context, descriptor, size, alignment, pointer), pointer,
                    is_import(descriptor));
  }
};

struct AllocatesShared {
  static ze_result_t call(auto driver, auto... arguments) {
    const Purpose purpose(Purpose::Kind::shared_allocation);
    return note_new(driver(arguments...), last_of(arguments...), false);
  }
};

struct CreatesPhysicalMemory {
  static ze_result_t call(auto driver, auto context, auto device, auto descriptor, auto* handle) {
    const Purpose purpose(Purpose::Kind::device_allocation);
    return note_new(driver(context, device, descriptor, handle), handle, is_import(descriptor));
  }
};

struct Imports {
  static ze_result_t call(auto driver, auto... arguments) {
    return note_new(driver(arguments...), last_of(arguments...), true);
  }
};

struct Frees {
  static ze_result_t call(auto driver, auto... arguments) {
    const ze_result_t result = driver(arguments...);
    if (result != ZE_RESULT_SUCCESS) return result;
    auto& live = the<Live>();
    const std::lock_guard held(live.lock);
    // Another thread may have been given the address already. Its entry is the later one.
    const auto [oldest, end] = live.imported.equal_range(last_of(arguments...));
    if (oldest == end) return result;
    --level_of(oldest->second);
    live.imported.erase(oldest);
    return result;
  }
};

struct Queries {
  static ze_result_t call(auto driver, auto... arguments) {
    ++counts().queries;
    return driver(arguments...);
  }
};

struct Exports {
  static ze_result_t call(auto driver, auto... arguments) {
    const ze_result_t result = driver(arguments...);
    if (result == ZE_RESULT_SUCCESS) ++counts().exports;
    return result;
  }
};

struct QueriesProperties {
  static ze_result_t call(auto driver, auto context, auto pointer, auto properties, auto device) {
    ++counts().queries;
    if (is_extended(properties, ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD)) {
      return Exports::call(driver, context, pointer, properties, device);
    }
    return driver(context, pointer, properties, device);
  }
};

struct CreatesModule {
  static ze_result_t call(auto driver, auto context, auto device, const ze_module_desc_t* source,
                          ze_module_handle_t* module, auto log) {
    const ze_result_t result = driver(context, device, source, module, log);
    if (result != ZE_RESULT_SUCCESS || source->format != ZE_MODULE_FORMAT_IL_SPIRV) return result;
    size_t size = 0;
    get_native_binary(*module, &size, nullptr);
    std::string native(size, '\0');
    get_native_binary(*module, &size, reinterpret_cast<uint8_t*>(native.data()));
    add_kernels(*module, kernels_of_module(*source, std::move(native)));
    return result;
  }
};

// Kernels use the CPU's copy of a module's variables, so the GPU's would give wrong results.
struct HidesVariables {
  static ze_result_t call(auto...) {
    fmt::print(stderr, "xe_sim: the host cannot reach a module's variables on this rig\n");
    return ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
  }
};

struct DestroysModule {
  static ze_result_t call(auto driver, ze_module_handle_t module) {
    remove_kernels(module);
    return driver(module);
  }
};

// Gives a hook the type of its function. `Name` keeps apart functions of the same type.
template <class Name, class Hook, class Function>
struct Hooked;

template <class Name, class Hook, class... Parameters>
struct Hooked<Name, Hook, ze_result_t(Parameters...)> {
  static inline ze_result_t (*driver)(Parameters...) = nullptr;

  static ze_result_t call(Parameters... arguments) {
    try {
      return Hook::call(driver, arguments...);
    } catch (const std::exception& error) {
      fmt::print(stderr, "xe_sim: {}\n", error.what());
      return ZE_RESULT_ERROR_UNKNOWN;
    }
  }

  static void* install(void* function) {
    driver = reinterpret_cast<decltype(driver)>(function);
    return reinterpret_cast<void*>(call);
  }
};

}  // namespace

void* hooked(Text name, void* function) {
  if (name == "zeModuleGetNativeBinary") {
    get_native_binary = reinterpret_cast<decltype(get_native_binary)>(function);
  }
#define XE_INSTALL(Function, Hook) \
  struct Function##Name;           \
  if (name == #Function) return Hooked<Function##Name, Hook, decltype(Function)>::install(function);
  XE_HOOKS(XE_INSTALL)
#undef XE_INSTALL
  return function;
}

}  // namespace xe::intel

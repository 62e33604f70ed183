// Calls into the Level Zero loader, which is opened at run time.
#pragma once

#include <level_zero/loader/ze_loader.h>
#include <level_zero/ze_api.h>

#include <atomic>

#include "common/error.hpp"

#define XE_LEVEL_ZERO_FUNCTIONS(X)          \
  X(zeCommandListAppendLaunchKernel)        \
  X(zeCommandListAppendMemoryCopy)          \
  X(zeCommandListAppendMemoryFill)          \
  X(zeCommandListAppendSignalEvent)         \
  X(zeCommandListAppendWaitOnEvents)        \
  X(zeCommandListCreateImmediate)           \
  X(zeCommandListDestroy)                   \
  X(zeContextCreate)                        \
  X(zeDeviceCanAccessPeer)                  \
  X(zeDeviceGet)                            \
  X(zeDeviceGetCommandQueueGroupProperties) \
  X(zeDeviceGetMemoryProperties)            \
  X(zeDeviceGetModuleProperties)            \
  X(zeDeviceGetProperties)                  \
  X(zeDeviceGetStatus)                      \
  X(zeDeviceGetSubDevices)                  \
  X(zeDevicePciGetPropertiesExt)            \
  X(zeDriverGet)                            \
  X(zeDriverGetExtensionFunctionAddress)    \
  X(zeDriverGetProperties)                  \
  X(zeEventCreate)                          \
  X(zeEventHostReset)                       \
  X(zeEventHostSignal)                      \
  X(zeEventHostSynchronize)                 \
  X(zeEventPoolCreate)                      \
  X(zeEventQueryStatus)                     \
  X(zeInit)                                 \
  X(zeKernelCreate)                         \
  X(zeKernelSetArgumentValue)               \
  X(zeKernelSetGroupSize)                   \
  X(zeKernelSetIndirectAccess)              \
  X(zeMemAllocDevice)                       \
  X(zeMemAllocHost)                         \
  X(zeMemFree)                              \
  X(zeMemGetAddressRange)                   \
  X(zeMemGetAllocProperties)                \
  X(zeMemGetIpcHandle)                      \
  X(zeModuleBuildLogDestroy)                \
  X(zeModuleBuildLogGetString)              \
  X(zeModuleCreate)                         \
  X(zeVirtualMemFree)                       \
  X(zeVirtualMemGetAccessAttribute)         \
  X(zeVirtualMemReserve)                    \
  X(zelLoaderTranslateHandle)

namespace xe::gpu {

// The loader's entry points. Those that it lacks are null.
struct LevelZero {
#define XE_DECLARE(name) decltype(&::name) name;  // NOLINT(bugprone-macro-parentheses)
  XE_LEVEL_ZERO_FUNCTIONS(XE_DECLARE)
#undef XE_DECLARE
  // These two are newer than the oldest headers that we build with.
  ze_result_t (*zeInitDrivers)(uint32_t* count, ze_driver_handle_t* drivers, void* description);
  ze_result_t (*zeMemPutIpcHandle)(ze_context_handle_t context, ze_ipc_mem_handle_t handle);
};

inline constinit LevelZero level_zero{};

// It is set as the process exits, before the loader and its drivers tear themselves down.
inline constinit std::atomic<bool> level_zero_gone{false};

// Opens the loader and fills `level_zero`. It is called once.
Status open_level_zero();

// Registers the exit handler that sets `level_zero_gone`. It is called once the drivers are up, so
// that our handler runs before theirs.
void stop_calls_at_exit();

template <class Function, class... Args>
ze_result_t call_driver(Function* function, Args... args) {
  if (level_zero_gone.load(std::memory_order_relaxed)) return ZE_RESULT_ERROR_UNINITIALIZED;
  return function != nullptr ? function(args...) : ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
}

// Turns a driver's result into a Failure. FI_EOPNOTSUPP means that trying again is pointless.
Failure fail_driver(const char* call, ze_result_t result);

inline Status check_driver(const char* call, ze_result_t result) {
  if (result != ZE_RESULT_SUCCESS) return fail_driver(call, result);
  return {};
}

// Returns a zeroed Level Zero structure with its type and extension set.
template <class T>
T described(ze_structure_type_t type, void* next = nullptr) {
  T structure{};
  structure.stype = type;
  structure.pNext = next;
  return structure;
}

}  // namespace xe::gpu

// The first macro gives a call's ze_result_t, and the second gives it as a Status.
#define XE_ZE_RESULT(name, ...) ::xe::gpu::call_driver(::xe::gpu::level_zero.name, __VA_ARGS__)
#define XE_ZE(name, ...) ::xe::gpu::check_driver(#name, XE_ZE_RESULT(name, __VA_ARGS__))

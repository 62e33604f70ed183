// Preloaded, this gives xe-bench's kernel a cache that only the program's own GPU commands keep up
// to date, to show that `xe-bench coherence` notices. The provider's calls do not come through
// here.
#include <dlfcn.h>
#include <level_zero/ze_api.h>

#include <array>
#include <cstring>
#include <map>

#define REAL(function) reinterpret_cast<decltype(&(function))>(::dlsym(RTLD_NEXT, #function))

namespace {

std::array<const void*, 2> arguments;  // The kernel reads the first and writes the second.

// For each buffer in the cache, where the kernel last copied it to.
std::map<const void*, const void*> cached;

}  // namespace

ze_result_t zeKernelSetArgumentValue(ze_kernel_handle_t hKernel, uint32_t argIndex, size_t argSize,
                                     const void* pArgValue) {
  if (argIndex < arguments.size()) {
    std::memcpy(static_cast<void*>(&arguments[argIndex]), pArgValue, argSize);
  }
  return REAL(zeKernelSetArgumentValue)(hKernel, argIndex, argSize, pArgValue);
}

ze_result_t zeCommandListAppendMemoryCopy(ze_command_list_handle_t hCommandList, void* dstptr,
                                          const void* srcptr, size_t size,
                                          ze_event_handle_t hSignalEvent, uint32_t numWaitEvents,
                                          ze_event_handle_t* phWaitEvents) {
  cached.erase(dstptr);
  return REAL(zeCommandListAppendMemoryCopy)(hCommandList, dstptr, srcptr, size, hSignalEvent,
                                             numWaitEvents, phWaitEvents);
}

// Reading a cached buffer again would write the same bytes as before, so the launch is left out.
ze_result_t zeCommandListAppendLaunchKernel(ze_command_list_handle_t hCommandList,
                                            ze_kernel_handle_t hKernel,
                                            const ze_group_count_t* pLaunchFuncArgs,
                                            ze_event_handle_t hSignalEvent, uint32_t numWaitEvents,
                                            ze_event_handle_t* phWaitEvents) {
  const auto [from, to] = arguments;
  if (cached[from] == to) return ZE_RESULT_SUCCESS;
  cached[from] = to;
  cached.erase(to);
  return REAL(zeCommandListAppendLaunchKernel)(hCommandList, hKernel, pLaunchFuncArgs, hSignalEvent,
                                               numWaitEvents, phWaitEvents);
}

#include "gpu/level_zero.hpp"

#include <dlfcn.h>

#include <cstdlib>

#include "gpu/reclaimer.hpp"
#include "util/async_thread.hpp"
#include "util/exceptions.hpp"

namespace xe::gpu {

Status open_level_zero() {
  // The loader is opened by its versioned name, since the other comes only with the development
  // package.
  void* loader = ::dlopen("libze_loader.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (loader == nullptr) return fail(FI_ENODEV, "no Level Zero loader ({})", ::dlerror());
#define XE_RESOLVE(name) \
  level_zero.name = reinterpret_cast<decltype(level_zero.name)>(::dlsym(loader, #name));
  XE_LEVEL_ZERO_FUNCTIONS(XE_RESOLVE)
  XE_RESOLVE(zeInitDrivers)
  XE_RESOLVE(zeMemPutIpcHandle)
#undef XE_RESOLVE
  return {};
}

void stop_calls_at_exit() {
  std::atexit([] {
    level_zero_gone = true;
    // Our threads may be freeing an import right now.
    catch_to_errno([] {
      with_async_blocked([] {});
      await_running_reclaim();
      return 0;
    });
  });
}

Failure fail_driver(const char* call, ze_result_t result) {
  switch (result) {
    case ZE_RESULT_ERROR_DEVICE_LOST:
      return fail(FI_EIO, "{}: the GPU was lost (it hung, was reset or was removed)", call);
    case ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY:
      return fail(FI_ENOMEM, "{}: out of device memory", call);
    case ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY:
      return fail(FI_ENOMEM, "{}: out of host memory or descriptors (see ulimit -n)", call);
    case ZE_RESULT_ERROR_UNINITIALIZED:
      return fail(FI_ENODEV, "{}: {}", call,
                  level_zero_gone ? "the process is exiting" : "no Level Zero driver found a GPU");
    case ZE_RESULT_ERROR_UNSUPPORTED_FEATURE:
    case ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION:
      return fail(FI_EOPNOTSUPP, "{}: not supported by the Level Zero driver", call);
    case ZE_RESULT_ERROR_INVALID_ARGUMENT:
      return fail(FI_EINVAL, "{}: invalid argument", call);
    default:
      return fail(FI_EIO, "{}: Level Zero error {:#x}", call, static_cast<uint32_t>(result));
  }
}

}  // namespace xe::gpu

// On Max, Intel's driver loads a kernel for each tile on a detached thread, and waits only for
// those of whole cards. A tile's thread crashes if exit destroys the driver's tables under it,
// which happens to short programs when the rig's many threads share few cores. So each of these
// threads runs to its end at once, which is an order that the driver must allow for anyway.
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>

#include <array>
#include <string_view>

#include "preload/trap.hpp"

namespace {

bool is_in_driver(const void* code) {
  Dl_info library{};
  return dladdr(code, &library) != 0 &&
         std::string_view(library.dli_fname).find("libze_intel_gpu") != std::string_view::npos;
}

}  // namespace

// The driver detaches those threads, and no others, through std::thread.
XE_TRAP(int, pthread_detach, (pthread_t thread)) {
  enum Frame { kThisFunction, kCaller, kCallersCaller, kFrames };
  std::array<void*, kFrames> frames{};
  backtrace(frames.data(), frames.size());
  if (!is_in_driver(frames[kCaller]) && is_in_driver(frames[kCallersCaller])) {
    return pthread_join(thread, nullptr);
  }
  return XE_NEXT(pthread_detach)(thread);
}

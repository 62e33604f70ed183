#include <cstdlib>
#include <string>

namespace {

// Criterion starts each test afresh, in the environment of the program that it was run as.
[[gnu::constructor]] void preload_driver() {
#ifndef __SANITIZE_THREAD__
  const char* preloaded = std::getenv("LD_PRELOAD");
  const std::string preload = std::string(preloaded ? preloaded : "") + " " XE_SIM_DRIVER_PATH;
  setenv("LD_PRELOAD", preload.c_str(), 1);
#endif
  setenv("ZE_ENABLE_ALT_DRIVERS", XE_SIM_DRIVER_PATH, 1);
}

}  // namespace

// The driver is preloaded ahead of ASan, and one test expects to die of SIGSEGV.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "verify_asan_link_order=0:handle_segv=0";
}
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_options() {
  return "handle_segv=0";
}

#include <cstdlib>
#include <string>

namespace {

// Criterion starts each test afresh, in the environment of the program that it was run as.
[[gnu::constructor]] void preload_driver() {
  const char* preloaded = std::getenv("LD_PRELOAD");
  const std::string preload = std::string(preloaded ? preloaded : "") + " " XE_SIM_DRIVER_PATH;
  setenv("LD_PRELOAD", preload.c_str(), 1);
  setenv("ZE_ENABLE_ALT_DRIVERS", XE_SIM_DRIVER_PATH, 1);
}

}  // namespace

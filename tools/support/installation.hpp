// Where the rest of xe_verbs lies, going by the running tool's own place, so that an installed
// tree can be moved. The files need not exist.
#pragma once

#include <string>

namespace xe::tools {

struct Installation {
  std::string running_tool;
  std::string provider_directory;  // For FI_PROVIDER_PATH.
  std::string provider;
  std::string glue;
  std::string simulated_driver;
  // The rig around Intel's driver.
  std::string fake_kernel;
  std::string forwarding_driver;
};

Installation find_installation();

}  // namespace xe::tools

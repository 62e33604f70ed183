// Finds the installed files relative to the running tool, so that an installed tree can be moved.
// The paths are only computed: the files need not exist.
#pragma once

#include <string>

namespace xe::tools {

struct Installation {
  std::string running_tool;
  std::string provider_directory;  // For FI_PROVIDER_PATH.
  std::string provider;
  std::string glue;
  std::string profiler;
  std::string simulated_driver;
  // These two let Intel's own driver run without a GPU.
  std::string fake_kernel;
  std::string forwarding_driver;
};

Installation find_installation();

}  // namespace xe::tools

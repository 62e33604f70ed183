#include "support/installation.hpp"

#include <filesystem>

#include "config.h"

namespace xe::tools {

Installation find_installation() {
  namespace fs = std::filesystem;
  const fs::path tool = fs::read_symlink("/proc/self/exe");
  const fs::path to_libraries = fs::path(XE_LIBDIR).lexically_relative(XE_BINDIR);
  const fs::path libraries = (tool.parent_path() / to_libraries).lexically_normal();
  return {.running_tool = tool,
          .provider_directory = libraries / "libfabric",
          .provider = libraries / "libfabric/libxe_verbs-fi.so",
          .glue = libraries / "libxe_mpi_glue.so",
          .profiler = libraries / PACKAGE_NAME "/libxe_mpi_profile.so",
          .simulated_driver = libraries / PACKAGE_NAME "/libze_xe_sim.so",
          .fake_kernel = libraries / PACKAGE_NAME "/libxe_fake_kernel.so",
          .forwarding_driver = libraries / PACKAGE_NAME "/libze_xe_forward.so"};
}

}  // namespace xe::tools

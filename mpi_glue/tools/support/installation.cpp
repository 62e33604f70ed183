#include "support/installation.hpp"

#include <filesystem>

namespace xe::tools {

Installation find_installation() {
  namespace fs = std::filesystem;
  const fs::path tools = fs::read_symlink("/proc/self/exe").parent_path();
  const fs::path to_libraries = fs::path(XE_LIBDIR).lexically_relative(XE_BINDIR);
  const fs::path libraries = (tools / to_libraries).lexically_normal();
  return {.provider_directory = libraries / "libfabric",
          .provider = libraries / "libfabric/libxe_verbs-fi.so",
          .glue = libraries / "libxe_mpi_glue.so",
          .simulated_driver = libraries / PACKAGE_NAME "/libze_xe_sim.so"};
}

}  // namespace xe::tools

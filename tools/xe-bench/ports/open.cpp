#include "ports/open.hpp"

#include <dlfcn.h>

namespace xe::bench {
namespace {

// The library stays loaded.
std::unique_ptr<Port> open_plugin_port(const std::string& path, const PortSetup& setup) {
  void* library = ::dlopen(path.c_str(), RTLD_NOW);
  void* open = library != nullptr ? ::dlsym(library, "xe_bench_open_port") : nullptr;
  if (open == nullptr) throw std::runtime_error(std::string("--plugin: ") + ::dlerror());
  return std::unique_ptr<Port>(reinterpret_cast<decltype(&xe_bench_open_port)>(open)(&setup));
}

}  // namespace

Station::Station(const Options& options, int local_rank, size_t capacity, PortSetup::Use use)
    : memory(options, local_rank),
      outgoing(memory.allocate(capacity)),
      incoming(memory.allocate(capacity)) {
  const PortSetup setup{outgoing.get(), incoming.get(), std::max<size_t>(capacity, 1), use};
  if (!options.plugin.empty()) {
    port = open_plugin_port(options.plugin, setup);
  } else if (options.api == "fabric") {
    port = open_fabric_port(options, memory, setup);
  } else if (options.api == "mpi") {
    port = open_mpi_port(memory, setup);
  } else {
    port = open_copy_port(memory, setup, options.api == "staged-copy");
  }
}

}  // namespace xe::bench

#include "ports/open.hpp"

#include <dlfcn.h>

namespace xe::bench {
namespace {

// The library stays loaded.
template <class Opened, class Setup>
std::unique_ptr<Opened> open_plugin(const std::string& path, const char* entry,
                                    const Setup& setup) {
  void* library = ::dlopen(path.c_str(), RTLD_NOW);
  void* open = library != nullptr ? ::dlsym(library, entry) : nullptr;
  if (open == nullptr) throw std::runtime_error(std::string("--plugin: ") + ::dlerror());
  return std::unique_ptr<Opened>(reinterpret_cast<Opened* (*)(const Setup*)>(open)(&setup));
}

std::vector<uint8_t> bytes_of_number(uint64_t number) {
  const auto* first = reinterpret_cast<const uint8_t*>(&number);
  return {first, first + sizeof number};
}

}  // namespace

Station::Station(const Options& options, int local_rank, size_t capacity, PortSetup::Use use)
    : memory(options, local_rank),
      outgoing(memory.allocate(capacity)),
      incoming(memory.allocate(capacity)) {
  const PortSetup setup{outgoing.get(), incoming.get(), std::max<size_t>(capacity, 1), use};
  if (!options.plugin.empty()) {
    port = open_plugin<Port>(options.plugin, "xe_bench_open_port", setup);
  } else if (options.api == "fabric") {
    port = open_fabric_port(options, memory, setup);
  } else if (options.api == "mpi") {
    port = open_mpi_port(memory, setup);
  } else {
    port = open_copy_port(memory, setup, options.api == "staged-copy");
  }
}

RmaOperation rma_operation_named(const std::string& name) {
  if (name == "atomic") return RmaOperation::atomic;
  return name == "put" ? RmaOperation::put : RmaOperation::get;
}

RmaStation::RmaStation(const Options& options, int local_rank, size_t capacity)
    : memory(options, local_rank),
      source(memory.allocate(capacity)),
      exposed(memory.allocate(capacity)) {
  const RmaSetup setup{source.get(), exposed.get(), std::max<size_t>(capacity, 1)};
  port = options.plugin.empty()
             ? open_fabric_rma_port(options, memory, setup)
             : open_plugin<RmaPort>(options.plugin, "xe_bench_open_rma_port", setup);
}

void RmaStation::prepare(RmaOperation operation, size_t size, bool initiates) const {
  const bool is_read = operation == RmaOperation::get && !initiates;
  memory.write(exposed.get(), is_read ? ze_app::pattern(size, 1) : std::vector<uint8_t>(size));
  memory.write(source.get(),
               operation == RmaOperation::atomic ? bytes_of_number(1) : ze_app::pattern(size, 1));
}

void RmaStation::verify(RmaOperation operation, size_t size, bool initiates,
                        uint64_t operations) const {
  if (initiates != (operation == RmaOperation::get)) return;
  memory.expect(exposed.get(), operation == RmaOperation::atomic ? bytes_of_number(operations)
                                                                 : ze_app::pattern(size, 1));
}

}  // namespace xe::bench

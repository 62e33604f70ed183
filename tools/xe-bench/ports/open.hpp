// Opens each kind of Port that is built into xe-bench.
#pragma once

#include <memory>

#include "harness/memory.hpp"
#include "harness/options.hpp"
#include "ports/port.hpp"

namespace xe::bench {

// A port with the buffers that it works on.
struct Station {
  // Opens whichever port the options name.
  Station(const Options& options, int local_rank, size_t capacity, PortSetup::Use use);

  Memory memory;
  Buffer outgoing;
  Buffer incoming;
  std::unique_ptr<Port> port;
};

std::unique_ptr<Port> open_fabric_port(const Options& options, const Memory& memory,
                                       const PortSetup& setup);
std::unique_ptr<Port> open_copy_port(const Memory& memory, const PortSetup& setup, bool staged);
std::unique_ptr<Port> open_mpi_port(const Memory& memory, const PortSetup& setup);

std::string describe_mpi();
// Throws if the memory is on a GPU and neither the glue nor the MPI supports that, since MPI would
// crash.
void check_mpi_takes(const Memory& memory);

}  // namespace xe::bench

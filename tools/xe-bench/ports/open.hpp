// Opens each kind of Port that is built into xe-bench.
#pragma once

#include <memory>

#include "harness/memory.hpp"
#include "harness/options.hpp"
#include "ports/port.hpp"
#include "ports/rma_port.hpp"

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

RmaOperation rma_operation_named(const std::string& name);

// The same for one-sided operations.
struct RmaStation {
  RmaStation(const Options& options, int local_rank, size_t capacity);

  // These fill the buffers before a run of operations, and check them after it.
  void prepare(RmaOperation operation, size_t size, bool initiates) const;
  void verify(RmaOperation operation, size_t size, bool initiates, uint64_t operations) const;

  Memory memory;
  Buffer source;
  Buffer exposed;
  std::unique_ptr<RmaPort> port;
};

std::unique_ptr<RmaPort> open_fabric_rma_port(const Options& options, const Memory& memory,
                                              const RmaSetup& setup);
std::unique_ptr<Port> open_fabric_port(const Options& options, const Memory& memory,
                                       const PortSetup& setup);
std::unique_ptr<Port> open_copy_port(const Memory& memory, const PortSetup& setup, bool staged);
std::unique_ptr<Port> open_mpi_port(const Memory& memory, const PortSetup& setup);

std::string describe_mpi();
// Throws if the memory is on a GPU and neither the glue nor the MPI supports that, since MPI would
// crash.
void check_mpi_takes(const Memory& memory);

}  // namespace xe::bench

// Takes the place of the MPI parts where configure found no MPI.
#include "benchmarks/benchmarks.hpp"
#include "harness/team.hpp"
#include "ports/open.hpp"

namespace xe::bench {
namespace {

[[noreturn]] void refuse() {
  throw std::runtime_error("this needs an MPI, and xe-bench was built without one");
}

}  // namespace

std::unique_ptr<Port> open_mpi_port(const Memory&, const PortSetup&) { refuse(); }
int run_mpi_job(const Options&, const Work&) { refuse(); }
int run_collective(const Options&) { refuse(); }
int run_halo(const Options&) { refuse(); }
int run_window(const Options&) { refuse(); }
int run_coherence(const Options&) { refuse(); }

}  // namespace xe::bench

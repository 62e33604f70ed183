// A library that reports success and moves nothing, to show that xe-bench notices: a port for
// --plugin and, when preloaded, an MPI_Allreduce.
#include "ports/port.hpp"

namespace {

class IdlePort final : public xe::bench::Port {
 public:
  std::string description() const override { return "idle"; }
  std::string address() override { return ""; }
  void connect(const std::string&) override {}
  size_t send(size_t, size_t count) override { return count; }
  size_t receive(size_t, size_t count) override { return count; }
  size_t poll() override { return 0; }
};

}  // namespace

extern "C" {

[[gnu::visibility("default")]] xe::bench::Port* xe_bench_open_port(const xe::bench::PortSetup*) {
  return new IdlePort;
}

[[gnu::visibility("default")]] int MPI_Allreduce() { return 0; }
}

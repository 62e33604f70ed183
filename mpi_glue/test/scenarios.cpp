// usage: scenarios SCENARIO [NAME=VALUE...]
//
// MPI programs that check their own results and the simulated driver's counts; glue.suite runs
// them.
#include "scenarios.hpp"

namespace test {
namespace {

// Prints the outcome of calls on device memory. Host messages must work.
SCENARIO(refusals, "fatal") {
  const Gpu gpu;
  Memory memory(gpu, pattern(40000, 0));
  if (!flag_argument("fatal")) MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  const auto show = [](int code) { std::puts(code == MPI_SUCCESS ? "ok" : text_of(code).c_str()); };
  const auto exchange = [](uint8_t* bytes) {
    return MPI_Sendrecv(bytes, 20000, MPI_BYTE, next_rank(), 0, bytes + 20000, 20000, MPI_BYTE,
                        previous_rank(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  };
  show(exchange(memory.get()));
  show(MPI_Allreduce(MPI_IN_PLACE, memory.get(), 10000, MPI_INT, MPI_BOR, MPI_COMM_WORLD));
  show(MPI_Scan(MPI_IN_PLACE, memory.get(), 40000 / sizeof(long double), MPI_LONG_DOUBLE, MPI_MAX,
                MPI_COMM_WORLD));
  EXPECT(exchange(pattern(40000, 0).data()) == MPI_SUCCESS);
#ifdef MPIX_STREAM_NULL
  MPIX_Stream stream = MPIX_STREAM_NULL;
  MPI_Comm streamed = MPI_COMM_NULL;
  MPIX_Stream_comm_create_multiplex(MPI_COMM_SELF, 1, &stream, &streamed);
  MPI_Comm_set_errhandler(streamed, MPI_ERRORS_RETURN);
  show(MPIX_Stream_send(memory.get(), 8, MPI_BYTE, MPI_PROC_NULL, 0, streamed, 0, 0));
  MPI_Comm_free(&streamed);
#endif
}

SCENARIO(settings) {
#ifdef MPICH
  int supported = -1;
  MPIX_GPU_query_support(MPIX_GPU_SUPPORT_ZE, &supported);
  std::printf("ze_support=%d%d\n", MPIX_Query_ze_support(), supported);
#endif
  for (const char* name : {"FI_PROVIDER", "MPIR_CVAR_CH4_NETMOD", "MPIR_CVAR_NOLOCAL",
                           "MPIR_CVAR_CH4_OFI_ENABLE_HMEM"}) {
    const char* value = std::getenv(name);
    std::printf("%s=%s\n", name, value != nullptr ? value : "unset");
  }
}

}  // namespace
}  // namespace test

int main(int argc, char** argv) {
  const test::Scenario& scenario = test::choose_scenario(argc, argv);
  const std::string name = argv[1];
  // These start MPI in their own ways.
  if (name == "own_sessions" || name == "own_exit_handler") {
    test::fail_on_exception(scenario.run);
  } else {
    test::run_as_rank(name.starts_with("threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED,
                      scenario.run);
  }
}

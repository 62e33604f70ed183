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
#ifdef MPICH
  MPI_Win win = MPI_WIN_NULL;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
  MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
  show(MPI_Win_attach(win, memory.get(), 8));
  MPI_Win_free(&win);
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

#if MPI_VERSION >= 4
// Without MPI_Init.
SCENARIO(session) {
  MPI_Session session = MPI_SESSION_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Group_free(&group);
  const Gpu gpu;
  Memory values(gpu, bytes_of(std::vector<int>(9000, rank_in(comm) + 1)));
  MPI_Sendrecv_replace(values.get(), 9000, MPI_INT, 1 - rank_in(comm), 0, MPI_ANY_SOURCE, 0, comm,
                       MPI_STATUS_IGNORE);
  EXPECT(values.read<int>() == std::vector<int>(9000, 2 - rank_in(comm)));
  MPI_Allreduce(MPI_IN_PLACE, values.get(), 9000, MPI_INT, MPI_SUM, comm);
  EXPECT(values.read<int>() == std::vector<int>(9000, 3));
  MPI_Comm_free(&comm);
  MPI_Session_finalize(&session);
}
#endif

}  // namespace
}  // namespace test

int main(int argc, char** argv) {
  const test::Scenario& scenario = test::choose_scenario(argc, argv);
  const std::string name = argv[1];
  if (name == "session") {
    test::fail_on_exception(scenario.run);
  } else {
    test::run_as_rank(name == "threads" ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED,
                      scenario.run);
  }
}

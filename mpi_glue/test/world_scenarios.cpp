// Communicators, other processes, and the start and end of MPI.
#include <unistd.h>

#include <filesystem>

#include "scenarios.hpp"

namespace test {
namespace {

constexpr int kCount = 9000;

void expect_sum_on_device(MPI_Comm comm, int terms) {
  const Gpu gpu;
  Memory ones(gpu, bytes_of(std::vector<int>(kCount, 1)));
  Memory sum(gpu, bytes_of(std::vector<int>(kCount, 0)));
  MPI_Allreduce(ones.get(), sum.get(), kCount, MPI_INT, MPI_SUM, comm);
  EXPECT(sum.read<int>() == std::vector<int>(kCount, terms));
}

// Each rank declares an edge to itself and two to the next.
SCENARIO(dist_graph) {
  const int own = rank_in();
  const int degree = 3;
  const std::array targets{next_rank(), own, next_rank()};
  const std::array weights{1, 2, 3};
  for (int round = 0; round < 20; ++round) {
    MPI_Comm graph = MPI_COMM_NULL;
    MPI_Dist_graph_create(MPI_COMM_WORLD, 1, &own, &degree, targets.data(),
                          round % 2 == 0 ? weights.data() : MPI_UNWEIGHTED, MPI_INFO_NULL, 0,
                          &graph);
    int in = 0;
    int out = 0;
    int weighted = 0;
    MPI_Dist_graph_neighbors_count(graph, &in, &out, &weighted);
    EXPECT(in == 3 && out == 3 && (weighted != 0) == (round % 2 == 0));
    std::array<std::array<int, 3>, 4> got{};
    MPI_Dist_graph_neighbors(graph, 3, got[0].data(), got[1].data(), 3, got[2].data(),
                             got[3].data());
    EXPECT(std::ranges::is_permutation(got[0], std::array{previous_rank(), own, previous_rank()}));
    EXPECT(std::ranges::is_permutation(got[2], targets));
    for (int i = 0; weighted != 0 && i < 3; ++i) EXPECT((got[0][i] == own) == (got[1][i] == 2));
    MPI_Comm_free(&graph);
  }
}

// Spawns two more processes, which get the glue and the driver too, and their arguments as text.
SCENARIO(spawn, "text") {
  const std::string text = "text=two  words; $HOME 'x'";
  MPI_Comm other = MPI_COMM_NULL;
  MPI_Comm_get_parent(&other);
  if (other == MPI_COMM_NULL) {
    const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    MPI_Info_set(info, "path", program.parent_path().c_str());
    std::array<const char*, 3> arguments{"spawn", text.c_str(), nullptr};
    MPI_Comm_spawn(program.filename().c_str(), const_cast<char**>(arguments.data()), 2, info, 0,
                   MPI_COMM_WORLD, &other, MPI_ERRCODES_IGNORE);
    MPI_Info_free(&info);
  } else {
    EXPECT(text.substr(5) == text_argument("text"));
  }
  int remote = 0;
  MPI_Comm_remote_size(other, &remote);
  expect_sum_on_device(other, remote);
  MPI_Comm_disconnect(&other);
}

// Prints the communicators that each hardware split gives, for comparison with the stock MPI's.
SCENARIO(hardware) {
#if MPI_VERSION >= 4
  for (const char* resource :
       {"", "mpi_shared_memory", "node", "Package", "numanode", "l2cache", "core", "pu", "other"}) {
    MPI_Info info = MPI_INFO_NULL;
    MPI_Info_create(&info);
    if (*resource != 0) MPI_Info_set(info, "mpi_hw_resource_type", resource);
    MPI_Comm part = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD,
                        *resource != 0 ? MPI_COMM_TYPE_HW_GUIDED : MPI_COMM_TYPE_HW_UNGUIDED,
                        -rank_in(), info, &part);
    std::array<char, 64> named{};
    int found = 0;
    MPI_Info_get(info, "mpi_hw_resource_type", named.size() - 1, named.data(), &found);
    MPI_Info_free(&info);
    const bool has_part = part != MPI_COMM_NULL;
    std::printf("%d '%s' '%s': %d of %d\n", rank_in(), resource, named.data(),
                has_part ? rank_in(part) : -1, has_part ? ranks_in(part) : 0);
    std::fflush(stdout);
    if (has_part) MPI_Comm_free(&part);
  }
#endif
}

SCENARIO(memory_kinds) {
  MPI_Info info = MPI_INFO_NULL;
  MPI_Comm_get_info(MPI_COMM_WORLD, &info);
  std::array<char, 200> kinds{};
  int found = 0;
  MPI_Info_get(info, "mpi_memory_alloc_kinds", kinds.size() - 1, kinds.data(), &found);
  MPI_Info_free(&info);
  std::printf("kinds=%s\n", kinds.data());
}

// A buffered send and a collective on device memory, from a callback of MPI_Finalize.
SCENARIO(finalize_callback) {
  const auto callback = [](MPI_Comm, int, void*, void*) {
    const Gpu gpu;
    Memory memory(gpu, pattern(kMiB, rank_in()));
    static std::vector<uint8_t> attached(2 * kMiB);
    MPI_Buffer_attach(attached.data(), attached.size());
    expect_sum_on_device(MPI_COMM_WORLD, 2);
    if (rank_in() == 0) return MPI_Bsend(memory.get(), kMiB, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    usleep(200000);
    MPI_Recv(memory.get(), kMiB, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    EXPECT(memory.read() == pattern(kMiB, 0));
    std::puts("delivered");
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, callback, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
}

// The first handler runs last, after the destructors of any static objects that MPI, the glue and
// the driver make.
SCENARIO(own_exit_handler) {
  static void* device_memory = nullptr;
  std::atexit([] {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    std::vector<int> ones(kCount, 1);
    MPI_Allreduce(MPI_IN_PLACE, ones.data(), kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    EXPECT(ones == std::vector<int>(kCount, ranks_in()));
    for (const int code : {MPI_Bcast(device_memory, kCount, MPI_INT, 0, MPI_COMM_WORLD),
                           MPI_Bsend(device_memory, kCount, MPI_INT, 0, 0, MPI_COMM_WORLD)}) {
      expect(text_of(code).find("the process is exiting") != std::string::npos, text_of(code));
    }
    EXPECT(MPI_Finalize() == MPI_SUCCESS);
    std::puts("finalized");
  });
  MPI_Init(nullptr, nullptr);
  static const Gpu& gpu = *new Gpu;
  device_memory = gpu.alloc(kCount * sizeof(int)).release();
  std::atexit([] { expect_sum_on_device(MPI_COMM_WORLD, ranks_in()); });
}

#if MPI_VERSION >= 4
// One session after another, with no MPI_Init.
SCENARIO(own_sessions) {
  for (int round = 0; round < 2; ++round) {
    MPI_Session session = MPI_SESSION_NULL;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group group = MPI_GROUP_NULL;
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group);
    const Gpu gpu;
    Memory values(gpu, bytes_of(std::vector<int>(kCount, rank_in(comm) + 1)));
    MPI_Sendrecv_replace(values.get(), kCount, MPI_INT, 1 - rank_in(comm), 0, MPI_ANY_SOURCE, 0,
                         comm, MPI_STATUS_IGNORE);
    EXPECT(values.read<int>() == std::vector<int>(kCount, 2 - rank_in(comm)));
    expect_sum_on_device(comm, 2);
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&session);
  }
}
#endif

}  // namespace
}  // namespace test
